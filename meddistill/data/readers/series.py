"""A DICOM series of single-slice files as one volume."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from meddistill.config.data import ReadingRules
from meddistill.data.readers import dicom, greyscale, nifti
from meddistill.data.readers.header import Header, read_header
from meddistill.data.readers.reasons import plain_reasons
from meddistill.data.readers.slices import Bounds, Unreadable, sample_of
from meddistill.threads import in_threads


def header_of(path: Path) -> Header | None:
    """None for a file that is not DICOM."""
    with suppress(OSError):
        if path.is_file() and not nifti.claims(path) and dicom.claims(path):
            return read_header(path)
    return None


def find_series(headers: Mapping[str, Header]) -> list[list[str]]:
    """The paths of each series of several files, in spatial order."""
    members = defaultdict(list)
    for path, header in headers.items():
        if header.series:
            members[header.series].append(path)
    return [sorted(own, key=lambda path: (headers[path].place, path)) for own in members.values() if len(own) > 1]


def series_bounds(paths: Sequence[Path], rules: ReadingRules) -> Bounds | None:
    """The bounds that these slices would have as frames of one file. None if their scale is fixed, as CT's is."""

    def sample(number: int) -> np.ndarray | None:
        try:
            with plain_reasons(dicom.NAME):
                file = dicom.load(paths[number])
                is_grey = file.PhotometricInterpretation in ("MONOCHROME1", "MONOCHROME2")
                if not is_grey or greyscale.scaling(file, rules) != "percentiles":
                    return None
                values = greyscale.brightness(dicom.frames(file), file)
        except Unreadable:  # The file is reported when its turn comes.
            return np.empty(0, np.float32)
        return sample_of(values, number, len(paths))

    if (first := sample(0)) is None:
        return None
    rest = [one for one in in_threads(sample, range(1, len(paths))) if one is not None]
    values = np.concatenate([first, *rest])
    return greyscale.bounds(values, rules) if np.isfinite(values).any() else None
