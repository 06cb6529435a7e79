"""The audit: what the data holds, what was left out, and what could fool a model."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from meddistill.config.data import Intensity
from meddistill.data.balance import differences
from meddistill.data.exhibits import conflicts, copied, families, is_leak, leaks, titles
from meddistill.data.ingest import Ingested
from meddistill.data.listing import SPLITS
from meddistill.data.shortcuts import shortcuts
from meddistill.data.split import EXCLUDED
from meddistill.files import write_text
from meddistill.pages import render

IMBALANCED_FROM = 3
BRIGHTNESS_GAP = 1.3
MAGIC = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".webp": "WEBP", ".tif": "TIFF"}


def write_audit(data: Ingested, intensity: Intensity, page: Path, of_source: Sequence[str] = ()) -> str:
    """Write the page, and return its summary as text. `of_source` are the listing's findings."""
    rows = data.manifest
    counts = ", ".join(f"{(rows['split'] == side).sum():,} {side}" for side in (*SPLITS, EXCLUDED))
    summary = f"{len(rows):,} images in {rows['group'].nunique():,} groups, from {data.reading}. Split: {counts}."
    findings = [*of_source, *data.findings, *_findings(data)]
    left_out = rows[(rows["split"] == EXCLUDED) & (rows["conflict"] == "") & ~is_leak(rows)]
    html = render(
        Path(__file__).with_suffix(".html"),
        summary=summary,
        problems=data.problems,
        findings=findings,
        tables={title: _by_split(rows, column) for title, column in _TABLES.items() if rows[column].any()},
        own_split=rows["given_split"].any(),
        leaks=leaks(rows, intensity),
        conflicts=conflicts(rows, intensity),
        copies=families(rows, intensity),
        lists={
            "Unreadable files": data.unreadable,
            "Other excluded images": dict(zip(titles(left_out), left_out["note"], strict=True)),
            "Skipped files": data.skipped,
        },
    )
    write_text(page, html.encode(errors="backslashreplace").decode())  # File names may be in any encoding.
    return "\n".join([summary, *(f"  - {finding}" for finding in findings)])


_TABLES = {"Class": "label", "Domain": "domain", "Format": "kind"}


def _findings(data: Ingested) -> list[str]:
    rows, found = data.manifest, []
    labelled = rows[(rows["label"] != "") & (rows["split"] != EXCLUDED)]
    twins = copied(rows)
    if len(twins):
        found.append(f"{len(twins):,} images form {twins['copies'].nunique():,} families of copies, each on one side.")
        for label in sorted(set(rows["label"]) - {""}):
            same = rows[rows["label"] == label]
            if same["copies"].nunique() <= len(same) / 2:
                found.append(
                    f"The {len(same):,} images of {label} are {same['key'].nunique():,} distinct images, "
                    f"in {same['copies'].nunique():,} families of copies."
                )
    labelled_copies = twins[(twins["label"] != "") & (twins["conflict"] == "")]
    if mixed := (labelled_copies.groupby("copies")["label"].nunique() > 1).sum():
        found.append(f"Families of overlapping or cropped images that hold two labels, and were kept: {mixed:,}.")
    joined = sorted({" and ".join(sorted(ids)[:4]) for ids in _patients(twins) if len(ids) > 1})
    if joined:
        found.append(
            f"Sets of patients or groups that share images, and count as one: {len(joined)} ({'; '.join(joined[:5])})."
        )
    if unknown := (rows["patient"] == "").sum():
        found.append(f"{unknown:,} images have no known patient, so one patient's images may lie on both sides.")
    for note, count in rows.loc[rows["note"] != "", "note"].value_counts().items():
        found.append(f"{count:,} excluded: {note}.")
    for reason, count in pd.Series(data.skipped.values()).value_counts().items():
        found.append(f"{count:,} files skipped: {reason}.")
    if data.unreadable:
        found.append(f"{len(data.unreadable):,} files can't be read.")
    suffixes = rows["path"].map(lambda path: MAGIC.get(Path(path).suffix.lower(), ""))
    if misnamed := sum(not kind.startswith(suffix) for kind, suffix in zip(rows["kind"], suffixes, strict=True)):
        found.append(f"{misnamed:,} files are in another format than their name says, and were read as what they are.")
    if transparent := rows["kind"].str.endswith("A").sum():
        found.append(f"{transparent:,} images have an alpha channel (RGBA); what is transparent is read as black.")
    return found + _imbalances(labelled) + differences(rows) + shortcuts(rows)


def _imbalances(labelled: pd.DataFrame) -> list[str]:
    found = []
    parts = {side: labelled[labelled["split"] == side] for side in SPLITS}
    parts |= {f"the domain {name!s}": part for name, part in labelled.groupby("domain") if name}
    for name, part in parts.items():
        sizes = part["label"].value_counts()
        if missing := sorted(set(labelled["label"]) - set(sizes.index)):
            found.append(f"No image of {', '.join(missing[:10])} is in {name}.")
        elif len(sizes) and sizes.max() >= IMBALANCED_FROM * sizes.min():
            found.append(
                f"In {name}, {sizes.idxmax()} has {sizes.max():,} images and {sizes.idxmin()} {sizes.min():,}."
            )
    light = labelled[labelled["domain"] != ""].groupby("domain")["brightness"].mean()
    if len(light) and light.max() > BRIGHTNESS_GAP * light.min():
        found.append(
            f"{light.idxmin()} is much darker than {light.idxmax()} ({light.min():.0f} against {light.max():.0f})."
        )
    return found


def _patients(rows: pd.DataFrame) -> list[set[str]]:
    return [set(ids) for ids in rows[rows["patient"] != ""].groupby("copies")["patient"].unique()]


def _by_split(rows: pd.DataFrame, column: str) -> dict[str, list[tuple[int, int]]]:
    """Value to (images, groups) on each side."""
    return {
        str(value) or "(none)": [
            (len(side), side.nunique())
            for name in (*SPLITS, EXCLUDED)
            for side in [part["group"][part["split"] == name]]
        ]
        for value, part in rows.groupby(column)
    }
