"""Labels, patients, domains and splits from the names of folders."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from meddistill.data.layout import find_layout
from meddistill.data.listing import MAX_FILES, Entry, Listing, split_named, split_within
from meddistill.data.masks import IMAGE_FOLDERS, why_mask
from meddistill.data.readers import is_image
from meddistill.errors import UserError

UNLABELLED = {"unlabelled", "unlabeled"}


def walk(folder: Path, strict: bool = True) -> Iterator[Path]:
    """Files in a fixed order. Hidden files and folders are not data, and a linked folder counts once.

    A folder that can't be opened raises if `strict`, and is passed over if not.
    """
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_raise if strict else None):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir")))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def files_under(root: Path, strict: bool = True) -> list[Path]:
    files = list(islice(walk(root, strict), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise UserError(f"{root} holds more than {MAX_FILES:,} files: use a part of it")
    return files


def why_skipped(path: Path, root: Path) -> str:
    if path.name.upper() == "DICOMDIR" or (path.is_file() and not is_image(path)):
        return "not an image"
    return why_mask(path, root)


def read_folders(root: Path, layout: str | None) -> Listing:
    skipped, images = [], []
    for path in files_under(root):
        if reason := why_skipped(path, root):
            skipped.append(Entry(str(path), skipped=reason))
        else:
            images.append((path, path.parts[len(root.parts) : -1]))

    folders = {parts for _, parts in images}
    names = _telling_names({parts for parts in folders if not UNLABELLED & {p.lower() for p in parts}}, layout)
    roles = layout.split("/") if layout else find_layout(root, set(names.values()) - {()})
    entries = []
    for path, parts in images:
        said = dict(zip(roles, names.get(parts, ()), strict=False))
        if parts not in names and "group" in roles:  # An unlabelled scan of a known patient must follow them.
            said["group"] = next((p for p in reversed(parts) if p.lower() not in UNLABELLED | IMAGE_FOLDERS), "")
        split = next(filter(None, map(split_named, parts)), split_within(said.get("split", "")))
        if "split" in said and not split:
            raise UserError(f"ingest.layout takes `{said['split']}` for a split, but it is not train, val or test.")
        entries.append(Entry(str(path), said.get("label", ""), said.get("group", ""), said.get("domain", ""), split))
    return Listing(str(root), f"folders as {'/'.join(roles)}", entries + skipped)


def _telling_names(folders: set[tuple[str, ...]], layout: str | None) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Each folder's path without the parts that tell no two images apart."""
    names = {
        parts: tuple(part for part in parts if not split_named(part) and part.lower() not in IMAGE_FOLDERS)
        for parts in folders
    }
    needed = len(layout.split("/")) if layout else 1
    while len({kept[0] for kept in names.values() if kept}) == 1 and max(map(len, names.values())) > needed:
        names = {parts: kept[1:] for parts, kept in names.items()}
    return names


def _raise(error: OSError) -> None:
    raise error
