"""Reading a folder or a table: which table holds the labels, and every setting that the source still needs."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from meddistill.config.ingest import Ingest
from meddistill.config.paste import NeedsSetting, paste
from meddistill.data.chosen import choose
from meddistill.data.columns import Glance, Table, glance, likely_group, open_table, propose
from meddistill.data.finder import Finder
from meddistill.data.folders import read_folders
from meddistill.data.labels import refuse_not_known
from meddistill.data.listing import Listing, some
from meddistill.data.masks import why_mask
from meddistill.data.patients import find_patients
from meddistill.data.sheets import SUFFIXES, UnreadableTable
from meddistill.data.table import read_tables
from meddistill.errors import UserError

NOT_LABELS = re.compile(r"^~\$|submission|md5|sha\d|checksum|readme|licen[cs]e", re.IGNORECASE)
# A table in such a folder describes the images in the folders beside it.
TABLE_FOLDER = re.compile(r"labels?|meta(data)?|annotations?|csvs?|tables?|splits?|ground[ _-]?truths?", re.IGNORECASE)
BY_FOLDERS = "To go by the folders' names and leave the table out, set ingest.layout."


def list_files(path: Path, settings: Ingest) -> Listing:
    """Where the source is unclear, one stop gives all the settings that it needs."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a folder of images or a label table as the data.")
    if not path.is_dir() and path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} is not a folder, a label table (.csv, .tsv, .xlsx) or a MedMNIST .npz.")
    finder = Finder(path if path.is_dir() else path.parent)
    if path.is_file() and TABLE_FOLDER.fullmatch(path.parent.name) and not finder.images:
        finder = Finder(path.parent.parent)
    reasons: list[str] = []
    needed: dict[str, Any] = {}
    while True:
        try:
            listing = _read(path, finder, settings.model_copy(update=needed))
            break
        except UserError as error:
            if not isinstance(error, NeedsSetting) or error.settings.items() <= needed.items():
                if not needed:
                    raise
                reasons.append(f"With the setting below, this remains: {error}")
                break
            reasons.append(error.why if not reasons else f"Also, {error.why}")
            needed |= error.settings
    if needed:
        raise UserError("\n  ".join([*reasons, paste(**needed)]))
    return listing


def _read(path: Path, finder: Finder, settings: Ingest) -> Listing:
    if path.is_dir():
        tables, others = _tables_in(finder, settings)
    else:
        tables, others = [_given_table(path, finder, settings)], []
    if tables:
        # Names, and so ingest.group_pattern, are relative to what the user gave as the data.
        listing = replace(read_tables(tables, finder, settings), root=str(path if path.is_dir() else path.parent))
        if "label" not in tables[0].places:
            listing = _labelled_by_folders(listing, settings.layout)
    else:
        listing = read_folders(path, settings.layout)
    if all(entry.skipped for entry in listing.entries):
        raise UserError(f"{path} holds no images (PNG, JPEG, TIFF, BMP, WebP, DICOM or NIfTI).")
    if tables:
        refuse_not_known({entry.label for entry in listing.entries}, settings)
    classes = {entry.label for entry in choose(listing.entries, settings) if entry.label and not entry.skipped}
    if not tables or not ({"group", "case"} & tables[0].places.keys()):
        if tables and not settings.group_pattern:
            _refuse_patients_elsewhere(tables[0].path, others)
        listing = find_patients(listing, settings.group_pattern)

    findings = [f"The table {other.path.name} also names images, and is not used." for other in others]
    if tables and path.is_dir():
        findings += _unlisted(listing, finder)
    reading = f"{listing.reading}. Classes: {some(sorted(classes), 20)}"
    return replace(listing, reading=reading, findings=(*listing.findings, *findings))


def _given_table(path: Path, finder: Finder, settings: Ingest) -> Table:
    if table := open_table(path, settings.columns):
        return table
    if seen := glance(path, finder):
        raise propose(seen, settings)
    wanted = {"path": "path", "label": "label"} | {role: name for role, name in settings.columns.items() if name}
    raise UserError(
        f"{path} has no header row with the columns {some(f'`{name}`' for name in wanted.values())}, and none of its "
        f"columns names the {len(finder.images):,} images under {finder.root}. Put the table in a folder above the "
        "images, or name its columns with ingest.columns."
    )


def _tables_in(finder: Finder, settings: Ingest) -> tuple[list[Table], list[Glance]]:
    """The label tables, and the others that name images. Passing one over could lose the patients."""
    root = finder.root
    paths = [path for path in finder.files if path.suffix.lower() in SUFFIXES and not NOT_LABELS.search(path.name)]
    by_folders = settings.layout and not settings.columns
    # A table at the top with a usual header needs no further proof. Any other may label just a few of the images.
    top = [path for path in paths if path.parent == root and path.suffix.lower() != ".txt" and not by_folders]
    tables = [table for path in top if (table := open_table(path, settings.columns))]
    seen: list[Glance] = []
    for path in sorted(set(paths) - {table.path for table in tables}):
        try:
            seen += filter(None, [glance(path, finder) if path.is_file() else None])
        except UnreadableTable as error:
            if not (tables or by_folders or path.suffix.lower() == ".txt"):
                raise UserError(f"{error} {BY_FOLDERS}") from error
    if by_folders:
        return [], seen
    if settings.columns and not tables:
        tables = [table for own in seen if (table := open_table(own.path, settings.columns))]
    others = [own for own in seen if own.path not in {table.path for table in tables}]

    splits = {table.split(root) for table in tables} - {""}
    if len(tables) > max(1, len(splits)):
        names = some(str(table.path.relative_to(root)) for table in tables)
        raise UserError(f"{root} holds several label tables ({names}). Give one of them as the data. {BY_FOLDERS}")
    if others and not tables:
        raise propose(min(others, key=_by_promise), settings, BY_FOLDERS)
    if settings.columns and not tables:
        raise UserError(f"ingest.columns is set, but no table in {root} names its images. Give the table as the data.")
    return tables, others


def _by_promise(seen: Glance) -> tuple[bool, bool, int]:
    named = re.search("label|truth|train", seen.path.name, re.IGNORECASE)
    return len(seen.cells) == 1, not named, -len(seen.cells[seen.images])


def _labelled_by_folders(listing: Listing, layout: str | None) -> Listing:
    folders = read_folders(Path(listing.root), layout)
    known = {entry.path: entry for entry in folders.entries}
    entries = [
        replace(
            entry,
            label=own.label,
            group=entry.group or own.group,
            domain=entry.domain or own.domain,
            split=entry.split or own.split,
        )
        for entry in listing.entries
        for own in [known.get(entry.path, entry)]
    ]
    return replace(listing, reading=f"{listing.reading}, and {folders.reading}", entries=entries)


def _refuse_patients_elsewhere(path: Path, others: list[Glance]) -> None:
    for other in others:
        if name := likely_group(other.cells, {other.images}):
            raise UserError(
                f"{path} has the labels, but `{name}` in {other.path.name} says which images belong together. Copy "
                f"that column into {path.name} as `group`. To go without it, give {path.name} itself as the data."
            )


def _unlisted(listing: Listing, finder: Finder) -> list[str]:
    listed = {entry.path for entry in listing.entries}
    if all(str(path) in listed or path.suffix.lower() in SUFFIXES for path in finder.files):
        return []
    left = [path for path in finder.images if str(path) not in listed and not why_mask(path, finder.root)]
    if not left:
        return []
    return [f"{len(left):,} images, such as {left[0].relative_to(finder.root)}, are not in the table and are not used."]
