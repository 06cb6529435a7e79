"""The one training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import torch
from torch import nn

from meddistill.config.training import Training
from meddistill.errors import UserError
from meddistill.progress import progress
from meddistill.training import checkpoint
from meddistill.training.batches import Batch, Plan, load
from meddistill.training.checkpoint import Curves, State
from meddistill.training.hardware import autocast, place
from meddistill.training.views import Views

WARM_UP_SHARE = 0.1
CHECKPOINT_EVERY_S = 2


class Stepper:
    """Turns a batch into an update. Private training swaps in its own."""

    bf16 = True

    def __init__(self, task: nn.Module, settings: Training) -> None:
        self.task = place(task)
        weights = [weight for weight in task.parameters() if weight.requires_grad]
        groups = [
            {
                "params": [weight for weight in weights if weight.ndim > 1],
                "weight_decay": settings.weight_decay,
            },
            {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer: torch.optim.Optimizer = torch.optim.AdamW(groups, settings.lr, fused=True)

    def __call__(self, batch: Batch) -> dict[str, torch.Tensor]:
        """Returns the losses to log."""
        with autocast(self.bf16):
            losses = {name: loss.mean() for name, loss in self.task(batch).items()}
        torch.stack(list(losses.values())).sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {name: loss.detach() for name, loss in losses.items()}


@dataclass(frozen=True)
class Watch:
    """How a fit is judged, reported and kept safe."""

    title: str
    validate: Callable[[], dict[str, float]] = dict
    """Gives `val_loss` and `metric`. If it gives nothing, the last epoch is the best."""
    metric: str = ""
    on_epoch: Callable[[dict[str, float]], None] = lambda row: None
    checkpoints: Path | None = None


def fit(stepper: Stepper, plan: Plan, views: Views | None, settings: Training, seed: int, watch: Watch) -> Curves:
    """Train, and leave the task with the weights of its best epoch."""
    task, folder = stepper.task, watch.checkpoints
    state = (folder and checkpoint.restore(folder, task, stepper.optimizer)) or State([], {})
    for row in state.curves:
        watch.on_epoch(row)
    epochs = range(len(state.curves), settings.epochs)
    batches = load(views, chain.from_iterable(map(plan.epoch, epochs)))
    saved_at = time.monotonic()
    with progress(None, watch.title, len(epochs) * plan.steps) as bar:
        for epoch in epochs:
            if settings.patience and epoch - best_epoch(state.curves, watch.metric) > settings.patience:
                break
            torch.manual_seed(seed * 100_003 + epoch)  # So that a resumed fit draws the same dropout.
            rates = (_rate(settings, (epoch + step / plan.steps), plan.steps) for step in range(plan.steps))
            row = _epoch(stepper, zip(rates, islice(batches, plan.steps), strict=True), bar.update)
            row |= watch.validate()
            if not all(map(math.isfinite, row.values())):
                raise UserError(f"{watch.title} diverged in epoch {epoch + 1}. Lower its `lr`.")
            state.curves.append(row)
            if best_epoch(state.curves, watch.metric) == epoch:
                state.best = checkpoint.snapshot(task)
            if folder and (time.monotonic() - saved_at > CHECKPOINT_EVERY_S or epoch == epochs[-1]):
                checkpoint.save(folder, task, stepper.optimizer, state)
                saved_at = time.monotonic()
            bar.set_postfix({name: row[name] for name in row if name == watch.metric}, refresh=False)
            watch.on_epoch(row)
    task.load_state_dict(state.best)
    return state.curves


def best_epoch(curves: Curves, metric: str) -> int:
    """By the metric, then by the validation loss, then the later."""
    ranks = [(row.get(metric, 0), -row.get("val_loss", 0), epoch) for epoch, row in enumerate(curves)]
    return max(ranks)[-1] if ranks else 0


def _epoch(stepper: Stepper, steps: Iterable[tuple[float, Batch]], tick: Callable[[], object]) -> dict[str, float]:
    started = time.perf_counter()
    stepper.task.train()
    losses = defaultdict(list)
    for rate, batch in steps:
        for group in stepper.optimizer.param_groups:
            group["lr"] = rate
        for name, loss in stepper(batch).items():
            losses[f"train_loss_{name}"].append(loss)
        tick()
    row = {name: torch.stack(values).mean().item() for name, values in losses.items()}
    return row | {"epoch_s": time.perf_counter() - started}


def _rate(settings: Training, epochs_done: float, steps: int) -> float:
    if settings.schedule == "constant":
        return settings.lr
    done = epochs_done / settings.epochs
    warm = min(1.0, (done + 1 / (steps * settings.epochs)) / WARM_UP_SHARE)
    return settings.lr * warm * (1 + math.cos(math.pi * done)) / 2
