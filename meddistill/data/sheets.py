"""CSV, TSV and xlsx files as rows of text."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from meddistill.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_BYTES = 500_000_000

Rows = Iterator[tuple[int, list[str]]]
"""Each row's number, from 1, and its cells."""


class UnreadableTable(UserError):
    pass


def sheets(path: Path) -> Iterator[Rows]:
    """Each sheet of a workbook, or a text split by each usual separator. The one with the header is the right one."""
    if path.stat().st_size > MAX_BYTES:
        raise UnreadableTable(f"{path} is past the limit of {MAX_BYTES:,} bytes for a label table: use a part of it.")
    if path.suffix.lower() == ".xlsx":
        grids = _workbook(path)
    else:
        grids = (_text(path, separator) for separator in ",;\t|" + " " * (path.suffix.lower() == ".txt"))
    for grid in grids:
        yield enumerate(([cell.strip() for cell in cells] for cells in grid), start=1)


def _text(path: Path, separator: str) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        try:
            yield from reader
        except UnicodeDecodeError as error:
            raise UnreadableTable(f"{path} is not in the UTF-8 encoding. Save it as “CSV UTF-8” or .xlsx.") from error
        except csv.Error as error:
            raise UnreadableTable(f"{path}, row {reader.line_num}: {error}. Look for an unclosed quote.") from error


def _workbook(path: Path) -> Iterator[Iterator[list[str]]]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (BadZipFile, KeyError, OSError, ParseError) as error:
        raise UnreadableTable(f"{path} is not an Excel workbook. Save it again as .xlsx or .csv.") from error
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
