"""Finding the file that a table's cell means: by its path, a path from another root, its name or its bare id."""

import filecmp
import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from itertools import product
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from meddistill.data.folders import files_under
from meddistill.data.listing import split_within
from meddistill.data.masks import stem, why_mask
from meddistill.data.readers import is_image

# A name that more files have, such as view1.jpg, says nothing without its folder.
MOST_NAMESAKES = 8

Index = dict[tuple[str, ...], list[Path]]


class Found(NamedTuple):
    paths: list[Path]
    """More than one is ambiguous. A folder stands for the images in it."""
    moved: bool = False
    """The cell names another folder than the one that holds the file."""


class Finder:
    """The folder is searched only once a cell is no plain path."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._indexes: dict[int, Index] = {}

    @cached_property
    def files(self) -> list[Path]:
        return files_under(self.root, strict=False)

    @cached_property
    def images(self) -> list[Path]:
        return [path for path in self.files if path.name.upper() != "DICOMDIR" and _is_image(path)]

    @cached_property
    def folders(self) -> dict[Path, list[Path]]:
        """The images in each folder, at any depth."""
        direct = defaultdict(list)
        found: dict[Path, list[Path]] = defaultdict(list)
        for path in self.images:
            direct[path.parent].append(path)
        for folder, images in direct.items():
            for parent in (folder, *folder.parents)[: len(folder.parts) - len(self.root.parts)]:
                found[parent] += images
        return dict(found)

    def inside(self, folder: Path) -> list[Path]:
        return [path for path in self.folders[folder] if not why_mask(path, self.root)]

    def names_an_image(self, cell: str) -> bool:
        return bool(self._named(cell.replace("\\", "/").rstrip("/").rpartition("/")[2]))

    def find(self, cell: str, base: Path, hints: set[str]) -> Found:
        """`base` is the table's folder. `hints` are the row's label, group and split, which may name a folder."""
        cell = cell.replace("\\", "/")
        if os.path.isfile(plain := os.path.normpath(base / cell)):  # noqa: PTH113 (Path.is_file raises on a long cell)
            return Found([Path(plain)])
        *folders, name = [part for part in PurePosixPath(cell).parts if part not in ("/", "..")] or [""]
        keys = tuple(map(_key, folders))
        # The longest ending of the cell that some file has.
        depth = next((n for n in range(len(keys), 0, -1) if self._named(name, keys[-n:])), 0)
        paths = self._named(name, keys[len(keys) - depth :])
        moved = depth < len(keys) and any(len(self._above(path)) > depth for path in paths[:1])
        if moved:
            fitting = paths if len(paths) <= MOST_NAMESAKES else []
            paths = [path for path in fitting if not self._is_elsewhere(keys[-depth - 1], path)]
        return Found(self._narrow(paths, name, hints) if len(paths) > 1 else paths, moved)

    def _named(self, name: str, folders: tuple[str, ...] = ()) -> list[Path]:
        index = self._index(len(folders))
        if found := index.get((*folders, _key(name))):
            return found
        # After a conversion, the table may still give the old extension.
        if name != (bare := stem(name)) and name[len(bare) :].lower() not in self._extensions:
            return index.get((*folders, _key(bare)), [])
        return []

    def _index(self, depth: int) -> Index:
        """Images by their last `depth` folders and their name or stem; folders too, where no image has their name."""
        if depth not in self._indexes:
            self._indexes[depth] = {}
            # Later ones win. A spreadsheet drops an id's leading zeros.
            for paths, unpadded in product((self.folders, self.images), (True, False)):
                index = defaultdict(list)
                for path in paths:
                    above = self._above(path)[-depth:] if depth else ()
                    for name in {path.name, stem(path.name)} if len(above) == depth else ():
                        if name.isdigit() or not unpadded:
                            index[*above, name.lstrip("0") or "0" if unpadded else _key(name)].append(path)
                self._indexes[depth] |= index
        return self._indexes[depth]

    @cached_property
    def _extensions(self) -> set[str]:
        return {path.name[len(stem(path.name)) :].lower() for path in self.images}

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_key(folder.name) for folder in self.folders}

    def _above(self, path: Path) -> tuple[str, ...]:
        return tuple(map(_key, path.parts[len(self.root.parts) : -1]))

    def _is_elsewhere(self, folder: str, path: Path) -> bool:
        """`benign/1.png` is missing, and is not `malignant/1.png`."""
        return folder in self._folder_names and folder not in self._above(path)

    def _narrow(self, paths: list[Path], name: str, hints: set[str]) -> list[Path]:
        keys = sorted(map(_key, hints - {""}))
        if len(paths) > MOST_NAMESAKES:
            paths = next(filter(None, (self._named(name, (key,)) for key in keys)), paths)
        if len(paths) > MOST_NAMESAKES:
            return paths
        paths = [path for path in paths if name in (path.name, stem(path.name))] or paths
        for key in keys:
            paths = [
                path for path in paths if key in (*self._above(path), *map(split_within, self._above(path)))
            ] or paths
        paths = [path for path in paths if not why_mask(path, self.root)] or paths
        return paths[:1] if all(filecmp.cmp(paths[0], path, shallow=False) for path in paths[1:]) else paths


def _key(name: str) -> str:
    """Windows and macOS ignore letter case, and how accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def _is_image(path: Path) -> bool:
    try:
        return path.is_file() and is_image(path)
    except OSError:
        return False
