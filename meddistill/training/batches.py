"""Which images and views each step sees. A step is planned from the seed alone, and rendered anywhere."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from meddistill.config.training import Training
from meddistill.data.store import Store
from meddistill.threads import cores
from meddistill.training.hardware import device
from meddistill.training.views import JITTER_DRAWS, WHOLE_EVERY, Views

FRESH_VIEWS = 2**30
# A scarce pool, such as a few labels among many unlabelled images, is repeated up to this share of the draws.
POOL_SHARE = 0.3


class Step(NamedTuple):
    rows: np.ndarray
    views: np.ndarray
    jitter: np.ndarray | None = None

    def share(self, rank: int, processes: int) -> "Step":
        return Step(*(part[rank::processes] for part in self if part is not None))


class Batch(NamedTuple):
    pixels: Tensor
    places: Tensor
    rows: Tensor
    views: Tensor


class Plan(Protocol):
    @property
    def steps(self) -> int:
        """In one epoch."""

    def epoch(self, number: int) -> Iterator[Step]: ...


@dataclass(frozen=True)
class Shuffled:
    """Full batches from shuffled passes over `rows`, so that no batch is too small for BatchNorm."""

    rows: np.ndarray
    settings: Training
    seed: int
    view_count: int = FRESH_VIEWS

    @property
    def steps(self) -> int:
        one_pass = len(self.rows) / self.settings.batch_size
        return math.ceil(max(one_pass, self.settings.min_steps / self.settings.epochs))

    def epoch(self, number: int) -> Iterator[Step]:
        random = np.random.default_rng([self.seed, number])
        draws = self.steps * self.settings.batch_size
        passes = [random.permutation(self.rows) for _ in range(math.ceil(draws / len(self.rows)))]
        for index, rows in enumerate(np.concatenate(passes)[:draws].reshape(self.steps, -1)):
            yield draw_views(rows, number * self.steps + index, self.view_count, random)


def draw_views(rows: np.ndarray, step: int, view_count: int, random: np.random.Generator) -> Step:
    """Whole images on every fourth step, and windows on the others."""
    wholes = math.ceil(view_count / WHOLE_EVERY)
    if step % WHOLE_EVERY == 0 or view_count == 1:
        views = WHOLE_EVERY * random.integers(wholes, size=len(rows))
    else:
        nth = random.integers(view_count - wholes, size=len(rows))
        views = nth + nth // (WHOLE_EVERY - 1) + 1
    return Step(rows, views, random.uniform(-1, 1, (len(rows), JITTER_DRAWS)))


def mix(scarce: Sequence[np.ndarray], rest: np.ndarray) -> np.ndarray:
    """All the rows, with each scarce pool repeated until it has its share."""
    total = len(rest) + sum(map(len, scarce))
    odds = POOL_SHARE / (1 - POOL_SHARE)
    repeated = [np.tile(pool, max(1, round(odds * (total - len(pool)) / len(pool)))) for pool in scarce if len(pool)]
    return np.concatenate([*repeated, rest])


def load(views: Views | None, steps: Iterable[Step]) -> Iterator[Batch]:
    """Render `steps` onto the device. Without `views`, batches hold no pixels."""
    on_gpu = device().type == "cuda" and views is not None
    # On a CPU the model keeps every core busy, and workers would only add copying.
    workers = min(8, cores() - 1) if on_gpu else 0
    loader: DataLoader[Batch] = DataLoader(
        _Renderer(views),
        batch_size=None,
        sampler=_announced(steps, views.store) if views else steps,
        num_workers=workers,
        pin_memory=on_gpu,
        generator=torch.Generator(),  # Or starting to load would draw from the generator that dropout uses.
    )
    for batch in loader:
        yield Batch(*(part.to(device(), non_blocking=True) for part in batch))


def _announced(steps: Iterable[Step], store: Store) -> Iterator[Step]:
    """The same steps, each made known to the store one step ahead."""
    waiting: list[Step] = []
    for step in steps:
        store.expect(step.rows)
        yield from waiting
        waiting = [step]
    yield from waiting


@dataclass
class _Renderer(torch.utils.data.Dataset[Batch]):
    views: Views | None

    def __getitem__(self, step: Step) -> Batch:
        rendered = self.views.render(*step) if self.views else (np.empty(0), np.empty(0))
        return Batch(*map(torch.from_numpy, (*rendered, step.rows, step.views)))
