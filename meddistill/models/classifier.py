"""One interface for every teacher and student: stored pixels in, logits and features out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from meddistill.models import students
from meddistill.models.body import Body
from meddistill.models.weights import load_body


def _cct(size: int, norm: students.Norm) -> Body:
    from meddistill.models.cct import cct

    return cct(size, norm)


# Any other name goes to timm, which takes seconds to import and so is loaded only then.
OURS: dict[str, Callable[[int, students.Norm], Body]] = {
    "compact": students.compact,
    "dcsnet": students.dcsnet,
    "autoeus": students.autoeus,
    "cnn": students.cnn,
    "cct": _cct,
}


@dataclass(frozen=True)
class Architecture:
    model: str
    classes: int
    stored: int
    """The side of a whole image as it arrives."""
    size: int
    """The side that the network works at."""
    group_norm: bool = False


class Output(NamedTuple):
    logits: Tensor
    """N×classes."""
    features: Tensor
    """N×K: the mean of the feature map."""


class Classifier(nn.Module):
    """Every model ends in one dense layer on its last feature map, so its Grad-CAM has a closed form."""

    offset: Tensor
    gain: Tensor

    def __init__(self, architecture: Architecture, pretrained: bool | str = False) -> None:
        super().__init__()
        self.architecture = architecture
        body = _body(architecture, pretrained)
        self.body, self.any_size, self.flatten = body.network, body.any_size, body.flatten
        self.early_weights = body.early_weights
        mean, std = (torch.tensor(values * architecture.stored).float() for values in (body.mean, body.std))
        self.register_buffer("gain", 1 / (255 * std), persistent=False)
        self.register_buffer("offset", -mean / std, persistent=False)
        with torch.no_grad():
            found = self.eval().feature_map(torch.zeros(1, architecture.stored, architecture.stored, 3))
        self.width: int = found.shape[1]
        self.map_side: int = found.shape[2]
        self.dropout = nn.Dropout(body.dropout)
        self.head = nn.Linear(found.numel() if body.flatten else self.width, architecture.classes)
        self.train()

    def feature_map(self, pixels: Tensor) -> Tensor:
        """uint8 N×S×S×3, a whole image or a window of one, to N×K×h×w."""
        arrived, size = int(pixels.shape[1]), self.architecture.size
        # Whole rows at a time: broadcasting over three channels can't use vector instructions.
        rows = pixels.flatten(2).float() * self.gain[: 3 * arrived] + self.offset[: 3 * arrived]
        x = rows.view(-1, arrived, arrived, 3).permute(0, 3, 1, 2)
        side = round(arrived * size / self.architecture.stored) if self.any_size else size
        if side != arrived:
            x = functional.interpolate(x, (side, side), mode="bilinear")
        return self.body(x)

    def classify(self, found: Tensor) -> Output:
        # Permuting keeps the gradient channels-last, which every layer before it gains from.
        features = found.permute(0, 2, 3, 1).mean((1, 2))
        return Output(self.head(self.dropout(found.flatten(1) if self.flatten else features)), features)

    def forward(self, pixels: Tensor) -> Output:
        return self.classify(self.feature_map(pixels))

    def channel_weights(self) -> Tensor:
        """classes×K: each logit's gradient by each channel, summed over positions. These are Grad-CAM's weights."""
        return self.head.weight.detach().view(self.architecture.classes, self.width, -1).sum(2)

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


def _body(architecture: Architecture, pretrained: bool | str) -> Body:
    if architecture.model in OURS:
        norm = students.group_norm if architecture.group_norm else nn.BatchNorm2d
        body = OURS[architecture.model](architecture.size, norm)
        if isinstance(pretrained, str):
            load_body(body.network, architecture.model, pretrained)
        return body
    from meddistill.models.backbones import backbone, find_weights

    return backbone(architecture.model, architecture.size, find_weights(architecture.model, pretrained))
