"""The pipeline as a Prefect flow: one task for each stage of dvc.yaml, independent ones side by side."""

import logging
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from meddistill.flows.graph import stage_graph
from meddistill.flows.summary import summary
from meddistill.flows.tasks import abandon, reproduce, train_trial
from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.futures import wait
from prefect.runtime import deployment
from prefect.states import Cancelled, State

from meddistill import study
from meddistill.config.file import load
from meddistill.errors import UserError


@flow(name="meddistill")
def pipeline(root: str, jobs: int | None = None, dask: str | None = None) -> list[str] | State:
    """Reproduce the study in `root`, and return the stages that had work to do.

    Each machine runs up to `jobs` stages at once. `dask` is the address of a scheduler whose workers see `root`.
    """
    params = load(Path(root) / study.PARAMS)
    try:
        with FileLock(Path(root) / study.FLOW_LOCK, timeout=0):
            if dask:
                grids = {name: len(student.sweep.grid()) for name, student in params.students.items() if student.sweep}
                on_cluster = flow(name="meddistill-on-dask", task_runner=_dask_runner(dask))(_run_stages)
                ran = on_cluster(root, jobs, grids)
            else:
                ran = _run_stages(root, jobs, {})
    except Timeout as error:
        if deployment.id:
            return Cancelled(message="Another run of this study is in progress.")
        raise UserError(f"another run of {root} is in progress.") from error
    create_markdown_artifact(summary(Path(root), params, ran), key="meddistill-summary")
    return ran


def _run_stages(root: str, jobs: int | None, grids: dict[str, int]) -> list[str]:
    """`grids` gives the students whose trials get a task each, and how many they have."""
    graph, futures = stage_graph(root), dict[str, Any]()
    try:
        for stage in TopologicalSorter(graph).static_order():
            before = [futures[other] for other in graph[stage]]
            student = stage.removeprefix("distill@")
            trials = [
                train_trial.with_options(task_run_name=f"{stage} trial {number + 1}").submit(
                    root, student, number, jobs, wait_for=before
                )
                for number in range(grids.get(student, 0) if student != stage else 0)
            ]
            named = reproduce.with_options(task_run_name=stage)
            futures[stage] = named.submit(root, stage, jobs, wait_for=before + trials)
        wait(list(futures.values()))
    except BaseException:
        abandon()
        raise
    return [stage for stage, future in futures.items() if future.result()]


def _dask_runner(address: str) -> Any:
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError as error:
        raise UserError("--dask needs the extra: run `pip install '.[dask]'` in meddistill's folder.") from error
    return DaskTaskRunner(address=address)


def _no_traceback_for_user_errors(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], UserError):
        record.exc_info = None
    return True


for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_no_traceback_for_user_errors)
