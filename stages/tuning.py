"""Training a student or a control with one setting, or with a sweep whose trials are nested MLflow runs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from meddistill.stages.training import log_outcome, train_and_log

from meddistill.config.params import Params
from meddistill.config.training import Control
from meddistill.tracking.runs import Run, start_run
from meddistill.training.job import Job
from meddistill.training.trained import Trained

Settings = TypeVar("Settings", bound=Control)


def tune_and_log(
    params: Params,
    name: str,
    tags: dict[str, str],
    out: Path,
    settings: Settings,
    train: Callable[[Job, Settings], Trained],
) -> None:
    def tune(job: Job, run: Run) -> tuple[Trained, Settings]:
        if settings.sweep is None:
            return train(job, settings), settings
        return _sweep(params, job, run, tags | {"role": "trial", "data_hash": job.data.hash}, settings, train)

    train_and_log(params, name, tags, out, tune)


def _sweep(
    params: Params,
    job: Job,
    parent: Run,
    tags: dict[str, str],
    settings: Settings,
    train: Callable[[Job, Settings], Trained],
) -> tuple[Trained, Settings]:
    from meddistill.training.sweep import Pruned, Report, search

    def trial(number: int, own: Settings, report: Report) -> Trained:
        title, trained = f"{job.title}-trial-{number + 1}", None
        with start_run(params.name, title, tags, parent) as run:

            def on_epoch(row: dict[str, float]) -> None:
                run.log_epoch(row)
                report(row)

            try:
                trained = train(replace(job, title=title, on_epoch=on_epoch), own)
            except Pruned:
                run.set_tags(pruned="true")
            log_outcome(run, params, own, trained)
        if trained is None:
            raise Pruned
        return trained

    assert settings.sweep
    trained, best, trials = search(settings, settings.sweep, params.seed, trial)
    for row in trained.curves:
        parent.log_epoch(row)
    return replace(trained, record=trained.record | {"trials": trials}), best
