"""The soft-label bank: a teacher's outputs on every training image, as a map or on numbered views."""

import hashlib
import math
from pathlib import Path

import torch
from safetensors.torch import load_file
from safetensors.torch import save as serialize
from torch import Tensor, nn
from torch.nn import functional

from meddistill.files import read_json, replacing, write_json
from meddistill.models.classifier import Output
from meddistill.training.batches import FRESH_VIEWS, Batch

MAP_SIDE = 7


class Bank(nn.Module):
    """An image's entries are its views or, if `mapped`, the cells of a square map.

    It is a module, so that it moves to the device with its task.
    """

    logits: Tensor
    """rows×entries×classes. Rows outside the training split are zero."""
    features: Tensor
    """rows×entries×dimensions, centred, with a mean square of 1."""

    def __init__(self, logits: Tensor, features: Tensor, teachers: list[str], mapped: bool) -> None:
        super().__init__()
        self.teachers, self.mapped = teachers, mapped
        self.register_buffer("logits", logits, persistent=False)
        self.register_buffer("features", features, persistent=False)

    @property
    def view_count(self) -> int:
        return FRESH_VIEWS if self.mapped else self.logits.shape[1]

    @property
    def finest(self) -> int:
        """The largest side of a student's map that is worth a target for each cell."""
        return MAP_SIDE if self.mapped else 1

    def forward(self, batch: Batch, side: int = 1) -> Output:
        """For each view, the teacher's logits, and its features as N×side×side×dimensions."""
        if not self.mapped:
            return Output(self.logits[batch.rows, batch.views], self.features[batch.rows, batch.views, None, None])
        cells = torch.cat([self.logits[batch.rows], self.features[batch.rows]], 2)
        maps = cells.unflatten(1, (math.isqrt(cells.shape[1]), -1)).permute(0, 3, 1, 2)
        centres = functional.affine_grid(batch.places, [len(maps), 1, side, side], align_corners=False)
        seen = functional.grid_sample(maps, centres, padding_mode="reflection", align_corners=False)
        logits, features = seen.permute(0, 2, 3, 1).tensor_split([self.logits.shape[2]], 3)
        return Output(logits.mean((1, 2)), features)

    def digest(self) -> str:
        parts = (self.logits, self.features)
        return "".join(hashlib.sha256(part.cpu().contiguous().numpy().data).hexdigest() for part in parts)

    def save(self, folder: Path) -> None:
        with replacing(folder / "bank.safetensors") as scratch:
            scratch.write_bytes(
                serialize({"logits": self.logits.contiguous(), "features": self.features.to(torch.float16)})
            )
        write_json(folder / "bank.json", {"teachers": self.teachers, "views": None if self.mapped else self.view_count})

    @classmethod
    def load(cls, folder: Path) -> "Bank":
        facts = read_json(folder / "bank.json")
        return cls(**load_file(folder / "bank.safetensors"), teachers=facts["teachers"], mapped=facts["views"] is None)


def at_most(maps: Tensor, side: int) -> Tensor:
    """N×K×h×h, averaged down to `side` if it is larger."""
    return functional.adaptive_avg_pool2d(maps, side) if maps.shape[-1] > side else maps
