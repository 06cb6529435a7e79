"""Tasks turn a batch into named losses. They are all that differs between kinds of training."""

import numpy as np
import torch
from torch import Tensor, nn

from meddistill.config.training import Student
from meddistill.data.dataset import UNLABELLED, Dataset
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
        self.weight = weight
        self.register_buffer("domains", torch.tensor(data.domains), persistent=False)
        self.discriminator = nn.Sequential(
            nn.Linear(model.width, 128), nn.ReLU(), nn.Linear(128, int(data.domains.max()) + 1)
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits, features = self.model(batch.pixels)
        guesses = self.discriminator(reverse_gradient(features))
        return {
            "labels": self.label_loss(logits, batch),
            "domain": self.weight * label_loss(guesses, self.domains[batch.rows]),
        }


class Distillation(Supervised):
    """Learns from a bank, so no teacher is in memory, let alone in training mode."""

    labels_suffice = False
    """Only unlabelled images learn from the teacher."""

    def __init__(self, model: Classifier, data: Dataset, bank: Bank, settings: Student) -> None:
        super().__init__(model, data)
        self.bank, self.settings = bank, settings
        self.projection = nn.Linear(model.width, bank.features.shape[-1]) if settings.feature_weight else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        found = self.model.feature_map(batch.pixels)
        logits, cells = self.model.classify(found).logits, at_most(found, self.bank.finest)
        with autocast(enabled=False):
            teacher = self.bank(batch, cells.shape[-1])
        losses = {
            "labels": settings.alpha * self.label_loss(logits, batch),
            "teacher": (1 - settings.alpha) * soft_loss(logits, teacher.logits, settings.temperature),
        }
        if self.projection:
            projected = self.projection(cells.permute(0, 2, 3, 1))
            losses["features"] = settings.feature_weight * feature_loss(projected, teacher.features)
        if settings.pseudo_weight:
            guessed = pseudo_loss(logits, self.labels[batch.rows], settings.pseudo_threshold)
            losses["pseudo_labels"] = settings.pseudo_weight * guessed
        if self.labels_suffice:
            labelled = self.labels[batch.rows] != UNLABELLED
            losses = {name: loss * ~labelled for name, loss in losses.items()}
            losses["labels"] = self.label_loss(logits, batch)
        return losses
