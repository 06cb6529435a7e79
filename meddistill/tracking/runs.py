"""One MLflow run a model, from its curves to its test figures."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from meddistill.tracking import store


class Run:
    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self._epoch = 0

    @property
    def experiment(self) -> str:
        return store.connect().get_run(self.id).info.experiment_id

    def log_epoch(self, row: Mapping[str, float]) -> None:
        """Curves have keys of their own, so that `val_*` is the kept model and not the last epoch."""
        self._epoch += 1
        self.log_metrics({f"curve/{key}": value for key, value in row.items()}, self._epoch)

    def log_metrics(self, values: Mapping[str, float], step: int = 0) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        store.connect().log_batch(self.id, [Metric(key, value, now, step) for key, value in values.items()])

    def log_params(self, values: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        store.connect().log_batch(self.id, params=[Param(key, str(value)) for key, value in values.items()])

    def set_tags(self, **tags: str) -> None:
        from mlflow.entities import RunTag

        store.connect().log_batch(self.id, tags=[RunTag(key, value) for key, value in tags.items()])

    def log_bundle(self, bundle: Path, bundle_digest: str) -> str:
        """Log the bundle as a model, unless this run has it already. Returns the model's URI."""
        client = store.connect()
        run = client.get_run(self.id)
        if (known := run.data.tags.get("model", "")).startswith(bundle_digest):
            return known.split()[1]
        import mlflow

        with mlflow.start_run(self.id, run.info.experiment_id):
            logged = mlflow.pyfunc.log_model(
                name=run.info.run_name,
                loader_module="meddistill.tracking.pyfunc",
                data_path=str(bundle),
                # Not meddistill itself: a package of that name in an index would be a stranger's.
                pip_requirements=["onnxruntime", "opencv-python-headless", "pillow", "pydantic"],
            )
        client.set_terminated(self.id, end_time=run.info.end_time)  # Its duration stays that of the training.
        self.set_tags(model=f"{bundle_digest} {logged.model_uri}")
        return logged.model_uri


@contextmanager
def start_run(experiment: str, name: str, tags: dict[str, str], parent: Run | None = None) -> Iterator[Run]:
    """A run that is marked failed if the block raises, and killed, later, if its process dies."""
    client = store.connect()
    live = store.folder() / "live"
    live.mkdir(parents=True, exist_ok=True)
    with FileLock(store.folder() / "store.lock"):
        mark_dead_runs()
        found = client.get_experiment_by_name(experiment)
        if found and found.lifecycle_stage != "active":
            client.restore_experiment(found.experiment_id)
        number = found.experiment_id if found else client.create_experiment(experiment, store.artifact_root())
        if not found:  # Or the UI opens on the pages for language models.
            client.set_experiment_tag(number, "mlflow.experimentKind", "custom_model_development")
        nesting = {"mlflow.parentRunId": parent.id} if parent else {}
        run = Run(client.create_run(number, tags=tags | nesting, run_name=name).info.run_id)
        alive = FileLock(live / run.id)
        alive.acquire()
    status = "FAILED"
    try:
        yield run
        status = "FINISHED"
    finally:
        client.set_terminated(run.id, status)
        (live / run.id).unlink(missing_ok=True)
        alive.release()


def find_run(run_id: str) -> Run | None:
    from mlflow.exceptions import MlflowException

    try:
        return Run(run_id) if store.connect().get_run(run_id).info.lifecycle_stage == "active" else None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def find_in(experiment: str, run_id: str) -> Run | None:
    """That run, or the copy of it, in this experiment."""
    found = store.connect().get_experiment_by_name(experiment)
    if not found or found.lifecycle_stage != "active":
        return None
    if (run := find_run(run_id)) and run.experiment == found.experiment_id:
        return run
    query = f"tags.copy_of = '{run_id}' and attributes.status = 'FINISHED'"
    return next((Run(copy.info.run_id) for copy in store.connect().search_runs([found.experiment_id], query)), None)


def mark_dead_runs() -> None:
    """A running process holds a lock on its run's file. A file that can be locked has lost its process."""
    for path in (store.folder() / "live").glob("*"):
        with suppress(Timeout), FileLock(path, timeout=0):
            if find_run(path.name) and store.connect().get_run(path.name).info.status == "RUNNING":
                store.connect().set_terminated(path.name, "KILLED")
            path.unlink(missing_ok=True)
