"""Writing files whole, and hashing what they hold."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from meddistill.errors import UserError

DIGEST_LENGTH = 20
# How many columns mark a table as ours. Later versions add columns after these.
TELLING_COLUMNS = 10


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, for a file or a new folder, that becomes `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def check_replaceable(table: Path, header: str) -> None:
    """A file that does not start like the table that we would write there is the user's own."""
    start = ",".join(header.split(",")[:TELLING_COLUMNS]).encode()
    if table.is_file():
        with table.open("rb") as file:
            if not start.startswith(file.read(len(start))):
                raise UserError(f"{table} exists and is not an earlier result. Give --out another name.")


def as_text(name: str) -> str:
    r"""A file name as text that any table or page can hold: a byte that isn't UTF-8 is spelt like `\xe9`."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def as_path(text: str) -> Path:
    """The file that `as_text` named."""
    if "\\x" in text and not os.path.lexists(text):
        text = re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: os.fsdecode(bytes.fromhex(byte[1])), text)
    return Path(text)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="replace")).hexdigest()[:DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
