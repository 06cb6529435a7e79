"""Serving the pipeline as a scheduled Prefect deployment.

The server holds no concurrency slot, which a dead run would keep for good. The flow's own file lock, which ends with
its process, lets one run go at a time.
"""

import json
import os
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import httpx
from filelock import FileLock, Timeout
from tzlocal import get_localzone_name

from meddistill import study
from meddistill.errors import PassingError, UserError
from meddistill.files import digest
from meddistill.servers import LOOPBACK, running
from meddistill.tether import tethered

POLL_S = "5"
TIDY_WITHIN_S = 10


def schedule(root: Path, name: str, cron: str, port: int, jobs: int | None, dask: str | None) -> None:
    """Serve until interrupted, on the server at PREFECT_API_URL or else on one of our own."""
    address = os.environ.get("PREFECT_API_URL")
    # Prefect reads its settings on import, and the processes of runs inherit them.
    os.environ["PREFECT_API_URL"] = address or f"http://{LOOPBACK}:{port}/api"
    os.environ.setdefault("PREFECT_RUNNER_POLL_FREQUENCY", POLL_S)
    _timetable(cron)
    # Studies that share a server often share a name.
    deployment = f"{name}-{digest(socket.gethostname(), root)[:6]}"
    parameters = {"root": str(root), "jobs": jobs, "dask": dask}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        if not address:
            start = [sys.executable, "-m", "prefect", "server", "start", "--host", LOOPBACK, "--port", str(port)]
            stack.enter_context(running(start, port, "/api/health"))
        try:
            _tidy(root, [name, deployment])
        except httpx.HTTPError as error:
            raise PassingError(f"the Prefect server at PREFECT_API_URL does not answer ({error}).") from error
        stack.callback(_tidy_before_leaving, root, deployment)
        # In a process of its own, which can be ended at once: Prefect's own shutdown waits for the run.
        with tethered([sys.executable, "-m", __name__, deployment, cron, json.dumps(parameters)]) as runner:
            raise PassingError(f"Prefect's runner ended with the status {runner.wait()}.")


def _timetable(cron: str) -> Any:
    from prefect.schedules import Cron

    try:
        return Cron(cron, timezone=get_localzone_name() or "UTC")
    except ValueError as error:
        raise UserError(f"`{cron}` is not a cron expression. For 2:00 every night, write '0 2 * * *'.") from error


def _tidy(root: Path, names: list[str], wait_s: float = 0) -> None:
    """Pause this study's deployments of these names, and mark the runs that died with an earlier runner."""
    from prefect import get_client
    from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
    from prefect.states import Crashed

    unfinished = FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}})
    with get_client(sync_client=True) as client:
        for found in client.read_deployments(
            deployment_filter=DeploymentFilter.model_validate({"name": {"any_": names}})
        ):
            if found.parameters.get("root") != str(root):
                continue
            client.pause_deployment(found.id)
            own = DeploymentFilter.model_validate({"id": {"any_": [found.id]}})
            with suppress(Timeout), FileLock(root / study.FLOW_LOCK, timeout=wait_s):
                for run in client.read_flow_runs(deployment_filter=own, flow_run_filter=unfinished):
                    client.set_flow_run_state(run.id, Crashed(message="The schedule was stopped."), force=True)


def _tidy_before_leaving(root: Path, deployment: str) -> None:
    """The server may be going down too. The next start tidies up anyway."""
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(0))
    signal.alarm(TIDY_WITHIN_S)
    with suppress(httpx.HTTPError):
        _tidy(root, [deployment], wait_s=TIDY_WITHIN_S / 2)
    signal.alarm(0)


if __name__ == "__main__":
    from meddistill.flows.pipeline import pipeline
    from prefect.types.entrypoint import EntrypointType

    pipeline.serve(
        name=sys.argv[1],
        schedule=_timetable(sys.argv[2]),
        parameters=json.loads(sys.argv[3]),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
