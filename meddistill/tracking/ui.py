"""The MLflow UI on this study's store."""

import json
import sys
import webbrowser

from meddistill.errors import UserError
from meddistill.servers import LOOPBACK, running
from meddistill.tracking import store
from meddistill.tracking.runs import mark_dead_runs

VIEW = "comparison"
COLUMNS = (
    *("tags.`role`", "tags.`teacher`", "metrics.`val_score`", "metrics.`val_{metric}`", "metrics.`test_accuracy`"),
    *("metrics.`test_balanced_accuracy`", "metrics.`parameters`", "metrics.`latency_ms`", "params.`temperature`"),
)


def open_ui(experiment: str, metric: str, port: int, browse: bool) -> None:
    """Serve until interrupted."""
    if (store.remote_uri() or "").startswith("http"):
        print(f"This study logs to {store.ui_address()}, which has its own UI.")
        return
    known = store.connect().search_experiments(filter_string="name != 'Default'") if store.exists() else []
    if not known:
        raise UserError("nothing has been logged yet. Run `dvc repro` first.")
    found = next((own for own in known if own.name == experiment), known[0])
    if found.name != experiment:
        print(f"`{experiment}` has not run yet, so this shows the earlier `{found.name}`.")
    mark_dead_runs()
    # The table hides metrics and tags by default. A saved view is the only way to open it with them.
    columns = dict.fromkeys(column.format(metric=metric) for column in COLUMNS)
    view = {"selectedColumns": list(columns), "orderByKey": f"metrics.`val_{metric}`", "orderByAsc": False}
    store.connect().set_experiment_tag(found.experiment_id, f"mlflow.sharedViewState.{VIEW}", json.dumps(view))
    page = f"http://{LOOPBACK}:{port}/#/experiments/{found.experiment_id}/runs"
    page += f"?workflowType=machine_learning&viewStateShareKey={VIEW}"
    command = [sys.executable, "-m", "mlflow", "server", "--host", LOOPBACK, "--port", str(port), "--workers", "1"]
    with running([*command, "--backend-store-uri", store.uri(), "--no-serve-artifacts"], port, "/health") as server:
        print(f"Compare the models at {page}\nStop with Ctrl-C.", flush=True)
        if browse:
            webbrowser.open(page)
        server.wait()
