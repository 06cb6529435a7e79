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

from meddistill.config.training import Training
from meddistill.errors import UserError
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
    validate: Callable[[], dict[str, float]] = dict
    """Gives `val_loss` and `metric`. If it gives nothing, the last epoch is the best."""
    metric: str = ""
    on_epoch: Callable[[dict[str, float]], None] = lambda row: None
    checkpoints: Path | None = None


def fit(stepper: Stepper, course: Course, watch: Watch) -> Curves:
    """Train, and leave the task with the weights of its best epoch."""
    task, folder, settings = stepper.task, watch.checkpoints, course.settings
    state = (folder and checkpoint.restore(folder, task, stepper.optimizer)) or State([], {})
    first, saved_at = len(state.curves), time.monotonic()
    if first:
        print(f"{watch.title}: resuming after epoch {first}")
    for row in state.curves:
        watch.on_epoch(row)

    def finished() -> bool:
        since_best = len(state.curves) - 1 - best_epoch(state.curves, watch.metric, settings)
        return len(state.curves) == settings.epochs or since_best >= (settings.patience or math.inf)

    with (
        together(stepper, settings, partial(_follow, course, first)),
        progress(None, watch.title, (settings.epochs - first) * course.plan.steps) as bar,
    ):
        epochs = _epochs(stepper, course, first, 0, bar.update)
        while not finished():
            row = next(epochs) | watch.validate()
            if not all(map(math.isfinite, row.values())):
                raise UserError(f"{watch.title} diverged in epoch {len(state.curves) + 1}. Lower its `lr`.")
            state.curves.append(row)
            if best_epoch(state.curves, watch.metric, settings) == len(state.curves) - 1:
                state.best = checkpoint.snapshot(task)
            if folder and (finished() or time.monotonic() - saved_at > CHECKPOINT_EVERY_S):
                checkpoint.save(folder, task, stepper.optimizer, state)
                saved_at = time.monotonic()
            bar.set_postfix({name: row[name] for name in row if name == watch.metric}, refresh=False)
            watch.on_epoch(row)
    task.load_state_dict(state.best)
    return state.curves


def standing(row: dict[str, float], metric: str) -> tuple[float, float]:
    return row.get(metric, 0), -row.get("val_loss", 0)


def best_epoch(curves: Curves, metric: str, settings: Training) -> int:
    """The later wins a tie."""
    # While a cosine schedule's steps are still large, a high score on a small validation set is mostly luck.
    first = (settings.epochs - 1) // 2 if settings.schedule == "cosine" and not settings.patience else 0
    return max(range(len(curves)), key=lambda n: (n >= first, standing(curves[n], metric), n), default=0)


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
