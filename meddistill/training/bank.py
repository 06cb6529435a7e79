"""The soft-label bank: a teacher's outputs on numbered views of every training image."""

import hashlib
from pathlib import Path

import torch
from safetensors.torch import load_file
from safetensors.torch import save as serialize
from torch import Tensor, nn

from meddistill.files import read_json, replacing, write_json
from meddistill.models.classifier import Output
from meddistill.training.batches import Batch


class Bank(nn.Module):
    """A module, so that it moves to the device with its task."""

    logits: Tensor
    """rows×views×classes. Rows outside the training split are zero."""
    features: Tensor
    """rows×views×dimensions, centred, with a mean square of 1."""

    def __init__(self, logits: Tensor, features: Tensor, teachers: list[str]) -> None:
        super().__init__()
        self.teachers = teachers
        self.register_buffer("logits", logits, persistent=False)
        self.register_buffer("features", features, persistent=False)

    @property
    def view_count(self) -> int:
        return self.logits.shape[1]

    def forward(self, batch: Batch) -> Output:
        return Output(self.logits[batch.rows, batch.views], self.features[batch.rows, batch.views])

    def digest(self) -> str:
        return hashlib.sha256(self.logits.cpu().contiguous().numpy().data).hexdigest()

    def save(self, folder: Path) -> None:
        with replacing(folder / "bank.safetensors") as scratch:
            scratch.write_bytes(
                serialize({"logits": self.logits.contiguous(), "features": self.features.to(torch.float16)})
            )
        write_json(folder / "bank.json", {"teachers": self.teachers, "views": self.view_count})

    @classmethod
    def load(cls, folder: Path) -> "Bank":
        return cls(**load_file(folder / "bank.safetensors"), teachers=read_json(folder / "bank.json")["teachers"])
