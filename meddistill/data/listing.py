"""The list of source files, with what the user said about each."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from meddistill.files import read_json, write_text

SPLITS = ("train", "val", "test")
MAX_FILES = 2_000_000
_SPLIT_NAME = re.compile(r"(train(?:ing)?|val(?:id(?:ation|ate)?)?|dev|test(?:ing)?)(?:[ _-]?(?:set|data|images))?")


@dataclass(frozen=True)
class Entry:
    path: str
    label: str = ""
    group: str = ""
    domain: str = ""
    split: str = ""
    skipped: str = ""
    """Why the file is not used, if it isn't."""
    digest: str = ""
    """Of the content; empty for a file that is missing or skipped."""
    columns: tuple[tuple[str, str], ...] = ()
    """The other cells of its row in the label table, each with its column's name."""


@dataclass(frozen=True)
class Listing:
    root: str
    """The folder that holds the images or their table."""
    reading: str
    """How the source was understood, in words."""
    entries: list[Entry]
    findings: tuple[str, ...] = ()
    """What the audit should say about the source."""

    def save(self, path: Path) -> None:
        write_text(path, json.dumps(vars(self), default=vars))

    @classmethod
    def load(cls, path: Path) -> "Listing":
        values = read_json(path)
        entries = [
            Entry(**entry | {"columns": tuple(map(tuple, entry.get("columns", ())))}) for entry in values["entries"]
        ]
        return cls(values["root"], values["reading"], entries, tuple(values.get("findings", ())))


def split_named(name: str) -> str:
    """train, val or test for any usual spelling; otherwise empty."""
    match = _SPLIT_NAME.fullmatch(name.strip().lower())
    if match is None:
        return ""
    return next((split for split in SPLITS if match[1].startswith(split)), "val")


def split_within(name: str) -> str:
    """The one split among the words of a name such as `train_labels` or `ISIC2019_Test`; otherwise empty."""
    found = set(map(split_named, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))) - {""}
    return found.pop() if len(found) == 1 else ""


def some(names: Iterable[str], most: int = 10) -> str:
    """The first names, for a message."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "") or "none"
