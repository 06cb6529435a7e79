"""Preprocessed pixels on disk: uint8 shards that new images are added to and never rewrite."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from meddistill.config.data import Intensity, PixelRules, ReadingRules
from meddistill.data.manifest import bounds_in
from meddistill.data.pixels import pixel_key, prepare
from meddistill.data.readers import nifti, read
from meddistill.data.readers.series import series_bounds
from meddistill.data.readers.slices import Bounds, Slices, Unreadable
from meddistill.errors import PassingError, UserError
from meddistill.files import as_path, digest, read_json, replacing, write_json
from meddistill.fingerprint import fingerprint
from meddistill.progress import progress
from meddistill.threads import in_threads

SHARD_BYTES = 64 * 2**20
CONTENTS = "shards.json"
READ_BY = ["path", "slice", "key", "kind", "series", "series_bounds"]

Row = Mapping[Any, Any]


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
    files: dict[str, list[Row]] = {}
    for row in rows[rows.columns.intersection(READ_BY)].to_dict("records"):
        files.setdefault(row["path"], []).append(row)
    rescaled = {} if verify else _other_bounds([own[0] for own in files.values()], rules.intensity)

    def work(own: list[Row]) -> list[tuple[str, np.ndarray]]:
        prepared, path = [], own[0]["path"]
        try:
            slices = _read_file(own[0], rules.intensity, rescaled.get(path))
            for row in own:
                # Older readers find fewer pages in some files, and answer for such a file with those.
                image = slices.rgb(min(_frame(row), len(slices) - 1))
                if verify and pixel_key(image) != row["key"]:
                    raise Unreadable("other pixels")
                prepared.append((row["key"], prepare(image, rules)))
        except Unreadable as error:
            raise PassingError(f"{path} changed during the run ({error}). Run again.") from error
        return prepared

    for prepared in in_threads(work, files.values()):
        yield from prepared


def read_row(row: Row, intensity: Intensity) -> np.ndarray:
    """The image of one manifest row, before preprocessing."""
    return _read_file(row, ReadingRules.of(intensity)).rgb(_frame(row))


def _read_file(row: Row, rules: ReadingRules, bounds: Bounds | None = None) -> Slices:
    """What the rules leave open is taken from the row, as ingest settled it."""
    if rules.version > 1 and rules.nifti_is_ct is None and row.get("kind") in (nifti.CT, nifti.NAME):
        rules = rules.model_copy(update={"nifti_is_ct": row["kind"] == nifti.CT})
    return read(as_path(row["path"]), rules, bounds or bounds_in(row.get("series_bounds", ""), rules))


def _frame(row: Row) -> int:
    return 0 if row.get("series") else row["slice"]


def _other_bounds(rows: list[Row], rules: ReadingRules) -> dict[str, Bounds | None]:
    """By path, the bounds of each series that ingest scaled by other rules than these."""
    series: dict[str, list[str]] = {}
    for row in sorted(rows, key=lambda row: row["slice"]):
        if rules.version > 1 and row.get("series") and not bounds_in(row["series_bounds"], rules):
            series.setdefault(row["series"], []).append(row["path"])
    bounds = {name: series_bounds([as_path(path) for path in paths], rules) for name, paths in series.items()}
    return {path: bounds[name] for name, paths in series.items() for path in paths}


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
