"""A split by group, stratified by class and domain, in which nothing placed ever changes sides."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pandas as pd

from meddistill.config.data import Ingest
from meddistill.data.listing import SPLITS
from meddistill.files import digest

EXCLUDED = "excluded"


@dataclass
class _Group:
    strata: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Labelled images by class and domain."""
    held: set[str] = field(default_factory=set)
    """The sides that its images or patients are already on."""
    options: tuple[str, ...] = SPLITS
    side: str = ""
    lot: str = "~"

    def has(self, label: str) -> bool:
        return any(own == label for own, _ in self.strata)


def split(rows: pd.DataFrame, ledger: dict[str, str], settings: Ingest) -> tuple[list[str], list[str]]:
    """Each row's side, and the reason where it is excluded.

    `rows` has key, name, label, domain, group, ids, and the user's own `split`. The `ledger` maps hashes of
    pixels, paths and patient ids to their sides, and is updated in place.
    """
    given = set(rows.loc[rows["label"] != "", "split"]) - {""}
    # A side that the user's own split lacks is carved out of their training images.
    carved = ("train", *(side for side in SPLITS[1:] if side not in given))
    groups: dict[str, _Group] = defaultdict(_Group)
    earlier = []
    for row in rows.to_dict("records"):
        group = groups[row["group"]]
        known = ledger.get(row["key"]) or ledger.get(digest("path", row["name"]), "")
        if row["split"] == "train":
            group.options = carved
            known = known if known in carved else ""
        else:
            known = row["split"] or known
        earlier.append(known)
        group.held.add(known)
        if not row["split"]:
            group.held.update(ledger.get(digest("patient", name.casefold()), "") for name in row["ids"])
        group.lot = min(group.lot, digest(settings.seed, row["key"]))
        if row["label"]:
            group.strata[row["label"], row["domain"]] += 1

    for group in groups.values():
        # What was trained on or chosen on can't be unseen, so the earliest side wins.
        group.side = next((side for side in SPLITS if side in group.held), "")
        unlabelled = not group.side and not group.strata
        if unlabelled or (group.side and group.side not in group.options):
            group.side = "train"
    _place(sorted(groups.values(), key=lambda group: group.lot), settings)

    sides, notes = [], []
    for row, known in zip(rows.to_dict("records"), earlier, strict=True):
        side, note = groups[row["group"]].side, ""
        if known not in ("", side):
            note = f"a {known} image with a copy or its patient in {side}"
        elif not row["label"] and side != "train":
            note = f"unlabelled, and belongs with {side}"
        # The user's own sides can differ between twins, and come back with each run anyway.
        ledger[row["key"]] = ledger[digest("path", row["name"])] = side if row["split"] else known or side
        ledger.update({digest("patient", name.casefold()): side for name in row["ids"]})
        sides.append(EXCLUDED if note else side)
        notes.append(note)
    return sides, notes


def _place(groups: list[_Group], settings: Ingest) -> None:
    """Give each new group the side that is furthest below its share of the group's main stratum."""
    shares = {"val": settings.val_share, "test": settings.test_share}
    shares["train"] = 1 - sum(shares.values())
    filled: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    new = [group for group in groups if not group.side]
    for group in groups:
        filled[group.side].update(group.strata)
    for group in new:
        stratum, size = max(group.strata.items(), key=lambda item: (item[1], item[0]))
        fullness = {side: (filled[side][stratum] + size / 2) / shares[side] for side in group.options}
        group.side = min(fullness, key=fullness.__getitem__)
        filled[group.side].update(group.strata)

    # In a small set, the shares alone can leave a side without some class.
    for label in sorted({label for group in new for label, _ in group.strata}):
        for side in SPLITS:
            counts = Counter(group.side for group in groups if group.has(label))
            spare = [g for g in new if g.has(label) and side in g.options and counts[g.side] > 1]
            if spare and not counts[side]:
                min(spare, key=lambda group: (len(group.strata), group.strata.total())).side = side
