"""Distil one entry of `students` from its bank: one setting, or a sweep."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from meddistill.stages import run_stage
from meddistill.stages.training import checkpoints_for, log_outcome, make_job, train_and_log

from meddistill import study
from meddistill.config.params import Params
from meddistill.config.training import Student
from meddistill.tracking.runs import Run, start_run
from meddistill.training.bank import Bank
from meddistill.training.job import Job
from meddistill.training.student import train_student
from meddistill.training.trained import Trained

if TYPE_CHECKING:
    from meddistill.training.sweep import Report


def main(params: Params, name: str, only_trial: str | None = None) -> None:
    """With `only_trial`, a cluster's worker trains that trial of the grid, and leaves just its checkpoint."""
    student = params.students[name]
    bank = Bank.load(study.BANKS / student.source)
    if only_trial and student.sweep:
        job = replace(make_job(params, name), checkpoints=checkpoints_for(study.STUDENTS / name))
        train_student(job, student.trial(student.sweep.grid()[int(only_trial)]), bank)
        return
    tags = {"role": "student", "teacher": "+".join(Path(teacher).name for teacher in bank.teachers)}

    def train(job: Job, run: Run) -> tuple[Trained, Student]:
        if student.sweep is None:
            return train_student(job, student, bank), student
        from meddistill.training.sweep import search

        trial = partial(_trial, params, job, bank, run, tags | {"role": "trial", "data_hash": job.data.hash})
        trained, best, trials = search(student, student.sweep, params.metric, params.seed, trial)
        for row in trained.curves:
            run.log_epoch(row)
        return replace(trained, record=trained.record | {"trials": trials}), best

    train_and_log(params, name, tags, study.STUDENTS / name, train)


def _trial(
    params: Params,
    job: Job,
    bank: Bank,
    parent: Run,
    tags: dict[str, str],
    number: int,
    settings: Student,
    report: "Report",
) -> Trained:
    from meddistill.training.sweep import Pruned

    title, trained = f"{job.title}-trial-{number + 1}", None
    with start_run(params.name, title, tags, parent) as run:

        def on_epoch(row: dict[str, float]) -> None:
            run.log_epoch(row)
            report(row)

        try:
            trained = train_student(replace(job, title=title, on_epoch=on_epoch), settings, bank)
        except Pruned:
            run.set_tags(pruned="true")
        log_outcome(run, params, settings, trained)
    if trained is None:
        raise Pruned
    return trained


if __name__ == "__main__":
    run_stage(main)
