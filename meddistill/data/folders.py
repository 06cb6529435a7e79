"""Labels, patients, domains and splits from the names of folders."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from meddistill.data.listing import MAX_FILES, Entry, Listing, split_named
from meddistill.data.readers import is_image
from meddistill.errors import UserError

MASK_FOLDER = re.compile(r"(.*[ _-])?(masks?|segmentations?|ground[ _-]?truth)|gt|segs?", re.IGNORECASE)
MASK_FILE = re.compile(r"(^|[ _.-])(masks?|seg|segmentation|gt)([ _-]?\d+)?(\.\w+)+$|^mask[ _-]", re.IGNORECASE)
WRAPPERS = {"image", "images", "img", "imgs"}
UNLABELLED = {"unlabelled", "unlabeled"}
# More top folders than this, each holding the same classes, are patients and not sites.
MAX_DOMAINS = 8


def walk(folder: Path) -> Iterator[Path]:
    """Files in a fixed order. Hidden files and folders are not data, and a linked folder counts once."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_raise):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir")))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def why_skipped(path: Path, root: Path) -> str:
    if path.name.upper() == "DICOMDIR" or (path.is_file() and not is_image(path)):
        return "not an image"
    if MASK_FILE.search(path.name) or any(map(MASK_FOLDER.fullmatch, path.parts[len(root.parts) : -1])):
        return "named like a mask"
    return ""


def read_folders(root: Path, layout: str | None) -> Listing:
    skipped, images = [], []
    for count, path in enumerate(walk(root)):
        if count == MAX_FILES:
            raise UserError(f"{root} holds more than {MAX_FILES:,} files: use a part of it")
        if reason := why_skipped(path, root):
            skipped.append(Entry(str(path), skipped=reason))
        else:
            images.append((path, path.parts[len(root.parts) : -1]))

    folders = {parts for _, parts in images}
    names = _telling_names({parts for parts in folders if not UNLABELLED & {p.lower() for p in parts}}, layout)
    roles = layout.split("/") if layout else _guess_roles(root, set(names.values()) - {()})
    entries = []
    for path, parts in images:
        said = dict(zip(roles, names.get(parts, ()), strict=False))
        if parts not in names and "group" in roles:  # An unlabelled scan of a known patient must follow them.
            said["group"] = next((p for p in reversed(parts) if p.lower() not in UNLABELLED | WRAPPERS), "")
        split = next(filter(None, map(split_named, parts)), "")
        entries.append(Entry(str(path), said.get("label", ""), said.get("group", ""), said.get("domain", ""), split))
    return Listing(str(root), f"folders as {'/'.join(roles)}", entries + skipped)


def _telling_names(folders: set[tuple[str, ...]], layout: str | None) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Each folder's path without the parts that tell no two images apart."""
    names = {
        parts: tuple(part for part in parts if not split_named(part) and part.lower() not in WRAPPERS)
        for parts in folders
    }
    needed = len(layout.split("/")) if layout else 1
    while len({kept[0] for kept in names.values() if kept}) == 1 and max(map(len, names.values())) > needed:
        names = {parts: kept[1:] for parts, kept in names.items()}
    return names


def _guess_roles(root: Path, folders: set[tuple[str, ...]]) -> list[str]:
    pairs = {names[:2] for names in folders if len(names) > 1}
    outer, inner = {names[0] for names in folders}, {pair[1] for pair in pairs}
    if len(inner) <= 1:
        return ["label"]
    if any(len(names) == 1 for names in folders):
        return ["label", "group"]
    repeated = len(pairs) >= 1.5 * len(inner)
    if repeated and (not _numbered(inner) or len(outer) > max(MAX_DOMAINS, len(inner))):
        return ["group" if len(outer) > MAX_DOMAINS else "domain", "label"]
    if len(inner) > len(outer) and (_numbered(inner) or len(inner) > 4 * len(outer)):
        return ["label", "group"]
    raise UserError(
        f"in {root}, either part of `{'/'.join(min(pairs))}` could be the class. Say which with "
        "`ingest.layout`: for example label/group, domain/label, group/label, any/label or label/any."
    )


def _numbered(names: set[str]) -> bool:
    return all(re.search(r"\d", name) for name in names)


def _raise(error: OSError) -> None:
    raise error
