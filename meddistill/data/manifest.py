"""The manifest on disk: a row for each image or slice."""

from pathlib import Path

import pandas as pd

from meddistill.files import replacing
from meddistill.spreadsheet import guard, unguard

COLUMNS = ["path", "label", "group", "domain", "split", "slice", "note", "patient", "given_split"]
COLUMNS += ["kind", "width", "height", "brightness", "coloured", "key"]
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
