"""What every kind of training shares: the data, the study's choices, and scoring on validation rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from meddistill.config.training import Augment, Privacy, Training
from meddistill.data.dataset import Dataset
from meddistill.errors import UserError
from meddistill.evaluation.calibration import predictions_on
from meddistill.evaluation.predictions import Predictions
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
    on_spend: Callable[[dict[str, Any]], None] = lambda account: None
    """Told of each private fit's budget."""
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
        """Rows for a plan in which labels, and the target's images above all, are not drowned out."""
        in_target = self.data.in_target
        if in_target[labelled].any():
            rows = np.concatenate([labelled, unlabelled])
            return mix([part[in_target[part]] for part in (labelled, unlabelled)], rows[~in_target[rows]])
        return mix([labelled], unlabelled)

    def judged_on(self, domains: list[str] | None) -> np.ndarray:
        """The validation rows of `domains` if there are any, or else the study's."""
        rows = self.data.select("val", domains) if domains else np.empty(0, int)
        return rows if len(rows) else self.data.scored("val")

    def course(self, rows: np.ndarray, settings: Training, view_count: int = FRESH_VIEWS) -> Course:
        return Course(Shuffled(rows, settings, self.seed, view_count), self.views, settings, self.seed)

    def watch(self, model: Classifier, rows: np.ndarray, *configuration: object) -> Watch:
        """Judge `model` on `rows`. Checkpoints are shared only by fits with the same start and `configuration`."""

        def validate() -> Predictions:
            return predictions_on(self.logits(model, rows), self.data, rows)

        code = [fingerprint(f"meddistill.training.{kind}") for kind in ("teacher", "student")]
        shared = (
            self.data.content,
            self.data.class_weights,
            self.data.target,
            self.augment,
            self.metric,
            self.seed,
        )
        start = sum(weight.detach().double().sum().item() for weight in model.parameters())
        folder = self.checkpoints and self.checkpoints / digest(*code, *shared, start, self.privacy, *configuration)
        return Watch(self.title, validate, self.metric, self.on_epoch, folder)

    @torch.no_grad()
    def logits(self, model: Classifier, rows: np.ndarray) -> np.ndarray:
        model.eval()
        parts = []
        with autocast():
            for start in range(0, len(rows), SCORING_BATCH):
                pixels = torch.from_numpy(self.data.store.batch(rows[start : start + SCORING_BATCH]))
                parts.append(model(pixels.to(device())).logits.float())
        return torch.cat(parts).cpu().numpy()
