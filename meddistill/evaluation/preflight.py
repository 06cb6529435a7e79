"""Trying a model out before any work: its weights must fit, and it must export."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from meddistill.errors import UserError
from meddistill.evaluation.export import export
from meddistill.models.classifier import Architecture, Classifier
from meddistill.serving.network import Network


def check_model(architecture: Architecture, pretrained: bool | str, mode: str) -> None:
    model, name = Classifier(architecture, pretrained), architecture.model
    if isinstance(pretrained, str):
        # timm passes over what a file lacks. Whatever differs between two builds was left random.
        pairs = zip(model.body.named_parameters(), Classifier(architecture, pretrained).body.parameters(), strict=True)
        if missing := [key.removeprefix("model.") for (key, one), other in pairs if not torch.equal(one, other)]:
            raise UserError(
                f"{pretrained} does not fit `{name}`: it lacks {len(missing)} of its weights, such as `{missing[0]}`. "
                "Give the model.safetensors that timm publishes for this model, or a state dict with the same names."
            )
    if mode == "late" and pretrained and not model.early_weights:
        raise UserError(f"`{name}` has no early layers that `mode: late` could freeze. Set its `mode` to finetune.")
    try:
        with TemporaryDirectory() as scratch:
            export(model, path := Path(scratch, "model.onnx"))
            Network(path)(np.zeros((2, architecture.stored, architecture.stored, 3), np.uint8))
    except OSError:
        raise
    except Exception as error:  # The exporter and ONNX Runtime raise errors of many kinds.
        reason = str(error.__cause__ or error).strip().split("\n")[0][:200]
        raise UserError(
            f"`{name}` can't be exported to ONNX at {architecture.size} px ({reason}). Choose another model or `size`."
        ) from error
