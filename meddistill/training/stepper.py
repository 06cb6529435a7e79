"""Turning a batch into an update. Private training swaps in its own stepper."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from meddistill.config.training import Training
from meddistill.training.batches import Batch
from meddistill.training.hardware import autocast, place
from meddistill.training.muon import Muon
from meddistill.training.tasks import total_loss


class Stepper:
    def __init__(self, task: nn.Module, settings: Training) -> None:
        self.task = place(task)
        self.forward: Callable[[Batch], dict[str, Tensor]] = task
        weights = [weight for weight in task.parameters() if weight.requires_grad]
        hidden = {weight for name, weight in task.named_parameters() if ".body." in name and weight.ndim in (2, 4)}
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in weights if weight in hidden], "orthogonal": settings.uses_muon},
            {"params": [weight for weight in weights if weight not in hidden and weight.ndim > 1]},
            {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer: torch.optim.Optimizer = Muon(
            groups, settings.peak_lr, weight_decay=settings.weight_decay, fused=True
        )

    def __call__(self, batch: Batch, lr: float) -> dict[str, Tensor]:
        """Returns the losses to log."""
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        return self.update(batch)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        with autocast():
            losses = self.forward(batch)
        total_loss(self.task, losses).mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {name: loss.detach().mean() for name, loss in losses.items()}
