"""Tasks turn a batch into named losses. They are all that differs between kinds of training.

A loss is returned unweighted, so that its curve means the same in every run. `loss_weights` says how they add up.
"""

import numpy as np
import torch
from torch import Tensor, nn

from meddistill.config.training import Control, Student
from meddistill.data.dataset import Dataset
from meddistill.models.classifier import Classifier
from meddistill.training.bank import Bank, at_most
from meddistill.training.batches import Batch
from meddistill.training.hardware import autocast
from meddistill.training.losses import feature_loss, label_loss, pseudo_loss, reverse_gradient, soft_loss


class Supervised(nn.Module):
    """`labels` has one for each row of the set: UNLABELLED where this model may not see it."""

    labels: Tensor
    class_weights: Tensor

    def __init__(self, model: Classifier, data: Dataset, labels: np.ndarray | None = None) -> None:
        super().__init__()
        self.model = model
        self.loss_weights = {"labels": 1.0}
        self.register_buffer("labels", torch.tensor(data.labels if labels is None else labels), persistent=False)
        self.register_buffer("class_weights", torch.tensor(data.class_weights), persistent=False)

    def label_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return label_loss(logits, self.labels[batch.rows], self.class_weights)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"labels": self.label_loss(self.model(batch.pixels).logits, batch)}


class Adversarial(Supervised):
    """A discriminator learns the domains, and its reversed gradient makes the features hide them."""

    domains: Tensor

    def __init__(self, model: Classifier, data: Dataset, labels: np.ndarray, weight: float) -> None:
        super().__init__(model, data, labels)
        self.loss_weights["domain"] = weight
        self.register_buffer("domains", torch.tensor(data.domains), persistent=False)
        self.discriminator = nn.Sequential(
            nn.Linear(model.width, 128), nn.ReLU(), nn.Linear(128, int(data.domains.max()) + 1)
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits, features = self.model(batch.pixels)
        guesses = self.discriminator(reverse_gradient(features))
        return {
            "labels": self.label_loss(logits, batch),
            "domain": label_loss(guesses, self.domains[batch.rows]),
        }


class SelfTraining(Supervised):
    """Also learns from its own confident guesses on unlabelled images, if `pseudo_weight` is set."""

    def __init__(self, model: Classifier, data: Dataset, settings: Control) -> None:
        super().__init__(model, data)
        self.threshold = settings.pseudo_threshold
        if settings.pseudo_weight:
            self.loss_weights["pseudo_labels"] = settings.pseudo_weight

    def own_losses(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        losses = {"labels": self.label_loss(logits, batch)}
        if "pseudo_labels" in self.loss_weights:
            losses["pseudo_labels"] = pseudo_loss(logits, self.labels[batch.rows], self.threshold)
        return losses

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.own_losses(self.model(batch.pixels).logits, batch)


class Distillation(SelfTraining):
    """Learns from a bank, so no teacher is in memory, let alone in training mode."""

    def __init__(self, model: Classifier, data: Dataset, bank: Bank, settings: Student) -> None:
        super().__init__(model, data, settings)
        self.bank, self.temperature = bank, settings.temperature
        self.loss_weights |= {"labels": settings.alpha, "teacher": 1 - settings.alpha}
        self.loss_weights["features"] = settings.feature_weight
        self.projection = nn.Linear(model.width, bank.features.shape[-1]) if settings.feature_weight else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        found = self.model.feature_map(batch.pixels)
        logits, cells = self.model.classify(found).logits, at_most(found, self.bank.finest)
        with autocast(enabled=False):
            teacher = self.bank(batch, cells.shape[-1])
        losses = self.own_losses(logits, batch) | {"teacher": soft_loss(logits, teacher.logits, self.temperature)}
        if self.projection:
            losses["features"] = feature_loss(self.projection(cells.permute(0, 2, 3, 1)), teacher.features)
        return losses


def total_loss(task: nn.Module, losses: dict[str, Tensor]) -> Tensor:
    """A value for each image. A task without `loss_weights` weighs its losses alike."""
    weights = getattr(task, "loss_weights", {})
    return torch.stack([weights.get(name, 1) * loss for name, loss in losses.items()]).sum(0)
