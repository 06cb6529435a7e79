"""Where a study's MLflow store is, and opening it."""

import logging
import os
import sqlite3
import uuid
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from filelock import FileLock

from meddistill import study
from meddistill.files import digest, write_text

if TYPE_CHECKING:
    from mlflow import MlflowClient

UI_PORT = 5000
# MLflow stores these as absolute paths.
LOCATIONS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def folder() -> Path:
    return study.home() / "mlruns"


@cache  # MLflow writes whatever address it is given into this variable.
def remote_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def uri() -> str:
    return remote_uri() or f"sqlite:///{quote(str(folder() / 'mlflow.db'))}"


def exists() -> bool:
    return bool(remote_uri()) or (folder() / "mlflow.db").exists()


def ui_address() -> str:
    """Without any password that the address of a server holds."""
    parts = urlsplit(uri())
    if parts.scheme in ("http", "https"):
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
    return f"http://127.0.0.1:{UI_PORT}"


def artifact_root() -> str | None:
    """None where a server decides."""
    return None if remote_uri() else (folder() / "artifacts").as_uri()


def identity() -> str:
    """Changes when the study faces another store, or an emptied one. It takes no import of MLflow."""
    token = folder() / "id"
    if remote_uri():
        return digest(remote_uri())
    if not token.exists():
        write_text(token, uuid.uuid4().hex)
    return token.read_text()


@cache
def connect() -> "MlflowClient":
    address = uri()
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    mlflow.set_tracking_uri(address)
    mlflow.set_registry_uri(address)
    if remote_uri():
        return mlflow.MlflowClient()
    folder().mkdir(exist_ok=True)
    with FileLock(folder() / "store.lock"):  # Two processes that create the tables at once both fail.
        client = mlflow.MlflowClient()
        _follow_move()
    return client


def _follow_move() -> None:
    """Point the stored locations at where the study is now."""
    note, now = folder() / "location", str(artifact_root())
    before = note.read_text() if note.exists() else None
    if before == now:
        return
    if before:
        with closing(sqlite3.connect(folder() / "mlflow.db", timeout=60)) as db, db:
            for table, column in LOCATIONS.items():
                db.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, now))
    write_text(note, now)
