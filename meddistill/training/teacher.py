"""Training on labels alone: teachers, and the controls that students are compared with."""

import numpy as np
from torch import Tensor, nn

from meddistill.config.training import Teacher, Training
from meddistill.data.dataset import UNLABELLED
from meddistill.training.batches import Shuffled
from meddistill.training.job import Job
from meddistill.training.loop import Stepper, fit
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
        settings = settings.model_copy(update={"lr": settings.lr * PROBE_LR_FACTOR})
        _freeze(model.body)

    # A teacher of other domains is judged and calibrated where it is at home.
    at_home = data.target is not None and not data.in_target[own].any()
    judged = data.select("val", sorted(set(data.rows["domain"].iloc[own]))) if at_home else data.scored("val")
    judged = judged if len(judged) else data.scored("val")
    watch = job.watch(model, judged, settings)
    curves = fit(Stepper(task, settings), Shuffled(rows, settings, job.seed), job.views, settings, job.seed, watch)
    return conclude(job, model, curves, judged)


def train_control(job: Job, settings: Training) -> Trained:
    """With privacy on, a control reads no protected image, so it spends none of the budget."""
    domains = [] if job.privacy else settings.domains
    rows = job.data.labelled(job.open_rows(domains))
    model = job.build(settings)
    plan = Shuffled(job.mixed(rows, rows[:0]), settings, job.seed)
    watch = job.watch(model, job.data.scored("val"), settings)
    return conclude(
        job,
        model,
        fit(Stepper(Supervised(model, job.data), settings), plan, job.views, settings, job.seed, watch),
    )


def _with_others(rows: np.ndarray, others: np.ndarray, seed: int) -> np.ndarray:
    """As many images of the other domains as of its own, so that neither loss starves."""
    count = len(rows) if len(others) else 0
    return np.concatenate([rows, np.resize(np.random.default_rng(seed).permutation(others), count)])


def _freeze(body: nn.Module) -> None:
    """BatchNorm's statistics are frozen too, whatever mode the loop sets."""

    def to_eval(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        module.eval()

    body.requires_grad_(False).register_forward_pre_hook(to_eval)
