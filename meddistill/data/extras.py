"""The label table's other columns, such as age and sex, as further columns of the manifest."""

import pandas as pd

from meddistill.data.listing import Listing
from meddistill.spreadsheet import guard

TAKEN_PREFIX = "table_"


def with_table_columns(manifest: pd.DataFrame, listing: Listing) -> pd.DataFrame:
    """A column whose name is taken gets TAKEN_PREFIX in front."""
    headings: dict[tuple[str, ...], list[str]] = {}
    cells = {}
    for entry in listing.entries:
        if entry.columns:
            names, values = zip(*entry.columns, strict=True)
            if names not in headings:
                headings[names] = _free_names(names, set(manifest.columns))
            cells[entry.path] = dict(zip(headings[names], values, strict=True))
    columns = list(dict.fromkeys(name for names in headings.values() for name in names))
    extras = pd.DataFrame([cells.get(path, {}) for path in manifest["path"]], manifest.index, columns, dtype=str)
    return pd.concat([manifest, extras.fillna("")], axis=1)


def _free_names(names: tuple[str, ...], taken: set[str]) -> list[str]:
    free: list[str] = []
    for name in map(guard, names):
        while name in taken:
            name = TAKEN_PREFIX + name
        taken.add(name)
        free.append(name)
    return free
