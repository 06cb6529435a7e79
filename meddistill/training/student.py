"""Fitting a student or its control: the main fit, then a last fine-tuning or a private one."""

from dataclasses import replace

import numpy as np

from meddistill.config.training import FINETUNE_LR_FACTOR, Control, Student
from meddistill.data.dataset import UNLABELLED
from meddistill.models.classifier import Classifier
from meddistill.training.bank import Bank
from meddistill.training.checkpoint import Curves, snapshot
from meddistill.training.job import Job
from meddistill.training.loop import fit, revert_if_clearly_better
from meddistill.training.stepper import Stepper
from meddistill.training.tasks import Distillation, SelfTraining, Supervised
from meddistill.training.trained import Trained, conclude


def train_student(job: Job, settings: Student, bank: Bank) -> Trained:
    model = job.build(settings, group_norm=job.privacy is not None)
    task = Distillation(model, job.data, bank, settings)
    course = job.course(_rows(job, settings, with_unlabelled=True), settings, bank.view_count)
    # With privacy on, this fit is a start on the open domains, and is judged on them.
    watch = job.watch(model, job.judged_on(["source"] if job.privacy else None), settings, bank.digest())
    curves = fit(Stepper(task, settings), course, watch)
    if job.privacy:
        from meddistill.training.privacy import fit_privately

        private_curves, spent = fit_privately(job, job.privacy, task, settings)
        return conclude(job, model, curves + private_curves, teachers=bank.teachers, privacy=spent)
    return conclude(job, model, curves + _fine_tune(job, model, settings), teachers=bank.teachers)


def train_control(job: Job, settings: Control) -> Trained:
    """With privacy on, a control reads no protected image, so it spends none of the budget."""
    model = job.build(settings)
    course = job.course(_rows(job, settings, with_unlabelled=settings.pseudo_weight > 0), settings)
    watch = job.watch(model, job.data.scored("val"), settings)
    curves = fit(Stepper(SelfTraining(model, job.data, settings), settings), course, watch)
    return conclude(job, model, curves if job.privacy else curves + _fine_tune(job, model, settings))


def _rows(job: Job, settings: Control, with_unlabelled: bool) -> np.ndarray:
    rows = job.open_rows([] if job.privacy else settings.domains)
    unlabelled = job.data.labels[rows] == UNLABELLED
    return job.mixed(rows[~unlabelled], rows[unlabelled & with_unlabelled])


def _fine_tune(job: Job, model: Classifier, settings: Control) -> Curves:
    """On the target's labels, where there is a target. It is undone if it clearly does harm."""
    data = job.data
    rows = data.labelled(data.select("train", ["target"] if data.target else settings.domains))
    if not settings.finetune_epochs or not len(rows):
        return []
    before = snapshot(model)
    tuning = settings.model_copy(
        update={
            "epochs": settings.finetune_epochs,
            "min_steps": settings.min_steps * settings.finetune_epochs // settings.epochs,
            "lr": settings.peak_lr * FINETUNE_LR_FACTOR,
        }
    )
    watch = replace(job.watch(model, data.scored("val"), settings, tuning), title=f"{job.title}, tuning")
    curves = fit(Stepper(Supervised(model, data), tuning), job.course(rows, tuning), watch)
    revert_if_clearly_better(model, before, watch)
    return curves
