"""The manifest on disk: a row for each image or slice."""

import json
from pathlib import Path

import pandas as pd

from meddistill.config.data import Intensity, ReadingRules
from meddistill.data.readers import nifti
from meddistill.data.readers.header import AUXILIARY
from meddistill.data.readers.slices import Bounds
from meddistill.files import replacing
from meddistill.spreadsheet import guard, unguard

COLUMNS = ["path", "label", "group", "domain", "split", "slice", "note", "patient", "given_split"]
COLUMNS += ["kind", "width", "height", "brightness", "coloured", "key", "series", "series_bounds"]
NUMBERS = {"slice": int, "width": int, "height": int, "brightness": float, "coloured": int}


def write_rows(rows: pd.DataFrame, path: Path) -> None:
    with replacing(path) as scratch:
        rows.assign(**{name: rows[name].map(guard) for name in rows.columns if name not in NUMBERS}).to_csv(
            scratch, index=False
        )


def read_rows(path: Path) -> pd.DataFrame:
    """All but NUMBERS stay text, `NA` and `007` included."""
    rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    return rows.assign(**{name: rows[name].map(NUMBERS.get(name, unguard)) for name in rows.columns})


def bounds_cell(bounds: Bounds | None, intensity: Intensity) -> str:
    """A series' values at the percentiles that scale it, such as `{"0.5": 2.0, "99.5": 870.0}`."""
    return json.dumps(dict(zip(map(float, intensity.percentiles), bounds, strict=True))) if bounds else ""


def bounds_in(cell: str, intensity: Intensity) -> Bounds | None:
    """None if the cell is empty, or holds other percentiles than these."""
    values = {float(percentile): value for percentile, value in json.loads(cell or "{}").items()}
    low, high = intensity.percentiles
    return (values[low], values[high]) if low in values and high in values else None


def reading_rules(manifest: pd.DataFrame, intensity: Intensity) -> ReadingRules:
    """`intensity` with what ingest learned from the files, so that a bundle reads new files as it read these."""
    kinds = set(manifest["kind"])
    learned = {
        "nifti_is_ct": nifti.CT in kinds if kinds & {nifti.CT, nifti.NAME} else None,
        "keep_auxiliary": any(kind.endswith(AUXILIARY) for kind in kinds),
    }
    return ReadingRules.of(intensity).model_copy(update=learned)
