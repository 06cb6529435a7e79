"""Settings written out for the user to paste."""

import json
import shlex
from typing import Any

from meddistill.errors import UserError


class NeedsSetting(UserError):
    """The data is unclear, and these keys of `ingest` would settle it."""

    def __init__(self, why: str, **settings: Any) -> None:
        super().__init__(f"{why}\n  {paste(**settings)}")
        self.why, self.settings = why, settings


def paste(**settings: Any) -> str:
    """Keys of `ingest`, as params.yaml and as --set take them."""
    lines = "".join(f"\n      {key}: {_yaml(value)}" for key, value in settings.items())
    return (
        f"If this is what you mean, put it under `ingest` in params.yaml:{lines}\n"
        f"    or pass it to `init` or `audit`:\n      {flags(**settings)}"
    )


def flags(**settings: Any) -> str:
    words = (f"ingest.{key}={value if isinstance(value, str) else _yaml(value)}" for key, value in settings.items())
    return " ".join(f"--set {shlex.quote(word)}" for word in words)


def _yaml(value: Any) -> str:
    if isinstance(value, str):  # In single quotes, a regular expression keeps its backslashes.
        return "'" + value.replace("'", "''") + "'"
    return json.dumps(value, ensure_ascii=False)
