"""The model registry: versions, and the aliases @champion and @previous."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from meddistill.errors import UserError
from meddistill.serving.bundle import CARD
from meddistill.serving.predictor import Predictor
from meddistill.tracking import store

CHAMPION, PREVIOUS = "champion", "previous"


def versions(name: str) -> list[Any]:
    client = store.connect()
    page = client.search_model_versions(f"name = '{name}'")
    found = list(page)
    while page.token:
        found += (page := client.search_model_versions(f"name = '{name}'", page_token=page.token))
    return found


def aliases(name: str) -> dict[str, str]:
    """Alias to version number. Empty for a name that is not registered."""
    known = store.connect().search_registered_models(f"name = '{name}'")
    found = store.connect().get_registered_model(name).aliases if known else {}
    return {alias: str(version) for alias, version in found.items()}


def add_version(name: str, model_uri: str, run_id: str, tags: dict[str, str]) -> str:
    """Register a logged model, unless a version has the same `bundle` tag."""
    client = store.connect()
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    twin = next((version for version in versions(name) if version.tags.get("bundle") == tags["bundle"]), None)
    model_id = model_uri.removeprefix("models:/")
    return str((twin or client.create_model_version(name, model_uri, run_id, tags, model_id=model_id)).version)


def crown(name: str, version: str) -> None:
    before = aliases(name).get(CHAMPION)
    if before not in (None, version):
        store.connect().set_registered_model_alias(name, PREVIOUS, before)
    store.connect().set_registered_model_alias(name, CHAMPION, version)


def record_decision(name: str, version: str, reason: str) -> None:
    store.connect().set_model_version_tag(name, version, "decision", reason)


def roll_back(name: str) -> str:
    """Swap @champion and @previous. Returns the champion's version."""
    previous = aliases(name).get(PREVIOUS)
    if previous is None:
        raise UserError(f"`{name}` has had no other champion to go back to.")
    promote_by_hand(name, previous, "Champion again, by `meddistill rollback`.")
    return previous


def promote_by_hand(name: str, version: str, reason: str) -> None:
    pinned(f"models:/{name}/{version}")
    crown(name, version)
    record_decision(name, version, reason)


def pinned(uri: str) -> str:
    """models:/NAME@ALIAS as models:/NAME/VERSION."""
    match = re.fullmatch(r"models:/([\w-]+)(?:@([\w-]+)|/(\d+))", uri)
    if match is None:
        raise UserError(f"write `{uri}` as models:/NAME@ALIAS or models:/NAME/VERSION.")
    if not store.exists():
        raise UserError("there is no MLflow store here. Go to a study that has run, or set MLFLOW_TRACKING_URI.")
    name, alias, number = match.groups()
    number = number or aliases(name).get(alias)
    if number not in {str(version.version) for version in versions(name)}:
        raise UserError(f"the registry has no {uri}. The model's name is `name` in params.yaml.")
    return f"models:/{name}/{number}"


def open_model(uri: str) -> Predictor:
    source = pinned(uri)
    from mlflow.artifacts import download_artifacts

    with TemporaryDirectory() as scratch:
        card = next(Path(download_artifacts(source, dst_path=scratch)).rglob(CARD), None)
        if card is None:
            raise UserError(f"{uri} holds no meddistill bundle.")
        return Predictor(card.parent)
