"""Leaks, conflicts and copies for the audit: every file by name, and the first few as pictures."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from meddistill.config.data import Intensity
from meddistill.data.store import read_row
from meddistill.pages import inline

PICTURED = 12
PICTURES_EACH = 8
# What may tie a leaking image to another, the closest first.
TIES = {"key": "the same picture", "copies": "a copy", "patient": "the same patient", "group": "the same group"}

Row = dict[Any, Any]


@dataclass(frozen=True)
class Exhibit:
    files: list[Row]
    """Manifest rows, each with a `title`."""
    tie: str = ""
    pictures: tuple[str, ...] = ()
    """Data URIs of the first files."""


def is_leak(rows: pd.DataFrame) -> pd.Series:
    return rows["note"].str.contains("with a copy or its patient in", regex=False)


def copied(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with a copy in another file."""
    rows = rows[rows["note"] != "blank"]
    return rows[rows.groupby("copies")["path"].transform("nunique") > 1]


def titles(rows: pd.DataFrame) -> list[str]:
    volume = rows["kind"].str.startswith("NIfTI") | (rows["slice"] > 0)
    return list(rows["name"].where(~volume, rows["name"] + " #" + rows["slice"].astype(str)))


def leaks(rows: pd.DataFrame, intensity: Intensity) -> list[Exhibit]:
    """Each image that was excluded as a leak, with its closest relative on the other side."""
    leaking = is_leak(rows)
    others = rows[~leaking & rows["group"].isin(rows.loc[leaking, "group"]) & (rows["note"] != "blank")]
    kept: dict[tuple[str, str, str], Row] = {}
    for row in _records(others.sort_values("note", kind="stable")):
        for column in TIES:
            kept.setdefault((row["group"], column, row[column]), row)
    found = []
    for row in _records(rows[leaking]):
        column = next((own for own in TIES if row[own] and (row["group"], own, row[own]) in kept), "")
        if column:
            found.append(Exhibit([row, kept[row["group"], column, row[column]]], TIES[column]))
        else:
            found.append(Exhibit([row], "an image that has left the data"))
    # One pair of each group comes first, so that the pictures differ.
    order = rows[leaking].groupby("group").cumcount().tolist()
    return _pictured([own for _, own in sorted(zip(order, found, strict=True), key=lambda pair: pair[0])], intensity)


def conflicts(rows: pd.DataFrame, intensity: Intensity) -> list[Exhibit]:
    return _pictured(_by(rows[rows["conflict"] != ""], "conflict"), intensity)


def families(rows: pd.DataFrame, intensity: Intensity) -> list[Exhibit]:
    return _pictured(_by(copied(rows), "copies"), intensity)


def _by(rows: pd.DataFrame, column: str) -> list[Exhibit]:
    """Those that cross the most labels, patients and given sides come first, and so do files that differ in them."""
    traits = ["label", "patient", "given_split"]
    members = defaultdict(list)
    for row in _records(rows.assign(rank=rows.groupby([column, *traits]).cumcount()).sort_values(["rank", "name"])):
        members[row[column]].append(row)
    ordered = sorted(members.values(), key=lambda own: -sum(len({row[trait] for row in own}) for trait in traits))
    return list(map(Exhibit, ordered))


def _records(rows: pd.DataFrame) -> list[Row]:
    return rows.assign(title=titles(rows)).to_dict("records")


def _pictured(exhibits: list[Exhibit], intensity: Intensity) -> list[Exhibit]:
    first = [
        replace(own, pictures=tuple(inline(read_row(row, intensity), 128) for row in own.files[:PICTURES_EACH]))
        for own in exhibits[:PICTURED]
    ]
    return first + exhibits[PICTURED:]
