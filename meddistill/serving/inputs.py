"""Which files `predict` reads, in which order, and on which scale."""

import logging
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from meddistill.config.data import ReadingRules
from meddistill.data.folders import walk, why_skipped
from meddistill.data.readers.header import Header
from meddistill.data.readers.series import find_series, header_of, series_bounds
from meddistill.data.readers.slices import Bounds
from meddistill.files import as_text

log = logging.getLogger(__name__)


class InputFile(NamedTuple):
    path: Path
    place: int | None = None
    """Its number in its DICOM series, if it was given with other files of that series."""
    bounds: Bounds | None = None


def input_files(paths: Sequence[Path], rules: ReadingRules) -> Iterator[InputFile]:
    """A file that is named is always tried, and keeps its turn. In a folder, what training would skip is skipped."""
    headers: dict[str, Header] = {}
    listed = [list(_listed(path, rules, headers)) for path in paths]
    all_series = find_series(headers) if rules.version > 1 else []
    places = {file: (number, place) for number, own in enumerate(all_series) for place, file in enumerate(own)}

    @cache
    def bounds(number: int) -> Bounds | None:
        return series_bounds([Path(file) for file in all_series[number]], rules)

    for files in listed:
        # A series takes the turn of its first file.
        volumes: dict[int | str, list[str]] = {}
        for file in files:
            volumes.setdefault(places[file][0] if file in places else file, []).append(file)
        for volume, own in volumes.items():
            if isinstance(volume, str):
                yield InputFile(Path(volume))
            else:
                for file in sorted(own, key=places.__getitem__):
                    yield InputFile(Path(file), places[file][1], bounds(volume))


def _listed(path: Path, rules: ReadingRules, headers: dict[str, Header]) -> Iterator[str]:
    """The files that `path` stands for. Their headers are added to `headers`."""
    is_folder = path.is_dir()
    for file in (file for file in walk(path) if not why_skipped(file, path)) if is_folder else [path]:
        header = header_of(file)
        if header and (reason := header.why_skipped(rules.keep_auxiliary or rules.version == 1)):
            if is_folder:
                log.warning("Skipped %s: %s.", as_text(str(file)), reason)
                continue
        elif header:
            headers[str(file)] = header
        yield str(file)
