"""Filling a bank: run the teachers once, and combine them if there are several."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from meddistill.config.training import Source
from meddistill.models.classifier import Classifier, Output
from meddistill.progress import progress
from meddistill.training.aggregation import aggregate, teacher_weights
from meddistill.training.bank import MAP_SIDE, Bank
from meddistill.training.batches import Step, load
from meddistill.training.hardware import autocast, device, place
from meddistill.training.job import Job
from meddistill.training.propagation import propagate
from meddistill.training.views import UNMOVED

BATCH = 16
FEATURES = 64
# The images that principal components are fitted on come first, and are banked like the others.
FITTED_ON = 512


class Tutor(NamedTuple):
    name: str
    model: Classifier
    temperature: float
    """Calibrates its confidence, where teachers are combined."""


def fill_bank(job: Job, tutors: list[Tutor], settings: Source) -> Bank:
    logits, features = _run(job, [place(tutor.model).eval() for tutor in tutors], settings.views)
    if len(tutors) > 1:
        logits /= torch.tensor([tutor.temperature for tutor in tutors])[:, None]
    tau = settings.tau if settings.weights == "confidence" else math.inf
    weights = teacher_weights(logits.mean(2, keepdim=True), tau)[..., None]
    # Times the count, so that equal weights leave the features' scale as it is.
    features *= (weights * len(tutors)).half()
    logits = (weights * logits).sum(3).flatten(1, 2)
    joined = features.flatten(3).flatten(1, 2)
    mapped = settings.views is None
    # Under privacy, one protected image may not shape the target of another.
    if mapped and not job.privacy:
        logits += propagate(job.data, logits, joined)[:, None]
    features = aggregate(job, features).flatten(1, 2) if settings.attention else joined
    return Bank(logits, features, [tutor.name for tutor in tutors], mapped)


@torch.no_grad()
def _run(job: Job, models: list[Classifier], count: int | None) -> tuple[Tensor, Tensor]:
    """Logits and reduced features, each rows×views×cells×teachers×width: `count` views of one cell, or one map."""
    # Protected images come last, so that they take no part in fitting the components.
    open_rows = np.random.default_rng(job.seed).permutation(job.open_rows([]))
    protected = np.setdiff1d(job.data.select("train"), open_rows)
    parts = [rows[start : start + BATCH] for rows in (open_rows, protected) for start in range(0, len(rows), BATCH)]
    views = range(count) if count else [UNMOVED]
    steps = (Step(rows, np.full(len(rows), view)) for rows in parts for view in views)
    fitted_after = len(views) * math.ceil(min(len(open_rows), FITTED_ON) / BATCH)

    side = 1 if count else min(MAP_SIDE, max(model.map_side for model in models))
    shape = (len(job.data.labels), len(views), side**2, len(models))
    logits = torch.zeros(*shape, len(job.data.classes), device=device())
    features = torch.zeros(*shape, FEATURES, dtype=torch.float16, device=device())
    waiting = []
    reducers: list[tuple[Tensor, Tensor]] = []
    for done, batch in enumerate(progress(load(job.views, steps), job.title, len(parts) * len(views)), start=1):
        outputs = [_by_cell(model, batch.pixels, side) for model in models]
        logits[batch.rows, batch.views] = torch.stack([output.logits for output in outputs], 2)
        waiting.append((batch.rows, batch.views, *(output.features for output in outputs)))
        if done >= fitted_after:
            rows, numbers, *raw = (torch.cat(column) for column in zip(*waiting, strict=True))
            reducers = reducers or [_principal_components(own.flatten(0, 1)) for own in raw]
            reduced = [(own - mean) @ axes for own, (mean, axes) in zip(raw, reducers, strict=True)]
            features[rows, numbers] = torch.stack(reduced, 2).half()
            waiting.clear()
    return logits.cpu(), features.cpu()


def _by_cell(model: Classifier, pixels: Tensor, side: int) -> Output:
    """Each N×cells×width. A cell's logits are its Grad-CAM, shifted so that their mean is the image's logits."""
    with autocast():
        found = model.feature_map(pixels)
        logits = model.classify(found).logits.float()
    cells = functional.adaptive_avg_pool2d(found.float(), side).flatten(2).transpose(1, 2)
    evidence = cells @ model.channel_weights().T
    return Output(evidence - evidence.mean(1, keepdim=True) + logits[:, None], cells)


def _principal_components(features: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and K×FEATURES axes that give the reduced features a mean square of 1."""
    variances, axes = torch.linalg.eigh(features.T.cov(correction=0).double())
    variances, axes = variances[-FEATURES:].clamp(min=0), axes[:, -FEATURES:]
    # The largest components only repeat the logits. Half whitening lets the finer ones count too.
    scale = (variances + 1e-4 * variances.mean() + 1e-12) ** -0.25
    axes = axes * scale / ((variances * scale**2).sum() / FEATURES + 1e-12).sqrt()
    return features.mean(0), functional.pad(axes.float(), (0, FEATURES - axes.shape[1]))
