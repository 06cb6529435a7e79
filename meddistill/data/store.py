"""Preprocessed pixels on disk: uint8 shards that new images are added to and never rewrite."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from meddistill.config.data import Intensity, PixelRules
from meddistill.data.pixels import pixel_key, prepare
from meddistill.data.readers import read
from meddistill.data.readers.slices import Unreadable
from meddistill.errors import PassingError, UserError
from meddistill.files import digest, read_json, replacing, write_json
from meddistill.fingerprint import fingerprint
from meddistill.progress import progress
from meddistill.threads import in_threads

SHARD_BYTES = 64 * 2**20
CONTENTS = "shards.json"


class Store:
    """Reads images by row. It maps nothing, so memory stays flat however large the store is."""

    def __init__(self, folder: Path, keys: Iterable[str]) -> None:
        contents = read_json(folder / CONTENTS)
        self.size: int = contents["size"]
        self._shape = (self.size, self.size, 3)
        places = {
            key: (str(folder / shard), row)
            for shard, members in contents["shards"].items()
            for row, key in enumerate(members)
        }
        self._places = [places[key] for key in keys]

    def __getitem__(self, row: int) -> np.ndarray:
        shard, place = self._places[row]
        image = np.empty(self._shape, np.uint8)
        with open(shard, "rb", buffering=0) as file:  # noqa: PTH123 (this runs for every image of every step)
            file.seek(place * image.size)
            if file.readinto(image.data) != image.size:
                raise UserError(f"{shard} is cut short. Delete its folder and run again.")
        return image

    def expect(self, rows: Iterable[int]) -> None:
        """Let the disk fetch these meanwhile, if the store is too large to stay in memory."""
        length = 3 * self.size**2
        for shard, place in (self._places[row] for row in rows):
            descriptor = os.open(shard, os.O_RDONLY)
            os.posix_fadvise(descriptor, place * length, length, os.POSIX_FADV_WILLNEED)
            os.close(descriptor)

    def batch(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        return np.stack([self[row] for row in rows])


def update_store(folder: Path, rows: pd.DataFrame, rules: PixelRules) -> None:
    """Make `folder` hold exactly the images in `rows` (path, slice, key), decoding only those it lacks."""
    version = digest(rules, fingerprint("meddistill.data.pixels"))
    image_bytes = 3 * rules.size**2
    wanted = set(rows["key"])
    earlier = read_json(folder / CONTENTS) if (folder / CONTENTS).exists() else {}
    # A shard that lost an image is decoded again, which also erases that image.
    shards = {
        name: keys
        for name, keys in (earlier["shards"] if earlier.get("version") == version else {}).items()
        if wanted.issuperset(keys) and _size(folder / name) == len(keys) * image_bytes
    }
    missing = rows[~rows["key"].isin({key for keys in shards.values() for key in keys})].drop_duplicates("key")
    decoded = iter(progress(decode(missing, rules), "Storing pixels", len(missing)))
    while chunk := list(islice(decoded, SHARD_BYTES // image_bytes)):
        keys = [key for key, _ in chunk]
        name = f"{digest(version, *keys)}.u8"
        with replacing(folder / name) as scratch, scratch.open("wb") as file:
            file.writelines(image.data for _, image in chunk)
        shards[name] = keys
    write_json(folder / CONTENTS, {"version": version, "size": rules.size, "shards": shards})
    for path in folder.iterdir():
        if path.name != CONTENTS and path.name not in shards:
            path.unlink()


def decode(rows: pd.DataFrame, rules: PixelRules, verify: bool = True) -> Iterator[tuple[str, np.ndarray]]:
    """Each row's key and prepared pixels. `verify` that they are what was ingested, given the same intensity rules."""
    files: dict[str, list[tuple[int, str]]] = {}
    for path, index, key in zip(rows["path"], rows["slice"], rows["key"], strict=True):
        files.setdefault(path, []).append((index, key))

    def work(path: str) -> list[tuple[str, np.ndarray]]:
        prepared = []
        try:
            slices = read(Path(path), rules.intensity)
            for index, key in files[path]:
                image = slices.rgb(index) if index < len(slices) else None
                if image is None or (verify and pixel_key(image) != key):
                    raise Unreadable("other pixels")
                prepared.append((key, prepare(image, rules)))
        except Unreadable as error:
            raise PassingError(f"{path} changed during the run ({error}). Run again.") from error
        return prepared

    for prepared in in_threads(work, files):
        yield from prepared


def read_row(row: Mapping[Any, Any], intensity: Intensity) -> np.ndarray:
    """The image of one manifest row, before preprocessing."""
    return read(Path(row["path"]), intensity).rgb(row["slice"])


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
