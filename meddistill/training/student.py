"""Distilling a student from a bank: the main fit, then a last fine-tuning or a private one."""

from dataclasses import replace

from meddistill.config.training import FINETUNE_LR_FACTOR, Student
from meddistill.data.dataset import UNLABELLED
from meddistill.training.bank import Bank
from meddistill.training.checkpoint import snapshot
from meddistill.training.job import Job
from meddistill.training.loop import best_epoch, fit, standing
from meddistill.training.stepper import Stepper
from meddistill.training.tasks import Distillation, Supervised
from meddistill.training.trained import Trained, conclude


def train_student(job: Job, settings: Student, bank: Bank) -> Trained:
    data = job.data
    model = job.build(settings, group_norm=job.privacy is not None)
    task = Distillation(model, data, bank, settings)
    rows = job.open_rows([] if job.privacy else settings.domains)
    unlabelled = data.labels[rows] == UNLABELLED
    course = job.course(job.mixed(rows[~unlabelled], rows[unlabelled]), settings, bank.view_count)
    # With privacy on, this fit is a start on the open domains, and is judged on them.
    watch = job.watch(model, job.judged_on(["source"] if job.privacy else None), settings, bank.digest())
    curves = fit(Stepper(task, settings), course, watch)

    if job.privacy:
        from meddistill.training.privacy import fit_privately

        private_curves, spent = fit_privately(job, job.privacy, task, settings)
        return conclude(job, model, curves + private_curves, teachers=bank.teachers, privacy=spent)

    if settings.finetune_epochs:
        distilled = snapshot(model)
        tuning = settings.model_copy(
            update={
                "epochs": settings.finetune_epochs,
                "min_steps": settings.min_steps * settings.finetune_epochs // settings.epochs,
                "lr": settings.peak_lr * FINETUNE_LR_FACTOR,
            }
        )
        labelled = data.labelled(job.open_rows(["target"] if data.target else settings.domains))
        watch = replace(
            job.watch(model, data.scored("val"), settings, bank.digest(), tuning),
            title=f"{job.title}, tuning",
        )
        tuned = fit(Stepper(Supervised(model, data), tuning), job.course(labelled, tuning), watch)
        before, after = (
            standing(own[best_epoch(own, watch.metric, fitted)], watch.metric)
            for own, fitted in ((curves, settings), (tuned, tuning))
        )
        if after < before:
            model.load_state_dict(distilled)
        curves = curves + tuned
    return conclude(job, model, curves, teachers=bank.teachers)
