"""The model registry: versions, aliases, and whose they are."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from meddistill.errors import UserError
from meddistill.files import digest
from meddistill.serving.bundle import CARD
from meddistill.serving.predictor import Predictor
from meddistill.tracking import store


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


def tags(name: str) -> dict[str, str]:
    """Of the registered model, which is made if need be. They outlast its versions."""
    client = store.connect()
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    return client.get_registered_model(name).tags


def set_tag(name: str, key: str, value: str) -> None:
    store.connect().set_registered_model_tag(name, key, value)


def claim(name: str, study_id: str, has_run: bool) -> None:
    """On a shared server, a name belongs to the first study that uses it."""
    owner, mark = tags(name).get("study"), digest(study_id)
    # Format 1 left no owner. A study that has never run is not the one that registered those versions.
    if owner is None and (has_run or not versions(name)):
        set_tag(name, "study", mark)
    elif owner != mark:
        raise UserError(
            f"the model `{name}` on {store.ui_address()} belongs to another study. Set another `name` in params.yaml. "
            f"If it is this study's, set the model's tag `study` to {mark} in the MLflow UI."
        )


def add_version(name: str, model_uri: str, run_id: str, own_tags: dict[str, str]) -> str:
    """Register a logged model, unless a version has the same `bundle` tag."""
    tags(name)
    twin = next((version for version in versions(name) if version.tags.get("bundle") == own_tags["bundle"]), None)
    model_id = model_uri.removeprefix("models:/")
    version = twin or store.connect().create_model_version(name, model_uri, run_id, own_tags, model_id=model_id)
    return str(version.version)


def record_decision(name: str, version: str, reason: str) -> None:
    store.connect().set_model_version_tag(name, version, "decision", reason)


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


@contextmanager
def downloaded(uri: str) -> Iterator[Path]:
    """The bundle's folder."""
    source = pinned(uri)
    from mlflow.artifacts import download_artifacts

    with TemporaryDirectory() as scratch:
        card = next(Path(download_artifacts(source, dst_path=scratch)).rglob(CARD), None)
        if card is None:
            raise UserError(f"{uri} holds no meddistill bundle.")
        yield card.parent


def open_model(uri: str) -> Predictor:
    with downloaded(uri) as bundle:
        return Predictor(bundle)
