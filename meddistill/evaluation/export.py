"""A classifier as one ONNX file, and its int8 form."""

import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from meddistill.files import replacing
from meddistill.models.classifier import Classifier
from meddistill.serving.network import Outputs


class _WithMaps(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model
        self.weights = model.channel_weights()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        found = self.model.feature_map(pixels)
        logits, features = self.model.classify(found)
        maps = (self.weights @ found.flatten(2)).clamp(min=0)
        return logits, maps.reshape(-1, len(self.weights), int(found.shape[2]), int(found.shape[3])), features


def export(model: Classifier, path: Path) -> None:
    # The tracing exporter takes a second where the newer one takes twenty.
    with replacing(path) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _WithMaps(model).eval(),
            (_blank(model),),
            str(scratch),
            dynamo=False,
            opset_version=18,
            input_names=["pixels"],
            output_names=list(Outputs._fields),
            dynamic_axes={name: {0: "images"} for name in ("pixels", *Outputs._fields)},
        )


def multiply_adds(model: Classifier) -> int:
    with FlopCounterMode(display=False) as counter:
        model.eval()(_blank(model))
    return counter.get_total_flops() // 2


def quantize(source: Path, target: Path, pixels: np.ndarray) -> None:
    """Static int8 for the convolutions, with ranges measured on N×S×S×3 `pixels`."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.images = ({"pixels": image[None]} for image in pixels)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.images, None)

    logging.disable(logging.WARNING)  # It advises a preparation step that these plain graphs don't need.
    try:
        quantization.quantize_static(
            source,
            target,
            Reader(),
            op_types_to_quantize=["Conv", "Add", "Relu", "LeakyRelu", "MaxPool"],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            # 7-bit weights can't overflow on processors without VNNI, so every machine gives one answer.
            reduce_range=True,
        )
    finally:
        logging.disable(logging.NOTSET)


def _blank(model: Classifier) -> Tensor:
    side = model.architecture.stored
    return torch.zeros(1, side, side, 3, dtype=torch.uint8)
