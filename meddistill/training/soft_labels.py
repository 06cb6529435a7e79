"""Filling a bank: run the teachers once over numbered views, and combine them if there are several."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from meddistill.config.training import Source
from meddistill.models.classifier import Classifier
from meddistill.progress import progress
from meddistill.training.aggregation import aggregate, teacher_weights
from meddistill.training.bank import Bank
from meddistill.training.batches import Step, load
from meddistill.training.hardware import autocast, device, place
from meddistill.training.job import Job
from meddistill.training.views import WHOLE_EVERY

BATCH = 32
FEATURES = 64
# The views that principal components are fitted on come first, and are banked like the others.
FITTED_ON = 2048
# A small set gets more views an image, up to about this many in all.
VIEWS_IN_ALL, FEWEST_VIEWS, MOST_VIEWS = 24_000, 4, 32


class Tutor(NamedTuple):
    name: str
    model: Classifier
    temperature: float
    """Calibrates its confidence, where teachers are combined."""


def fill_bank(job: Job, tutors: list[Tutor], settings: Source) -> Bank:
    train = job.data.select("train")
    count = settings.views or auto_views(len(train))
    logits, features = _run(job, [place(tutor.model).eval() for tutor in tutors], train, count)
    names = [tutor.name for tutor in tutors]
    if len(tutors) == 1 and not settings.attention:
        return Bank(logits[:, :, 0], features[:, :, 0], names)

    logits /= torch.tensor([tutor.temperature for tutor in tutors])[:, None]
    weights = teacher_weights(logits, settings.tau if settings.weights == "confidence" else math.inf)[..., None]
    # Times the count, so that equal weights leave the features' scale as it is.
    features *= (weights * len(tutors)).half()
    if settings.attention:
        return Bank(*aggregate(job, features), names)
    return Bank((weights * logits).sum(2), features.flatten(2), names)


def auto_views(images: int) -> int:
    return int(np.clip(WHOLE_EVERY * math.ceil(VIEWS_IN_ALL / images / WHOLE_EVERY), FEWEST_VIEWS, MOST_VIEWS))


@torch.no_grad()
def _run(job: Job, models: list[Classifier], train: np.ndarray, count: int) -> tuple[Tensor, Tensor]:
    """Logits and reduced features, each rows×views×teachers×width."""
    # Protected images come last, so that they take no part in fitting the components.
    open_rows = np.random.default_rng(job.seed).permutation(job.open_rows([]))
    parts = [open_rows[start : start + BATCH] for start in range(0, len(open_rows), BATCH)]
    open_steps = len(parts) * count
    protected = np.setdiff1d(train, open_rows)
    parts += [protected[start : start + BATCH] for start in range(0, len(protected), BATCH)]
    steps = (Step(rows, np.full(len(rows), view)) for rows in parts for view in range(count))
    fitted_after = min(open_steps, count * math.ceil(FITTED_ON / BATCH / min(count, WHOLE_EVERY)))

    shape = (len(job.data.labels), count, len(models))
    logits = torch.zeros(*shape, len(job.data.classes), device=device())
    features = torch.zeros(*shape, FEATURES, dtype=torch.float16, device=device())
    waiting = []
    reducers: list[tuple[Tensor, Tensor]] = []
    for done, batch in enumerate(progress(load(job.views, steps), job.title, len(parts) * count), start=1):
        with autocast():
            outputs = [model(batch.pixels) for model in models]
        logits[batch.rows, batch.views] = torch.stack([output.logits for output in outputs], 1).float()
        waiting.append((batch.rows, batch.views, *(output.features.float() for output in outputs)))
        if done >= fitted_after:
            rows, views, *raw = (torch.cat(column) for column in zip(*waiting, strict=True))
            reducers = reducers or [_principal_components(own) for own in raw]
            reduced = [(own - mean) @ axes for own, (mean, axes) in zip(raw, reducers, strict=True)]
            features[rows, views] = torch.stack(reduced, 1).half()
            waiting.clear()
    return logits.cpu(), features.cpu()


def _principal_components(features: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and K×FEATURES axes that give the reduced features a mean square of 1."""
    variances, axes = torch.linalg.eigh(features.T.double().cov(correction=0))
    variances, axes = variances[-FEATURES:].clamp(min=0), axes[:, -FEATURES:]
    # The largest components only repeat the logits. Half whitening lets the finer ones count too.
    scale = (variances + 1e-4 * variances.mean() + 1e-12) ** -0.25
    axes = axes * scale / ((variances * scale**2).sum() / FEATURES + 1e-12).sqrt()
    return features.mean(0), torch.nn.functional.pad(axes.float(), (0, FEATURES - axes.shape[1]))
