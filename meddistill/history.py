"""A study's history/ folder, which git, DVC and MLflow never rewind. The split's ledger lies there too."""

import uuid
from pathlib import Path
from typing import Any

from meddistill import study
from meddistill.files import read_json, write_json, write_text

STUDY_ID = "study"


def folder() -> Path:
    path = study.home() / study.HISTORY
    if not (path / ".gitignore").exists():
        write_text(path / ".gitignore", "*\n")
    return path


def study_id(history: Path | None = None, splits: Path = study.SPLITS) -> str:
    """Random, and known only within the study. A restored study finds it beside its copy of the split."""
    path, copy = (history or folder()) / STUDY_ID, splits / STUDY_ID
    if not path.exists():
        write_text(path, copy.read_text() if copy.exists() else uuid.uuid4().hex)
    return path.read_text()


def record_spending(release: str, epsilon: float, delta: float) -> None:
    write_json(folder() / "privacy" / f"{release}.json", {"epsilon": epsilon, "delta": delta})


def privacy_total() -> dict[str, Any] | None:
    """Plain composition over every private training that was started."""
    releases = [read_json(path) for path in sorted((folder() / "privacy").glob("[!.]*.json"))]
    sums = {key: sum(release[key] for release in releases) for key in ("epsilon", "delta")}
    return sums | {"releases": len(releases)} if releases else None


def record_decision(decision: dict[str, Any] | None) -> None:
    """What reports/register.json should say. None, once the champion has been moved by hand."""
    write_json(folder() / "decision.json", decision)


def register_turn() -> str:
    """A token that changes, so that `register` runs again, when its report is not the latest decision."""
    turn = folder() / "turn"
    reported, latest = (
        path.read_bytes() if path.exists() else b"" for path in (study.DECISION, folder() / "decision.json")
    )
    if reported != latest or not turn.exists():
        write_text(turn, uuid.uuid4().hex)
    return turn.read_text()
