"""Listing a source of any kind, with a hash of each file's content."""

import os
import stat
from dataclasses import replace
from pathlib import Path

from meddistill.config.ingest import Ingest
from meddistill.data import demo, medmnist
from meddistill.data.listing import Entry, Listing
from meddistill.data.memo import Memo
from meddistill.data.source import list_files
from meddistill.errors import UserError
from meddistill.files import digest, file_digest
from meddistill.progress import progress


def scan(source: str | None, settings: Ingest, home: Path, cache: Path, base: Path = Path()) -> Listing:
    """List `source`, which may be relative to `base`. Drawn, downloaded and unpacked sets go under `home`."""
    path = _locate(source, home.absolute(), base)
    with Memo(cache / "hashes.db") as memo:
        hashes = _Hashes(memo)
        if path.suffix.lower() == ".npz" and path.is_file():
            folder = home.absolute() / "unpacked" / hashes.of(path)
            if not folder.exists():
                medmnist.unpack(path, folder)
            path = folder
        listing = list_files(path, settings)
        entries = [hashes.added_to(entry) for entry in progress(listing.entries, "Hashing")]
        memo.keep(hashes.used)
    return replace(listing, entries=entries)


def _locate(source: str | None, home: Path, base: Path) -> Path:
    if source is None:
        drawn = home / "demo" / "labels.csv"
        return drawn if drawn.exists() else demo.draw_set(drawn.parent)
    if source.startswith(medmnist.PREFIX):
        return medmnist.fetch(source.removeprefix(medmnist.PREFIX), home / "downloads")
    path = (base / Path(source).expanduser()).resolve()
    if home.resolve().is_relative_to(path):
        raise UserError(f"the outputs would be written among the images in {path}. Put them in a folder outside it.")
    return path


class _Hashes:
    """Content hashes, remembered by size and times."""

    def __init__(self, memo: Memo) -> None:
        self.memo = memo
        self.used: list[str] = []

    def of(self, path: Path) -> str:
        facts = path.stat()
        if not stat.S_ISREG(facts.st_mode):
            return ""
        # The change time catches an edit that kept the size and restored the modification time.
        key = digest(os.fsencode(path), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
        self.used.append(key)
        if (known := self.memo.get(key)) is None:
            self.memo.put(key, known := file_digest(path).encode())
        return known.decode()

    def added_to(self, entry: Entry) -> Entry:
        try:
            return entry if entry.skipped else replace(entry, digest=self.of(Path(entry.path)))
        except (OSError, ValueError):  # Ingest reports every such file, in one go.
            return entry
