"""A table's header: which column holds what, and what to propose where its names don't say."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from meddistill.config.ingest import Ingest
from meddistill.config.paste import NeedsSetting
from meddistill.data.finder import Finder
from meddistill.data.listing import some, split_named, split_within
from meddistill.data.sheets import Rows, sheets
from meddistill.errors import UserError

HEADER_WITHIN_ROWS = 50
CELLS_LOOKED_AT = 1_500_000
COLUMNS_SHOWN = 30
MAX_CLASSES = 200
# Header cells are compared by their letters alone. A column's own name beats its other names.
NAMES = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "diagnosis"),
    "group": ("group", "groupid", "patient", "patientid", "subject", "subjectid"),
    "domain": ("domain", "site", "hospital"),
    "split": ("split",),
}
# These only choose what to propose. The wider unit comes first.
GROUP_WORDS = (
    "patient|pat|pt|subject|subj|person|participant|mrn|pid|animal",
    "case|lesion|slide|wsi|video",
    "study|studyinstance|exam|accession|series|scan",
)
IMAGE_WORD = re.compile("id$|image|img|file|name|path|patient|subject|case")
LABEL_WORD = re.compile("label|class|diagnos|^dx$|target|finding|grade|level|categor|patholog|malignan|cancer|disease")
NOT_A_LABEL = re.compile(
    "sex|gender|^(patient)?age|size|format|view|width|height|split|fold|lateral|appa|^site|hospital"
)
FLAGS = {"0", "1", "-1", "0.0", "1.0", "-1.0"}


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    places: dict[str, int]
    """Role to column number."""
    rows: Rows

    def split(self, root: Path) -> str:
        """The side that its name or folder gives, as in train_labels.csv."""
        return split_within(str(self.path.relative_to(root)))


@dataclass(frozen=True)
class Glance:
    """The start of a table that names images, whatever its header."""

    path: Path
    cells: dict[str, list[str]]
    """By the column's name, or by its number from 1 where there is no header."""
    images: str
    """The column that names them."""


def open_table(path: Path, named: dict[Any, Any]) -> Table | None:
    """None unless it has every column in `named`, and a path and a label where `named` is silent on them."""
    wanted = {role for role, name in named.items() if name} | {"path", "label"} - named.keys()
    if all(re.fullmatch("[1-9][0-9]{0,3}", named.get(role, "")) for role in wanted):
        return _without_header(path, {role: int(name) - 1 for role, name in named.items() if name})
    for rows in sheets(path):
        for _, header in islice(rows, HEADER_WITHIN_ROWS):
            places = _places(header, named)
            if any(header) and wanted <= places.keys():
                _refuse_twins(path, header, places, named)
                return Table(path, header, {role: found[0] for role, found in places.items()}, rows)
    return None


def _without_header(path: Path, places: dict[str, int]) -> Table | None:
    for rows in sheets(path):
        first = next((row for row in rows if any(row[1])), (0, []))
        if len(first[1]) > max(places.values()):
            return Table(path, _titled([""] * len(first[1])), places, chain([first], rows))
    return None


def glance(path: Path, finder: Finder) -> Glance | None:
    """Find the column that names images by looking at its cells."""
    best, most = None, (0, 0)
    for rows in sheets(path):
        start = [cells for _, cells in islice(rows, HEADER_WITHIN_ROWS)]
        width = max(map(len, start), default=1) or 1
        if best and width == 1:
            continue
        grid = [cells for cells in start + [cells for _, cells in islice(rows, CELLS_LOOKED_AT // width)] if any(cells)]
        columns = defaultdict(set)
        for cells in grid:
            for index, cell in enumerate(cells):
                columns[index].add(cell)
        for index, values in columns.items():
            hits = {cell for cell in values if cell and finder.names_an_image(cell)}
            if len(hits) < 2:
                continue
            seen = _with_header(path, grid, index, hits)
            score = (len(hits) * (1 + _is_worded(hits) + bool(IMAGE_WORD.search(_letters(seen.images)))), width)
            if score > most and _names_images(seen, hits, finder):
                best, most = seen, score
    return best


def propose(seen: Glance, settings: Ingest, otherwise: str = "") -> UserError:
    """The stop for a table that can't be used until its columns are named."""
    header = list(seen.cells)
    places = _places(header, settings.columns)
    missing = [name for role, name in settings.columns.items() if name and role not in places]
    given: dict[str, Any] = {role: name for role, name in settings.columns.items() if role in places or not name}
    group = header[places["group"][0]] if "group" in places else likely_group(seen.cells, {seen.images})
    label = header[places["label"][0]] if "label" in places else _likely_label(seen, group)
    columns = {"path": seen.images, "label": label or None} | ({"group": group} if group else {})
    for name, cells in seen.cells.items():
        if _holds_splits(cells):
            columns.setdefault("split", name)
    columns |= given

    why = f"has no column `{missing[0]}`" if missing else "needs its columns named"
    shown = "".join(f"\n      {name}: {_values(seen.cells[name])}" for name in header[:COLUMNS_SHOWN])
    more = f"\n      and {len(header) - COLUMNS_SHOWN:,} more" if len(header) > COLUMNS_SHOWN else ""
    text = f"the table {seen.path} {why}. Its column `{seen.images}` names the images. It holds:{shown}{more}\n  "
    if columns["label"]:
        text += f"Check that `{columns['label']}` is what you want to predict; `label: null` takes the folders' names."
    else:
        text += "No column looks like a class, and with `label: null` the folders' names give them."
    if sum(set(cells) - {""} <= FLAGS for cells in seen.cells.values()) > 2:
        text += " Several findings can't be trained on yet, so take one of the 0/1 columns."
    return NeedsSetting(f"{text} `group` is the patient or lesion. {otherwise}".strip(), columns=columns)


def _holds_splits(cells: list[str]) -> bool:
    splits = set(map(split_named, set(cells) - {""}))
    return len(splits) > 1 and "" not in splits


def likely_group(cells: dict[str, list[str]], used: set[str]) -> str:
    """A column that is named like a patient's id, and in which ids come back."""
    for words in GROUP_WORDS:
        for name in cells:
            if name not in used and re.fullmatch(f"({words})(u?id|no|nr|num|number|code|name)?", _letters(name)):
                ids = [cell for cell in cells[name] if cell]
                if 3 < len(set(ids)) < len(ids):
                    return name
    return ""


def _likely_label(seen: Glance, group: str) -> str:
    counts = {name: len(set(cells) - {""}) for name, cells in seen.cells.items() if name not in (seen.images, group)}
    rows = len(seen.cells[seen.images])
    possible = [
        name
        for name, count in counts.items()
        if 2 <= count < rows and not NOT_A_LABEL.search(_letters(name)) and not _holds_splits(seen.cells[name])
    ]
    named = [name for name in possible if LABEL_WORD.search(_letters(name))]
    return next(
        iter(named + sorted((n for n in possible if counts[n] <= MAX_CLASSES), key=lambda n: counts[n] > 10)), ""
    )


def _with_header(path: Path, grid: list[list[str]], index: int, hits: set[str]) -> Glance:
    cells = [row[index] if index < len(row) else "" for row in grid]
    first = next(number for number, cell in enumerate(cells) if cell in hits)
    shapes = {_shape(cell) for cell in hits}
    # The rows above the first image that is found may be titles, the header, or images that are missing.
    above = [
        number
        for number, cell in enumerate(cells[: min(first, HEADER_WITHIN_ROWS)])
        if len(grid[number]) > index and _shape(cell) not in shapes and not re.search(r"(\d.*){3}|[/\\]", cell)
    ]
    header, rows = (grid[above[-1]], grid[above[-1] + 1 :]) if above else ([""] * len(grid[first]), grid)
    header = _titled(header)
    columns = {name: [row[n] if n < len(row) else "" for row in rows] for n, name in enumerate(header)}
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    return Glance(path, columns, header[index])


def _names_images(seen: Glance, hits: set[str], finder: Finder) -> bool:
    """Ages and row numbers may match files such as 57.png, and classes match their folders."""
    cells = seen.cells[seen.images]
    distinct = len(set(cells))
    if any("." in cell or "/" in cell for cell in hits):
        return True
    if distinct < len(cells) / 10 or (len(hits) <= MAX_CLASSES and not any(re.search(r"\d", cell) for cell in hits)):
        return len(hits) >= len(finder.images) / 2
    titled = IMAGE_WORD.search(_letters(seen.images))
    return _is_worded(hits) or bool(titled and len(hits) > 10) or len(hits) >= 0.9 * len(finder.images)


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _is_worded(cells: set[str]) -> bool:
    return not all(map(str.isdigit, cells))


def _places(header: list[str], named: dict[Any, Any]) -> dict[str, list[int]]:
    words = list(map(_letters, header))
    places = {
        role: [n for n, cell in enumerate(_titled(header)) if cell == name]
        or [n for n, word in enumerate(words) if word and word == _letters(name)]
        for role, name in named.items()
        if name
    }
    taken = set(chain(*places.values()))
    for role, names in NAMES.items():
        if role not in named:
            fitting = names[:1] if role in words else names
            places[role] = [n for n, word in enumerate(words) if word in fitting and n not in taken]
    return {role: found for role, found in places.items() if found}


def _refuse_twins(path: Path, header: list[str], places: dict[str, list[int]], named: dict[Any, Any]) -> None:
    for role, found in places.items():
        names = [_titled(header)[index] for index in found]
        why = f"{path}: {' and '.join(f'`{name}`' for name in names)} could each be the {role}."
        if len(set(names)) < len(names):
            raise UserError(f"{why} Rename one of them.")
        if len(names) > 1:
            raise NeedsSetting(why, columns=named | {role: names[0]})


def _values(cells: list[str]) -> str:
    counts = Counter(cell for cell in cells if cell)
    return some((cell if len(cell) <= 40 else f"{cell[:39]}…" for cell, _ in counts.most_common()), 4)


def _titled(header: list[str]) -> list[str]:
    """A column without a name goes by its number."""
    return [name or str(number) for number, name in enumerate(header, start=1)]


def _letters(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())
