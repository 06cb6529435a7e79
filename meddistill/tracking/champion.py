"""Moving @champion, and remembering which models a person has taken out of service."""

from pathlib import Path

from meddistill import history
from meddistill.errors import UserError
from meddistill.files import file_digest
from meddistill.serving.bundle import NETWORK, Card
from meddistill.tracking import registry, store

CHAMPION, PREVIOUS = "champion", "previous"
LAST_PROMOTED = "last_promoted"
# Format 1 kept no such tag, only each version's reason.
FORMAT_1_PROMOTIONS = ("There was no champion", "No worse", "The study now asks")


def current(name: str) -> str | None:
    return registry.aliases(name).get(CHAMPION)


def promote(name: str, version: str) -> None:
    if (before := current(name)) not in (None, version):
        store.connect().set_registered_model_alias(name, PREVIOUS, before)
    store.connect().set_registered_model_alias(name, CHAMPION, version)
    registry.set_tag(name, LAST_PROMOTED, version)


def promote_by_hand(name: str, version: str, reason: str) -> None:
    """Going back to an older version rejects the one that it replaces."""
    _set_rejected(name, version, False)
    if (before := current(name)) and int(before) > int(version):
        _set_rejected(name, before, True)
    promote(name, version)
    registry.record_decision(name, version, reason)
    history.record_decision(None)


def roll_back(name: str) -> str:
    """Swap @champion and @previous. Returns the champion's version."""
    before, previous = current(name), registry.aliases(name).get(PREVIOUS)
    if previous is None:
        raise UserError(f"`{name}` has had no other champion to go back to.")
    promote_by_hand(name, previous, "Champion again, by `meddistill rollback`.")
    if before and int(before) < int(previous):
        _set_rejected(name, before, True)
    return previous


def notice_moves(name: str) -> None:
    """An alias that was moved back in the MLflow UI rejects the version that it left, as a rollback does."""
    reasons = {int(version.version): version.tags.get("decision", "") for version in registry.versions(name)}
    promoted = [number for number, reason in reasons.items() if reason.startswith(FORMAT_1_PROMOTIONS)]
    last, holder = int(registry.tags(name).get(LAST_PROMOTED) or max(promoted, default=0)), current(name)
    if holder and int(holder) != last:
        if int(holder) < last and last in reasons:
            _set_rejected(name, str(last), True)
        _set_rejected(name, holder, False)
        registry.set_tag(name, LAST_PROMOTED, holder)


def is_rejected(name: str, bundle: Path) -> bool:
    return next(filter(None, map(registry.tags(name).get, _rejection_tags(bundle))), "") == "true"


def _set_rejected(name: str, version: str, rejected: bool) -> None:
    with registry.downloaded(f"models:/{name}/{version}") as bundle:
        for key in _rejection_tags(bundle):
            registry.set_tag(name, key, str(rejected).lower())


def _rejection_tags(bundle: Path) -> list[str]:
    """A model is the same if it is trained again to the same file, or exported again from the same run."""
    return [f"rejected.{mark}" for mark in (file_digest(bundle / NETWORK), Card.load(bundle).mlflow_run) if mark]
