"""The flow's tasks. Each runs one command in the study and passes its output on as logs."""

import subprocess
import threading
from collections import deque
from pathlib import Path
from typing import Any

from meddistill.flows.slots import slot
from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from meddistill.errors import BAD_INPUT_EXIT, PassingError, UserError, is_lasting
from meddistill.tether import tethered

RETRY_DELAYS_S = [10.0, 60.0]
DVC = ["dvc", "--wait-for-lock"]

_running: set[subprocess.Popen] = set()
_abandoned = threading.Event()


def abandon() -> None:
    """End this process's commands, and start no more. Tasks run in threads, which no signal reaches."""
    _abandoned.set()
    for process in list(_running):
        if process.stdin:
            process.stdin.close()


def _may_pass(task: Any, run: Any, state: Any) -> bool:
    error = state.data if isinstance(state.data, BaseException) else state.result(raise_on_failure=False)
    return not _abandoned.is_set() and not is_lasting(error)


@task(cache_policy=NO_CACHE, retries=2, retry_delay_seconds=RETRY_DELAYS_S, retry_condition_fn=_may_pass)
def reproduce(root: str, stage: str, jobs: int | None) -> bool:
    """Returns whether the stage had work to do. DVC decides that, as it does for `dvc repro`."""
    code, lines = _run([*DVC, "repro", "--single-item", stage], root, jobs)
    if code:
        bad_input = any(line.endswith(f"exited with {BAD_INPUT_EXIT}") for line in lines)
        raise (UserError if bad_input else PassingError)(f"the stage {stage} failed. Its message is in the log.")
    return not any(line.endswith("didn't change, skipping") for line in lines)


@task(cache_policy=NO_CACHE)
def train_trial(root: str, student: str, number: int, jobs: int | None) -> None:
    """Leave a grid trial's last checkpoint for its stage to pick up. If this fails, the stage trains it."""
    outdated, _ = _run([*DVC, "status", "--quiet", f"distill@{student}"], root, jobs)
    if outdated:
        _run(["python", "-m", "meddistill.stages.distill", student, str(number)], root, jobs)


def _run(command: list[str], root: str, jobs: int | None) -> tuple[int, deque[str]]:
    """The exit status and the last lines."""
    log, lines = get_run_logger(), deque[str](maxlen=50)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    with slot(Path(root), jobs) as env:
        if _abandoned.is_set():
            raise UserError("the run was cancelled.")
        with tethered(command, env, cwd=root, **pipes) as process:
            _running.add(process)
            try:
                for line in filter(None, map(str.rstrip, process.stdout or ())):
                    lines.append(line)
                    log.info("%s", line)
                return process.wait(), lines
            finally:
                _running.discard(process)
