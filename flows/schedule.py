"""Serving the pipeline as a scheduled Prefect deployment."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

from meddistill.errors import UserError
from meddistill.servers import LOOPBACK, running

POLL_S = "5"


def schedule(root: Path, name: str, cron: str, port: int, jobs: int | None, dask: str | None) -> None:
    """Serve until interrupted, on the server at PREFECT_API_URL or else on one of our own."""
    address = os.environ.get("PREFECT_API_URL")
    # Prefect reads its settings on import, and the processes of runs inherit them.
    os.environ["PREFECT_API_URL"] = address or f"http://{LOOPBACK}:{port}/api"
    os.environ.setdefault("PREFECT_RUNNER_POLL_FREQUENCY", POLL_S)
    from meddistill.flows.pipeline import pipeline
    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType
    from tzlocal import get_localzone_name

    try:
        timetable = Cron(cron, timezone=get_localzone_name() or "UTC")
    except ValueError as error:
        raise UserError(f"`{cron}` is not a cron expression. For 2:00 every night, write '0 2 * * *'.") from error
    with ExitStack() as stack:
        if not address:
            start = [sys.executable, "-m", "prefect", "server", "start", "--host", LOOPBACK, "--port", str(port)]
            stack.enter_context(running(start, port, "/api/health"))
        pipeline.serve(
            name=name,
            schedule=timetable,
            parameters={"root": str(root), "jobs": jobs, "dask": dask},
            global_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
