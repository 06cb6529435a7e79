"""From a listing to a checked manifest."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from meddistill.config.data import Intensity
from meddistill.config.ingest import Ingest
from meddistill.data import checks, groups
from meddistill.data.chosen import choose
from meddistill.data.identity import identify
from meddistill.data.ledger import Ledger
from meddistill.data.listing import Entry, Listing
from meddistill.data.manifest import COLUMNS
from meddistill.data.split import EXCLUDED, split
from meddistill.data.survey import link_copies, open_memo, survey
from meddistill.errors import UserError, bullets
from meddistill.files import as_text


@dataclass(frozen=True)
class Ingested:
    manifest: pd.DataFrame
    """COLUMNS, and for the audit: `name`, `copies` (the family of copies) and `conflict` (the picture)."""
    reading: str
    skipped: dict[str, str]
    """Path to reason, like `unreadable`."""
    unreadable: dict[str, str]
    problems: list[str]
    """Why the data can't be trained on. Empty if it can."""
    findings: list[str] = field(default_factory=list)
    """What reading the files showed, in sentences for the audit."""

    def raise_problems(self, page: Path) -> None:
        if self.problems:
            raise UserError(f"this data can't be used yet (details in {page}):{bullets(self.problems)}")


def ingest(listing: Listing, settings: Ingest, intensity: Intensity, ledger: Ledger, cache: Path) -> Ingested:
    """Read, group, split and check. Where the data passes, its split is remembered in `ledger`."""
    entries = choose([_with_names_as_text(entry) for entry in listing.entries], settings)
    with open_memo(cache, intensity, settings.find_copies) as memo:
        wanted = [entry for entry in entries if not entry.skipped]
        found = survey(wanted, intensity, settings.find_copies, memo)
        rows, unreadable = found.rows, found.unreadable
        if rows.empty:
            reasons = [f"{path}: {why}" for path, why in (unreadable | found.skipped).items()]
            raise UserError(f"no file can be read:{bullets(reasons)}")
        links = link_copies(rows.loc[~rows["blank"], "key"].unique(), memo) if settings.find_copies else []

    rows["name"] = [path.removeprefix(as_text(listing.root)).lstrip("/\\") for path in rows["path"]]
    rows = _in_order(rows)
    if settings.ignore_split:
        rows["split"] = ""
    given = groups.given_ids(rows, settings.group_pattern)
    identities, findings = identify(rows, found.headers, table_groups=not listing.reading.startswith("folders"))
    rows = rows.assign(
        ids=_ids(given, [identity.lasting for identity in identities]),
        format_1_ids=_ids(given, rows["patient"]),
        patient=[own[0] if own else identity.patient for own, identity in zip(given, identities, strict=True)],
        group=groups.join(rows, given, [identity.link for identity in identities], links),
        copies=rows["key"].map(groups.components(rows["key"], [link[:2] for link in links])),
        conflict=groups.conflicts(rows, links),
        given_split=rows["split"],
        note="",
    )
    # Pictures under two labels are placed too, so that no held-out label decides where a group goes.
    placed, drawn = rows[~rows["blank"]], ledger.split_for(settings)
    # The ledger knows an image by its place in its file, which stays the same as a series grows.
    placed = placed.assign(slice=placed["frame"])
    ledger.match_format_1(placed.assign(ids=placed["format_1_ids"]))
    placements = split(placed, ledger.recall(placed, drawn), settings)
    rows.loc[placed.index, ["split", "note"]] = pd.DataFrame(placements, placed.index, ["split", "note"])
    rows.loc[rows["conflict"] != "", "note"] = "one picture under two labels"
    rows.loc[rows["blank"], "note"] = "blank"
    rows.loc[rows["note"] != "", "split"] = EXCLUDED

    problems = checks.problems(rows[COLUMNS], settings.expectations, drawn.from_format_1)
    if unreadable and not settings.skip_unreadable:
        files = "".join(f"\n      {path}: {why}" for path, why in unreadable.items())
        problems.insert(
            0, f"these files can't be read. Mend or remove them, or set ingest.skip_unreadable: true.{files}"
        )
    if not problems:
        ledger.remember(placed, drawn, (placement.side for placement in placements))
    skipped = {entry.path: entry.skipped for entry in entries if entry.skipped} | found.skipped
    manifest = rows[[*COLUMNS, "name", "copies", "conflict"]]
    return Ingested(manifest, as_text(listing.reading), skipped, unreadable, problems, found.findings + findings)


def _with_names_as_text(entry: Entry) -> Entry:
    if entry.path.isascii():
        return entry
    names = entry.path, entry.label, entry.group, entry.domain
    path, label, group, domain = map(as_text, names)
    return replace(entry, path=path, label=label, group=group, domain=domain)


def _in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """By name, with the files of a series together and in spatial order."""
    rows = rows.sort_values("name", kind="stable")
    volume = rows.groupby("series")["name"].transform("first").where(rows["series"] != "", rows["name"])
    return rows.assign(volume=volume).sort_values(["volume", "slice"], kind="stable", ignore_index=True)


def _ids(given: list[list[str]], from_dicom: Iterable[str]) -> pd.Series:
    return pd.Series([[*own, one] if one else own for own, one in zip(given, from_dicom, strict=True)], dtype=object)
