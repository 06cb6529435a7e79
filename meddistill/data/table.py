"""Label tables as people save them: CSV, TSV or xlsx. Every cell stays text."""

import csv
import io
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from meddistill.data.listing import MAX_FILES, Entry, Listing, split_named
from meddistill.errors import UserError, bullets

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_BYTES = 500_000_000
HEADER_WITHIN_ROWS = 50
# Header cells are compared by their letters alone. A column's own name beats its other names.
COLUMNS = {
    "path": ("file", "filename", "filepath", "image", "imagepath"),
    "label": ("class", "diagnosis"),
    "group": ("groupid", "patient", "patientid", "subject", "subjectid"),
    "domain": ("site", "hospital"),
    "split": (),
}


class NoHeader(UserError):
    pass


def read_table(path: Path) -> Listing:
    columns, header, rows = _find_header(path)
    entries, faults = [], []
    for number, cells in rows:
        if not any(cells) or cells == header:
            continue
        row = {name: cells[index] if index < len(cells) else "" for name, index in columns.items()}
        split = row.pop("split", "")
        if any(cells[len(header) :]):
            faults.append(f"row {number} has more cells than the header: quote cells that hold the separator")
        elif not row["path"]:
            faults.append(f"row {number} has no path: fill it in or delete the row")
        elif split and not split_named(split):
            faults.append(f"row {number}: the split `{split}` must be train, val, test or empty")
        else:
            row["path"] = os.path.normpath(path.parent / row["path"].replace("\\", "/"))
            entries.append(Entry(**row, split=split_named(split)))
        if len(entries) > MAX_FILES:
            raise UserError(f"{path} has more than {MAX_FILES:,} rows: use a part of it")
    if faults:
        raise UserError(f"{path} can't be read:{bullets(faults)}")
    used = ", ".join(f"{name} from `{header[index]}`" for name, index in columns.items())
    return Listing(str(path.parent), f"the table {path.name}: {used}", list(dict.fromkeys(entries)))


def is_label_table(path: Path) -> bool:
    """False for other tables. A table that can't be decoded raises, as it may be the one with the patients."""
    if path.suffix.lower() not in (".csv", ".tsv", ".xlsx") or path.name.startswith((".", "~$")):
        return False
    try:
        _find_header(path)
    except NoHeader:
        return False
    return True


def _find_header(path: Path) -> tuple[dict[str, int], list[str], Iterator[tuple[int, list[str]]]]:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is past the limit of {MAX_BYTES:,} bytes for a label table: use a part of it")
    for grid in _sheets(path) if path.suffix.lower() == ".xlsx" else _separations(path):
        rows = enumerate(([cell.strip() for cell in cells] for cells in grid), start=1)
        for _, header in islice(rows, HEADER_WITHIN_ROWS):
            places = _places(header)
            if places["path"] and places["label"]:
                for name, found in places.items():
                    if len(found) > 1:
                        twins = " and ".join(f"`{header[index]}`" for index in found)
                        raise UserError(f"{path}: {twins} could each be the {name}. Call just one `{name}`.")
                return {name: found[0] for name, found in places.items() if found}, header, rows
    raise NoHeader(
        f"{path} has no header row with the columns `path` and `label` (optional: `group`, `domain`, `split`). "
        "Add one, with cells separated by commas, semicolons or tabs."
    )


def _places(header: list[str]) -> dict[str, list[int]]:
    words = [re.sub("[^a-z0-9]", "", cell.lower()) for cell in header]
    return {
        name: [index for index, word in enumerate(words) if word in ((name,) if name in words else others)]
        for name, others in COLUMNS.items()
    }


def _separations(path: Path) -> Iterator[Iterator[list[str]]]:
    """The text split by each usual separator. The one that reveals the header is the right one."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not in the UTF-8 encoding. Save it as “CSV UTF-8” or as .xlsx.") from error
    for separator in ",;\t|":
        yield _rows(path, text, separator)


def _rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        yield from reader
    except csv.Error as error:
        raise UserError(f"{path}, row {reader.line_num}: {error}. Look for an unclosed quote.") from error


def _sheets(path: Path) -> Iterator[Iterator[list[str]]]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (BadZipFile, KeyError, OSError) as error:
        raise UserError(f"{path} is not an Excel workbook. Save it again as .xlsx or .csv.") from error
    for sheet in book.worksheets:
        sheet.reset_dimensions()
        yield ([_shown(cell) for cell in row] for row in sheet.iter_rows())


def _shown(cell: Any) -> str:
    """A cell as Excel shows it, so that an id formatted as 007 stays 007."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value)
