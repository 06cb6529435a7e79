"""The list of source files, with what the user said about each."""

import json
import re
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


@dataclass(frozen=True)
class Listing:
    root: str
    """The folder that holds the images or their table."""
    reading: str
    """How the source was understood, in words."""
    entries: list[Entry]

    def save(self, path: Path) -> None:
        write_text(path, json.dumps(vars(self), default=vars))

    @classmethod
    def load(cls, path: Path) -> "Listing":
        values = read_json(path)
        return cls(values["root"], values["reading"], [Entry(**entry) for entry in values["entries"]])


def split_named(name: str) -> str:
    """train, val or test for any usual spelling; otherwise empty."""
    match = _SPLIT_NAME.fullmatch(name.strip().lower())
    if match is None:
        return ""
    return next((split for split in SPLITS if match[1].startswith(split)), "val")
