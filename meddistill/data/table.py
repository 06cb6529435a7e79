"""Label tables as people publish and save them. Every cell stays text."""

import os
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from meddistill.config.ingest import Ingest
from meddistill.config.paste import NeedsSetting
from meddistill.data.columns import Table, likely_group
from meddistill.data.finder import Finder
from meddistill.data.labels import number
from meddistill.data.listing import MAX_FILES, Entry, Listing, some, split_named
from meddistill.errors import UserError, bullets

FAULTS_SHOWN = 10


class _Row(NamedTuple):
    number: int
    entry: Entry
    """Its path is still the cell."""


def read_tables(tables: list[Table], finder: Finder, settings: Ingest) -> Listing:
    """One table, or one for each split, which its name then gives."""
    entries: dict[Entry, Entry] = {}
    for table in tables:
        rows = _rows(table, table.split(finder.root) if len(tables) > 1 else "", settings.unknown)
        found = _located(table, rows, finder, settings)
        _refuse_unused_patients(table, [row.entry for row in rows], settings)
        for entry in found:
            entries.setdefault(replace(entry, columns=()), entry)
    used = ", ".join(
        f"{role} from `{tables[0].header[index] or index + 1}`" for role, index in tables[0].places.items()
    )
    names = " and ".join(str(table.path.relative_to(finder.root)) for table in tables)
    return Listing(str(finder.root), f"the table{'s' * (len(tables) > 1)} {names}: {used}", list(entries.values()))


def _rows(table: Table, split: str, unknown: list[str]) -> list[_Row]:
    header, blanks = table.header, set(map(number, unknown))
    others = [index for index, name in enumerate(header) if name and index not in table.places.values()]
    rows, faults = [], []
    for line, cells in table.rows:
        if not any(cells) or cells == header:
            continue
        cells += [""] * (len(header) - len(cells))
        path = cells[table.places["path"]]
        if blanks:
            cells = ["" if number(cell) in blanks else cell for cell in cells]
        said = {"label": ""} | {role: cells[index] for role, index in table.places.items()}
        side = said.get("split") or split
        if any(cells[len(header) :]):
            faults.append(f"row {line} has more cells than the header: quote cells that hold the separator")
        elif not path:
            faults.append(f"row {line} has no path: fill it in or delete the row")
        elif "\n" in path or "\n" in said["label"]:
            faults.append(f"row {line} has a line break in its path or label: look for an unclosed quote")
        elif side and not split_named(side):
            faults.append(
                f"row {line}: the split `{side}` must be train, val, test or empty "
                "(`split: null` in ingest.columns leaves the column out)"
            )
        else:
            group, columns = said.get("group") or said.get("case", ""), tuple((header[n], cells[n]) for n in others)
            entry = Entry(path, said["label"], group, said.get("domain", ""), split_named(side), columns=columns)
            rows.append(_Row(line, entry))
        if len(rows) + len(faults) > MAX_FILES:
            raise UserError(f"{table.path} has more than {MAX_FILES:,} rows: use a part of it")
    _refuse(table, faults)
    return rows


def _located(table: Table, rows: list[_Row], finder: Finder, settings: Ingest) -> list[Entry]:
    """The entries with their files. One whose file is missing keeps the path that it would have."""
    base, split = table.path.parent, table.split(finder.root)
    found = [finder.find(entry.path, base, {entry.label, entry.group, entry.split or split}) for _, entry in rows]
    meant = {row.entry.path: own.paths[0] for row, own in zip(rows, found, strict=True) if own.paths}
    claims = Counter(meant.values())
    entries, missing, faults = [], [], []
    for (line, entry), (paths, moved) in zip(rows, found, strict=True):
        if len(paths) > 1:
            names = some(str(path.relative_to(finder.root)) for path in paths[:3])
            faults.append(f"row {line}: `{entry.path}` could be {names}. Give its folder and extension too")
        elif not paths or (moved and claims[paths[0]] > 1):
            missing.append(f"`{entry.path}`")
            entries.append(replace(entry, path=os.path.normpath(base / entry.path.replace("\\", "/"))))
        elif paths[0].is_dir():
            group = entry.group or str(paths[0].relative_to(finder.root))
            entries += [replace(entry, path=str(path), group=group) for path in finder.inside(paths[0])]
        else:
            entries.append(replace(entry, path=str(paths[0])))
    _refuse(table, faults)

    if missing and (len(missing) == len(rows) or (len(missing) > FAULTS_SHOWN and not settings.skip_unreadable)):
        held = some((str(path.relative_to(finder.root)) for path in finder.images), 2)
        why = (
            f"{len(missing):,} of the {len(rows):,} images in {table.path} were not found: {some(missing, 2)}.\n"
            f"  They were looked for as paths from {base}, and by name anywhere under {finder.root}.\n"
            f"  The images there are: {held}."
        )
        if len(missing) < len(rows):
            raise NeedsSetting(f"{why} Add the missing files, or go on without them.", skip_unreadable=True)
        raise UserError(
            f"{why}\n  Put the table in a folder above the images, or check that "
            f"`{table.header[table.places['path']]}` names them (ingest.columns)."
        )
    return entries


def _refuse_unused_patients(table: Table, entries: list[Entry], settings: Ingest) -> None:
    if {"group", "case"} & {*table.places, *settings.columns} or settings.group_pattern or not entries:
        return
    entries = list({entry.path: entry for entry in entries}.values())
    cells = {name: [entry.columns[n][1] for entry in entries] for n, (name, _) in enumerate(entries[0].columns)}
    if name := likely_group(cells, set()):
        raise NeedsSetting(
            f"in {table.path}, several images share a `{name}`, and should then stay on one side of the split. "
            "If they need not, put `group: null` in ingest.columns.",
            columns={**settings.columns, "group": name},
        )


def _refuse(table: Table, faults: list[str]) -> None:
    if faults:
        more = [f"and {len(faults) - FAULTS_SHOWN:,} more rows"] if len(faults) > FAULTS_SHOWN else []
        raise UserError(f"{table.path} can't be read:{bullets(faults[:FAULTS_SHOWN] + more)}")
