"""DP-SGD through Opacus, with the group (the patient, where known) as the unit."""

import logging
import math
import secrets
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.accountants import RDPAccountant
from opacus.accountants.utils import get_noise_multiplier
from opacus.optimizers import DPOptimizer
from torch import Tensor, nn

from meddistill.config.training import FINETUNE_LR_FACTOR, Privacy, Student, Training
from meddistill.data.dataset import UNLABELLED
from meddistill.errors import UserError
from meddistill.training.batches import FRESH_VIEWS, Batch, Step, draw_views
from meddistill.training.checkpoint import Curves, snapshot
from meddistill.training.hardware import device
from meddistill.training.job import Job
from meddistill.training.loop import Course, fit, revert_if_clearly_better
from meddistill.training.stepper import Stepper
from meddistill.training.tasks import Distillation, Supervised, total_loss

# Bounds memory, not privacy: a group's mean gradient is clipped however many images it has.
IMAGES_A_GROUP = 4
# The last row stands in when a Poisson draw is empty. Its gradient is discarded, and the noise is still added.
NOBODY = -1
# Opacus's own Rényi orders end at 63, too low for a small epsilon.
ORDERS = [*RDPAccountant.DEFAULT_ALPHAS, 80, 128, 192, 256, 384, 512, 768, 1024]

logging.getLogger().setLevel(logging.WARNING)  # Importing Opacus lowers it for every library.
warnings.filterwarnings("ignore", message="Full backward hook is firing|Optimal order is the")


class Poisson:
    """Each step takes each group with one fixed chance, drawn from the system's entropy."""

    def __init__(self, rows: np.ndarray, groups: np.ndarray, batch_size: int, view_count: int) -> None:
        order = rows[np.argsort(groups[rows], kind="stable")]
        self.members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        self.rate = min(1.0, batch_size / len(self.members))
        self.steps = math.ceil(1 / self.rate)
        self.view_count = view_count

    def epoch(self, number: int) -> Iterator[Step]:
        random = np.random.default_rng()
        for index in range(self.steps):
            taken = np.flatnonzero(random.random(len(self.members)) < self.rate)
            rows = [random.permutation(self.members[group])[:IMAGES_A_GROUP] for group in taken]
            yield draw_views(
                np.concatenate(rows or [np.array([NOBODY])]), number * self.steps + index, self.view_count, random
            )


class PrivateStepper(Stepper):
    """Averages gradients within each group, then lets Opacus clip and add noise."""

    def __init__(
        self,
        task: nn.Module,
        settings: Training,
        groups: np.ndarray,
        clip: float,
        noise: float,
        plan: Poisson,
    ) -> None:
        super().__init__(task, settings)
        # Opacus reads a convolution's input as if it were contiguous, and gives contiguous gradients.
        task.to(memory_format=torch.contiguous_format)
        self._layout_hooks = [
            layer.register_forward_pre_hook(_contiguous) for layer in task.modules() if isinstance(layer, nn.Conv2d)
        ]
        self.groups = torch.tensor(groups, device=device())
        self.hooks = GradSampleModule(task, loss_reduction="sum")
        self.generator = torch.Generator(device())
        self.optimizer: DPOptimizer = DPOptimizer(
            torch.optim.AdamW(self.optimizer.param_groups),
            noise_multiplier=noise,
            max_grad_norm=clip,
            expected_batch_size=max(1, round(plan.rate * len(plan.members))),
            generator=self.generator,
            secure_mode=True,
        )

    def update(self, batch: Batch) -> dict[str, Tensor]:
        """Returns no losses: they are computed from protected images without noise."""
        self.optimizer.zero_grad(set_to_none=True)
        total_loss(self.task, self.task(batch)).sum().backward()
        _, owners, counts = self.groups[batch.rows].unique(return_inverse=True, return_counts=True)
        shares = torch.zeros(len(counts), len(owners), device=device())
        shares[owners, torch.arange(len(owners))] = (batch.rows != NOBODY) / counts[owners]
        for weight in self.optimizer.params:
            weight.grad_sample = torch.tensordot(shares, weight.grad_sample, dims=1)
        self.generator.manual_seed(secrets.randbits(63))
        self.optimizer.step()
        return {}

    def detach(self) -> None:
        self.hooks.to_standard_module()
        for hook in self._layout_hooks:
            hook.remove()


def _contiguous(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0].contiguous()


class LabelsFirst(Distillation):
    """Only unlabelled images learn from the teacher.

    A clipped gradient has little room, and teachers that never saw the target would fill it with their errors.
    """

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        losses = super().forward(batch)
        labelled = self.labels[batch.rows] != UNLABELLED
        return {"private": losses["labels"].where(labelled, total_loss(self, losses))}


def fit_privately(job: Job, privacy: Privacy, start: Distillation, student: Student) -> tuple[Curves, dict[str, Any]]:
    """Go on distilling on the target domain, then fine-tune, on one budget. Returns the curves and the account."""
    data, model = job.data, start.model
    rows = data.select("train", ["target"])
    plan = Poisson(rows, data.groups, privacy.batch_size, start.bank.view_count)
    steps = (privacy.epochs + student.finetune_epochs) * plan.steps
    noise = noise_for(privacy, plan.rate, steps)
    spent = {
        "epsilon": _epsilon(noise, plan.rate, steps, privacy.delta),
        "delta": privacy.delta,
        "unit": data.unit,
        "protected": f"training images of the domain {data.target}",
        "given": "the split, and which images form a group",
        "not_covered": "other domains, validation and test images, class names, and the number of protected groups",
        "noise_multiplier": noise,
        "sample_rate": plan.rate,
        "release": secrets.token_hex(8),
        "steps": steps,
    }
    job.on_spend(spent)  # Before the first step, as a fit that is killed has logged its curves by then.

    # No checkpoints: a resumed fit would lose count of its steps.
    watch = replace(job.watch(model, data.scored("val")), title=f"{job.title}, private", checkpoints=None)
    task = LabelsFirst(model, data, start.bank, student)
    task.projection = start.projection
    phases = [
        (task, plan, privacy.epochs, privacy.lr),
        (
            Supervised(model, data),
            Poisson(rows, data.groups, privacy.batch_size, FRESH_VIEWS),
            student.finetune_epochs,
            privacy.lr * FINETUNE_LR_FACTOR,
        ),
    ]
    curves: Curves = []
    for phase, own_plan, epochs, lr in phases:
        if epochs:
            before = snapshot(model)
            settings = student.model_copy(update={"epochs": epochs, "lr": lr, "patience": None})
            stepper = PrivateStepper(phase, settings, data.groups, privacy.clip, noise, own_plan)
            curves += fit(stepper, Course(own_plan, job.views, settings, job.seed), watch)
            stepper.detach()
            revert_if_clearly_better(model, before, watch)
    return curves, spent


def noise_for(privacy: Privacy, rate: float, steps: int) -> float:
    try:
        return get_noise_multiplier(
            target_epsilon=privacy.epsilon,
            target_delta=privacy.delta,
            sample_rate=rate,
            steps=steps,
            epsilon_tolerance=privacy.epsilon / 500,
            alphas=ORDERS,
        )
    except ValueError as error:
        raise UserError(
            f"no noise is enough for epsilon {privacy.epsilon:g} and delta {privacy.delta:g}. Raise one of them."
        ) from error


def _epsilon(noise: float, rate: float, steps: int, delta: float) -> float:
    accountant = RDPAccountant()
    accountant.history = [(noise, rate, steps)]
    return accountant.get_epsilon(delta, ORDERS)
