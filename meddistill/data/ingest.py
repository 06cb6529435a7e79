"""From a listing to a checked manifest."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from meddistill.config.data import Ingest, Intensity
from meddistill.data import checks, groups
from meddistill.data.listing import Entry, Listing
from meddistill.data.manifest import COLUMNS
from meddistill.data.split import EXCLUDED, split
from meddistill.data.survey import link_copies, open_memo, survey
from meddistill.errors import UserError, bullets
from meddistill.files import digest, read_json, write_json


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

    def raise_problems(self, page: Path) -> None:
        if self.problems:
            raise UserError(f"this data can't be used yet (details in {page}):{bullets(self.problems)}")


def ingest(listing: Listing, settings: Ingest, intensity: Intensity, ledgers: Path, cache: Path) -> Ingested:
    """Read, group, split and check. Where the data passes, its split is remembered in `ledgers`."""
    entries = _select(listing.entries, settings)
    with open_memo(cache, intensity, settings.find_copies) as memo:
        wanted = [entry for entry in entries if not entry.skipped]
        rows, unreadable = survey(wanted, intensity, settings.find_copies, memo)
        if rows.empty:
            raise UserError(f"no file can be read:{bullets([f'{path}: {why}' for path, why in unreadable.items()])}")
        links = link_copies(rows.loc[~rows["blank"], "key"].unique(), memo) if settings.find_copies else []

    rows["name"] = [path.removeprefix(listing.root).lstrip("/\\") for path in rows["path"]]
    rows = rows.sort_values(["name", "slice"], kind="stable", ignore_index=True)
    ids = groups.patient_ids(rows, settings.group_pattern)
    rows = rows.assign(
        ids=pd.Series(ids, dtype=object),
        patient=[own[0] if own else "" for own in ids],
        group=groups.join(rows, ids, links),
        copies=rows["key"].map(groups.components(rows["key"], [link[:2] for link in links])),
        conflict=groups.conflicts(rows, links),
        given_split=rows["split"],
        note="",
    )
    rows.loc[rows["conflict"] != "", "note"] = "one picture under two labels"
    rows.loc[rows["blank"], "note"] = "blank"

    ledger_file = ledgers / f"{digest(settings.seed, settings.val_share, settings.test_share)}.json"
    ledger = read_json(ledger_file) if ledger_file.exists() else {}
    usable = rows["note"] == ""
    rows.loc[usable, "split"], rows.loc[usable, "note"] = split(rows[usable], ledger, settings)
    rows.loc[~usable, "split"] = EXCLUDED

    problems = checks.problems(rows[COLUMNS], settings.expectations)
    if unreadable and not settings.skip_unreadable:
        files = "".join(f"\n      {path}: {why}" for path, why in unreadable.items())
        problems.insert(
            0, f"these files can't be read. Mend or remove them, or set ingest.skip_unreadable: true.{files}"
        )
    if not problems:
        write_json(ledger_file, ledger)
    skipped = {entry.path: entry.skipped for entry in entries if entry.skipped}
    return Ingested(rows[[*COLUMNS, "name", "copies", "conflict"]], listing.reading, skipped, unreadable, problems)


def _select(entries: list[Entry], settings: Ingest) -> list[Entry]:
    """Apply `label_map` and `domains`."""
    for key, wanted, found in (
        ("label_map", settings.label_map, {entry.label for entry in entries}),
        ("domains", settings.domains, {entry.domain for entry in entries}),
    ):
        if unknown := sorted(set(wanted) - found):
            names = ", ".join(sorted(found - {""})[:50]) or "none"
            raise UserError(f"ingest.{key} names `{unknown[0]}`, which is not in the data. It has: {names}.")

    def selected(entry: Entry) -> Entry:
        label = settings.label_map.get(entry.label, entry.label)
        if label is None:
            return replace(entry, skipped="its class is dropped by ingest.label_map")
        if settings.domains and entry.domain not in settings.domains and not entry.skipped:
            return replace(entry, skipped="its domain is not in ingest.domains")
        return entry if label == entry.label else replace(entry, label=label)

    return [selected(entry) for entry in entries]
