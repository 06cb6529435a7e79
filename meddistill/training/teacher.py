"""Fine-tuning a teacher."""

import numpy as np
from torch import Tensor, nn

from meddistill.config.training import Teacher
from meddistill.data.dataset import UNLABELLED
from meddistill.training.job import Job
from meddistill.training.loop import fit
from meddistill.training.stepper import Stepper
from meddistill.training.tasks import Adversarial, Supervised
from meddistill.training.trained import Trained, conclude

# A dense layer on frozen features needs far larger steps than a pretrained network can bear.
PROBE_LR_FACTOR = 10


def train_teacher(job: Job, settings: Teacher) -> Trained:
    data = job.data
    own = data.labelled(job.open_rows(settings.domains))
    rows = job.mixed(own, own[:0])
    model = job.build(settings)
    task = Supervised(model, data)
    if settings.adversarial_weight:
        others = np.setdiff1d(job.open_rows([]), own)
        labels = data.labels.copy()
        labels[others] = UNLABELLED
        task = Adversarial(model, data, labels, settings.adversarial_weight)
        rows = _with_others(rows, others, job.seed)
    if settings.mode == "probe":
        settings = settings.model_copy(update={"lr": settings.peak_lr * PROBE_LR_FACTOR})
        model.body.requires_grad_(False).register_forward_pre_hook(_to_eval)
    elif settings.mode == "late":
        for weight in model.early_weights:
            weight.requires_grad_(False)

    # A teacher of other domains is judged and calibrated where it is at home.
    at_home = data.target is not None and not data.in_target[own].any()
    judged = job.judged_on(sorted(set(data.rows["domain"].iloc[own])) if at_home else None)
    watch = job.watch(model, judged, settings)
    curves = fit(Stepper(task, settings), job.course(rows, settings), watch)
    return conclude(job, model, curves, judged)


def _with_others(rows: np.ndarray, others: np.ndarray, seed: int) -> np.ndarray:
    """As many images of the other domains as of its own, so that neither loss starves."""
    count = len(rows) if len(others) else 0
    return np.concatenate([rows, np.resize(np.random.default_rng(seed).permutation(others), count)])


def _to_eval(body: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Freezes BatchNorm's statistics too, whatever mode the loop sets."""
    body.eval()
