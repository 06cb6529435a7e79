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
from meddistill.errors import UserError
from meddistill.training.batches import FRESH_VIEWS, Batch, Step, draw_views
from meddistill.training.checkpoint import Curves
from meddistill.training.hardware import device
from meddistill.training.job import Job
from meddistill.training.loop import Course, fit
from meddistill.training.stepper import Stepper
from meddistill.training.tasks import Distillation, Supervised

# Bounds memory, not privacy: a group's mean gradient is clipped however many images it has.
IMAGES_A_GROUP = 4
# The last row stands in when a Poisson draw is empty. Its gradient is discarded, and the noise is still added.
NOBODY = -1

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
    """Averages gradients within each group, then lets Opacus clip, add noise and keep the account."""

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
        self.accountant = RDPAccountant()
        self.optimizer.attach_step_hook(self.accountant.get_optimizer_hook_fn(plan.rate))

    def update(self, batch: Batch) -> dict[str, Tensor]:
        """Returns no losses: they are computed from protected images without noise."""
        self.optimizer.zero_grad(set_to_none=True)
        torch.stack(list(self.task(batch).values())).sum().backward()
        _, owners, counts = self.groups[batch.rows].unique(return_inverse=True, return_counts=True)
        shares = torch.zeros(len(counts), len(owners), device=device())
        shares[owners, torch.arange(len(owners))] = (batch.rows != NOBODY) / counts[owners]
        for weight in self.optimizer.params:
            weight.grad_sample = torch.tensordot(shares, weight.grad_sample, dims=1)
        self.generator.manual_seed(secrets.randbits(63))
        self.optimizer.step()
        return {}


def fit_privately(job: Job, privacy: Privacy, task: Distillation, student: Student) -> tuple[Curves, dict[str, Any]]:
    """Go on distilling on the target domain, then fine-tune, on one budget. Returns the curves and the account."""
    data = job.data
    rows = data.select("train", ["target"])
    plan = Poisson(rows, data.groups, privacy.batch_size, task.bank.view_count)
    if privacy.delta >= 1 / len(plan.members):
        raise UserError(f"privacy.delta must be below 1 over the {len(plan.members):,} protected groups.")
    steps = (privacy.epochs + student.finetune_epochs) * plan.steps
    noise = get_noise_multiplier(
        target_epsilon=privacy.epsilon,
        target_delta=privacy.delta,
        sample_rate=plan.rate,
        steps=steps,
        accountant="rdp",
    )
    # No checkpoints: a resumed fit would lose count of its steps.
    watch = replace(job.watch(task.model, data.scored("val")), title=f"{job.title}, private", checkpoints=None)
    # A clipped gradient has little room, and teachers that never saw the target would fill it with their errors.
    task.labels_suffice = True
    phases = [
        (task, privacy.epochs, privacy.lr, task.bank.view_count),
        (Supervised(task.model, data), student.finetune_epochs, privacy.lr * FINETUNE_LR_FACTOR, FRESH_VIEWS),
    ]
    curves: Curves = []
    account = RDPAccountant()
    for phase, epochs, lr, view_count in phases:
        if epochs:
            plan = Poisson(rows, data.groups, privacy.batch_size, view_count)
            settings = student.model_copy(update={"epochs": epochs, "lr": lr, "patience": None})
            stepper = PrivateStepper(phase, settings, data.groups, privacy.clip, noise, plan)
            curves += fit(stepper, Course(plan, job.views, settings, job.seed), watch)
            stepper.hooks.to_standard_module()
            account.history += stepper.accountant.history
    return curves, {
        "epsilon": account.get_epsilon(privacy.delta),
        "delta": privacy.delta,
        "unit": data.unit,
        "protected": f"training images of the domain {data.target}",
        "not_covered": "other domains, validation and test images, class names, and the number of protected groups",
        "noise_multiplier": noise,
        "sample_rate": plan.rate,
        "release": secrets.token_hex(8),
        "steps": sum(count for *_, count in account.history),
    }
