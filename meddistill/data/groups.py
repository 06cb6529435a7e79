"""Groups: the images that must stay on one side of the split."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from meddistill.errors import UserError


def components(items: Iterable[str], pairs: Iterable[Sequence[str]]) -> dict[str, str]:
    """Each item's connected component, named after its least member."""
    sets = DisjointSet(items)
    for first, second in pairs:
        sets.add(first)
        sets.add(second)
        sets.merge(first, second)
    return {item: least for members in sets.subsets() for least in [min(members)] for item in members}


def given_ids(rows: pd.DataFrame, pattern: str | None) -> list[list[str]]:
    """For each row, the ids from its table or folder, and from `pattern` on its `name`."""
    matches = [re.search(pattern, name) if pattern else None for name in rows["name"]]
    if pattern and not any(matches):
        raise UserError(f"ingest.group_pattern `{pattern}` matches no path, such as `{rows['name'].iloc[0]}`.")
    matched = [(match[1 if match.re.groups else 0] or "") if match else "" for match in matches]
    return [list(filter(None, ids)) for ids in zip(rows["group"], matched, strict=True)]


def join(
    rows: pd.DataFrame, ids: list[list[str]], dicom_ids: list[str], links: Iterable[tuple[str, str, bool]]
) -> list[str]:
    """Each row's group, joined by patient id, by volume and by copies. Named after a patient where one is known."""
    # The prefixes make a patient's id the least member. Ids that differ in letter case are one patient.
    files = [f"1 {digest}" for digest in rows["digest"]]
    pairs = [(f"2 {first}", f"2 {second}") for first, second, _ in links]
    for file, key, blank, own, dicom_id in zip(files, rows["key"], rows["blank"], ids, dicom_ids, strict=True):
        # A table's patient 7 need not be DICOM's patient 7, so DICOM's id counts as a given one only in its absence.
        names = own or [dicom_id] * bool(dicom_id)
        pairs += [(file, node) for name in names for node in (f"0 {name}", f"3 {name.casefold()}")]
        if dicom_id:
            pairs.append((file, f"4 {dicom_id}"))
        if not blank:
            pairs.append((file, f"2 {key}"))
    least = components(files, pairs)
    return [least[file][2:] if least[file][0] == "0" else f"image-{least[file][2:14]}" for file in files]


def conflicts(rows: pd.DataFrame, links: Iterable[tuple[str, str, bool]]) -> pd.Series:
    """For each row, the picture's name where that picture has two labels, else empty."""
    picture = rows["key"].map(components(rows["key"], [(a, b) for a, b, same in links if same]))
    labels = rows["label"].where((rows["label"] != "") & ~rows["blank"])
    return picture.where(labels.groupby(picture).transform("nunique") > 1, "")
