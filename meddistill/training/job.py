"""What every kind of training shares: the data, the study's choices, and scoring on validation rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from meddistill.config.training import Augment, Privacy, Training
from meddistill.data.dataset import Dataset
from meddistill.errors import UserError
from meddistill.evaluation.metrics import headline
from meddistill.files import digest
from meddistill.fingerprint import fingerprint
from meddistill.models.classifier import Architecture, Classifier
from meddistill.training.batches import FRESH_VIEWS, Shuffled, mix
from meddistill.training.hardware import autocast, device
from meddistill.training.loop import Course, Watch
from meddistill.training.views import Views

SCORING_BATCH = 32


@dataclass(frozen=True)
class Job:
    data: Dataset
    augment: Augment = field(default_factory=Augment)
    metric: str = "balanced_accuracy"
    seed: int = 0
    privacy: Privacy | None = None
    title: str = "Training"
    on_epoch: Callable[[dict[str, float]], None] = lambda row: None
    checkpoints: Path | None = None

    @cached_property
    def views(self) -> Views:
        return Views(self.data, self.augment, self.seed)

    def build(self, settings: Training, group_norm: bool = False) -> Classifier:
        torch.manual_seed(self.seed)
        stored = self.data.store.size
        architecture = Architecture(settings.model, len(self.data.classes), stored, settings.size or stored, group_norm)
        return Classifier(architecture, settings.pretrained)

    def open_rows(self, domains: list[str]) -> np.ndarray:
        """The training rows of `domains` that may be read without noise."""
        rows = self.data.select("train", domains)
        rows = rows[~self.data.in_target[rows]] if self.privacy else rows
        if not len(self.data.labelled(rows)):
            raise UserError(
                f"{self.title} has no labelled training image in {', '.join(domains) or 'any open domain'}."
            )
        return rows

    def mixed(self, labelled: np.ndarray, unlabelled: np.ndarray) -> np.ndarray:
        """Rows for a plan in which labels, and the target's labels above all, are not drowned out."""
        in_target = self.data.in_target[labelled]
        if in_target.any():
            return mix([labelled[in_target]], np.concatenate([labelled[~in_target], unlabelled]))
        return mix([labelled], unlabelled)

    def course(self, rows: np.ndarray, settings: Training, view_count: int = FRESH_VIEWS) -> Course:
        return Course(Shuffled(rows, settings, self.seed, view_count), self.views, settings, self.seed)

    def watch(self, model: Classifier, rows: np.ndarray, *configuration: object) -> Watch:
        """Judge `model` on `rows`. Checkpoints are shared only by fits with the same `configuration`."""

        def validate() -> dict[str, float]:
            scores = headline(self.logits(model, rows), self.data.labels[rows])
            return {f"val_{name}": value for name, value in scores.items()}

        code = [fingerprint(f"meddistill.training.{kind}") for kind in ("teacher", "student")]
        shared = (
            self.data.hash,
            self.data.class_weights,
            self.data.target,
            self.augment,
            self.metric,
            self.seed,
        )
        folder = self.checkpoints and self.checkpoints / digest(*code, *shared, self.privacy, *configuration)
        return Watch(self.title, validate, f"val_{self.metric}", self.on_epoch, folder)

    @torch.no_grad()
    def logits(self, model: Classifier, rows: np.ndarray) -> np.ndarray:
        model.eval()
        parts = []
        with autocast():
            for start in range(0, len(rows), SCORING_BATCH):
                pixels = torch.from_numpy(self.data.store.batch(rows[start : start + SCORING_BATCH]))
                parts.append(model(pixels.to(device())).logits.float())
        return torch.cat(parts).cpu().numpy()
