"""Distil one entry of `students` from its bank: one setting, or a sweep."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from meddistill.stages import run_stage
from meddistill.stages.training import checkpoints_for, make_job
from meddistill.stages.tuning import tune_and_log

from meddistill import study
from meddistill.config.params import Params
from meddistill.training.bank import Bank
from meddistill.training.student import train_student


def main(params: Params, name: str, only_trial: str | None = None) -> None:
    """With `only_trial`, a cluster's worker trains that trial of the grid, and leaves just its checkpoint."""
    student = params.students[name]
    bank = Bank.load(study.BANKS / student.source)
    if only_trial and student.sweep:
        job = replace(make_job(params, name), checkpoints=checkpoints_for(study.STUDENTS / name))
        train_student(job, student.trial(student.sweep.grid()[int(only_trial)]), bank)
        return
    tags = {"role": "student", "teacher": "+".join(Path(teacher).name for teacher in bank.teachers)}
    tune_and_log(params, name, tags, study.STUDENTS / name, student, partial(train_student, bank=bank))


if __name__ == "__main__":
    run_stage(main)
