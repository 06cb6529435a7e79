"""The pipeline as a Prefect flow: one task for each stage of dvc.yaml, independent ones side by side."""

import logging
from collections import deque
from graphlib import TopologicalSorter
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

from filelock import FileLock, Timeout
from meddistill.flows.graph import stage_graph
from meddistill.flows.slots import slot
from meddistill.flows.summary import summary
from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.futures import wait
from prefect.task_runners import ThreadPoolTaskRunner

from meddistill import study
from meddistill.config.file import load
from meddistill.errors import BAD_INPUT_EXIT, PassingError, UserError
from meddistill.tether import tethered

RETRY_DELAYS_S = [10.0, 60.0]
MOST_TASKS = 64


def _may_pass(task: Any, run: Any, state: Any) -> bool:
    error = state.result(raise_on_failure=False)
    return isinstance(error, PassingError) or not isinstance(error, UserError)


@task(cache_policy=NO_CACHE, retries=2, retry_delay_seconds=RETRY_DELAYS_S, retry_condition_fn=_may_pass)
def reproduce(root: str, stage: str, jobs: int | None) -> bool:
    """Returns whether the stage had work to do. DVC decides that, as it does for `dvc repro`."""
    log = get_run_logger()
    last: deque[str] = deque(maxlen=200)
    ran = False
    command = ["dvc", "--wait-for-lock", "repro", "--single-item", stage]
    with (
        slot(Path(root), jobs) as env,
        tethered(command, env, cwd=root, stdout=PIPE, stderr=STDOUT, text=True, errors="replace") as process,
    ):
        for line in filter(None, map(str.rstrip, process.stdout or ())):
            ran |= line.startswith("Running stage")
            last.append(line)
            log.info("%s", line)
        failed = process.wait()
    if failed:
        bad_input = any(line.endswith(f"exited with {BAD_INPUT_EXIT}") for line in last)
        raise (UserError if bad_input else PassingError)(f"the stage {stage} failed. Its message is above.")
    return ran


@flow(name="meddistill", task_runner=ThreadPoolTaskRunner(MOST_TASKS))  # type: ignore[arg-type]
def pipeline(root: str, jobs: int | None = None) -> list[str]:
    """Reproduce the study in `root`, with up to `jobs` stages at once. Returns the stages that had work to do."""
    params = load(Path(root) / study.PARAMS)
    (cache := Path(root) / study.CACHE).mkdir(exist_ok=True)
    try:
        with FileLock(cache / "flow.lock", timeout=0):
            graph, futures = stage_graph(root), dict[str, Any]()
            for stage in TopologicalSorter(graph).static_order():
                named = reproduce.with_options(task_run_name=stage)
                futures[stage] = named.submit(root, stage, jobs, wait_for=[futures[other] for other in graph[stage]])
            wait(list(futures.values()))
    except Timeout as error:
        raise UserError(f"another run of {root} is in progress.") from error
    ran = [stage for stage, future in futures.items() if future.result()]
    create_markdown_artifact(summary(Path(root), params, ran), key="meddistill-summary")
    return ran


class _NoTracebackForUserErrors(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(record.exc_info[1], UserError):
            record.exc_info = None
        return True


for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_NoTracebackForUserErrors())
