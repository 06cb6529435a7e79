"""From a listing to a checked manifest."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from meddistill.config.data import Intensity
from meddistill.config.ingest import Ingest
from meddistill.data import checks, groups
from meddistill.data.chosen import choose
from meddistill.data.ledger import Ledger
from meddistill.data.listing import Listing
from meddistill.data.manifest import COLUMNS
from meddistill.data.split import EXCLUDED, split
from meddistill.data.survey import link_copies, open_memo, survey
from meddistill.errors import UserError, bullets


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
    entries = choose(listing.entries, settings)
    with open_memo(cache, intensity, settings.find_copies) as memo:
        wanted = [entry for entry in entries if not entry.skipped]
        rows, unreadable = survey(wanted, intensity, settings.find_copies, memo)
        if rows.empty:
            raise UserError(f"no file can be read:{bullets([f'{path}: {why}' for path, why in unreadable.items()])}")
        links = link_copies(rows.loc[~rows["blank"], "key"].unique(), memo) if settings.find_copies else []

    rows["name"] = [path.removeprefix(listing.root).lstrip("/\\") for path in rows["path"]]
    rows = rows.sort_values(["name", "slice"], kind="stable", ignore_index=True)
    if settings.ignore_split:
        rows["split"] = ""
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
    # Pictures under two labels are placed too, so that no held-out label decides where a group goes.
    placed, drawn = rows[~rows["blank"]], ledger.split_for(settings)
    placements = split(placed, ledger.recall(placed, drawn), settings)
    rows.loc[placed.index, ["split", "note"]] = pd.DataFrame(placements, placed.index, ["split", "note"])
    rows.loc[rows["conflict"] != "", "note"] = "one picture under two labels"
    rows.loc[rows["blank"], "note"] = "blank"
    rows.loc[rows["note"] != "", "split"] = EXCLUDED

    problems = checks.problems(rows[COLUMNS], settings.expectations)
    if unreadable and not settings.skip_unreadable:
        files = "".join(f"\n      {path}: {why}" for path, why in unreadable.items())
        problems.insert(
            0, f"these files can't be read. Mend or remove them, or set ingest.skip_unreadable: true.{files}"
        )
    if not problems:
        ledger.remember(placed, drawn, (placement.side for placement in placements))
    skipped = {entry.path: entry.skipped for entry in entries if entry.skipped}
    return Ingested(rows[[*COLUMNS, "name", "copies", "conflict"]], listing.reading, skipped, unreadable, problems)
