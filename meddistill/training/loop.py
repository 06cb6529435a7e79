"""The one training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor, nn

from meddistill.config.training import Training
from meddistill.errors import UserError
from meddistill.evaluation.predictions import Predictions
from meddistill.evaluation.selection import clearly_better, validation_figures
from meddistill.progress import progress
from meddistill.training import checkpoint
from meddistill.training.batches import Plan, load
from meddistill.training.checkpoint import Curves, State
from meddistill.training.parallel import together
from meddistill.training.stepper import Stepper
from meddistill.training.views import Views

WARM_UP_SHARE = 0.1
CHECKPOINT_EVERY_S = 2


@dataclass(frozen=True)
class Course:
    """What a fit goes through."""

    plan: Plan
    views: Views | None
    settings: Training
    seed: int


@dataclass(frozen=True)
class Watch:
    """How a fit is judged, reported and kept safe."""

    title: str
    validate: Callable[[], Predictions] | None = None
    """Without it, the last epoch is kept."""
    metric: str = ""
    on_epoch: Callable[[dict[str, float]], None] = lambda row: None
    checkpoints: Path | None = None


def fit(stepper: Stepper, course: Course, watch: Watch) -> Curves:
    """Train, and leave the task with the weights of the kept epoch."""
    task, folder, settings = stepper.task, watch.checkpoints, course.settings
    state = (folder and checkpoint.restore(folder, task, stepper.optimizer)) or State([], {})
    first, saved_at = len(state.curves), time.monotonic()
    if first:
        print(f"{watch.title}: resuming after epoch {first}")
    for row in state.curves:
        watch.on_epoch(row)

    def finished() -> bool:
        since_best = len(state.curves) - 1 - best_epoch(state.curves, settings)
        return len(state.curves) == settings.epochs or since_best >= (settings.patience or math.inf)

    with (
        together(stepper, settings, partial(_follow, course, first)),
        progress(None, watch.title, (settings.epochs - first) * course.plan.steps) as bar,
    ):
        epochs = _epochs(stepper, course, first, 0, bar.update)
        while not finished():
            row = next(epochs)
            if watch.validate:
                row |= _validation_row(watch.validate(), watch.metric)
            if not all(map(math.isfinite, row.values())):
                raise UserError(f"{watch.title} diverged in epoch {len(state.curves) + 1}. Lower its `lr`.")
            state.curves.append(row)
            if best_epoch(state.curves, settings) == len(state.curves) - 1:
                state.best = checkpoint.snapshot(task)
            if folder and (finished() or time.monotonic() - saved_at > CHECKPOINT_EVERY_S):
                checkpoint.save(folder, task, stepper.optimizer, state)
                saved_at = time.monotonic()
            bar.set_postfix({name: row[name] for name in row if name == f"val_{watch.metric}"}, refresh=False)
            watch.on_epoch(row)
    if not _anneals(settings):
        task.load_state_dict(state.best)
    elif best_epoch(state.curves, settings) < len(state.curves) - 1:
        revert_if_clearly_better(task, state.best, watch)
    return state.curves


def best_epoch(curves: Curves, settings: Training) -> int:
    """By validation score. The later wins a tie."""
    # While a cosine schedule's steps are still large, a high score on a small validation set is mostly luck.
    first = (settings.epochs - 1) // 2 if _anneals(settings) else 0
    return max(range(len(curves)), key=lambda n: (n >= first, curves[n].get("val_score", 0), n), default=0)


def revert_if_clearly_better(module: nn.Module, earlier: dict[str, Tensor], watch: Watch) -> None:
    """Go back to the `earlier` weights only if validation can tell that they are better."""
    assert watch.validate
    latest, holder = checkpoint.snapshot(module), watch.validate()
    module.load_state_dict(earlier)
    if not clearly_better(watch.validate(), holder, watch.metric):
        module.load_state_dict(latest)


def _anneals(settings: Training) -> bool:
    """Such a fit ends with small steps, so its last epoch is the best as a rule."""
    return settings.schedule == "cosine" and not settings.patience


def _validation_row(predictions: Predictions, metric: str) -> dict[str, float]:
    return {f"val_{name}": value for name, value in validation_figures(predictions, metric).items()}


def _epochs(
    stepper: Stepper, course: Course, first: int, rank: int, tick: Callable[[], object]
) -> Iterator[dict[str, float]]:
    """Train an epoch for each item taken, and yield its mean losses."""
    plan, settings = course.plan, course.settings
    epochs = range(first, settings.epochs)
    batches = load(
        course.views, (step.share(rank, settings.processes) for epoch in epochs for step in plan.epoch(epoch))
    )
    for epoch in epochs:
        started, losses = time.perf_counter(), defaultdict(list)
        torch.manual_seed(course.seed * 100_003 + epoch)  # So that a resumed fit draws the same dropout.
        stepper.task.train()
        for step, batch in enumerate(islice(batches, plan.steps), start=epoch * plan.steps):
            for name, loss in stepper(batch, _rate(settings, step, settings.epochs * plan.steps)).items():
                losses[f"train_loss_{name}"].append(loss)
            tick()
        row = {name: torch.stack(values).mean().item() for name, values in losses.items()}
        yield row | {"epoch_s": time.perf_counter() - started}


def _follow(course: Course, first: int, stepper: Stepper, rank: int) -> None:
    list(_epochs(stepper, course, first, rank, lambda: None))


def _rate(settings: Training, step: int, steps: int) -> float:
    if settings.schedule == "constant":
        return settings.peak_lr
    return settings.peak_lr * min(1.0, (step + 1) / steps / WARM_UP_SHARE) * (1 + math.cos(math.pi * step / steps)) / 2
