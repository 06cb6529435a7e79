"""A split by group, in which nothing that training has used ever changes sides."""

from collections import Counter, defaultdict
from typing import NamedTuple

import pandas as pd

from meddistill.config.ingest import Ingest
from meddistill.data.ledger import Memory
from meddistill.data.listing import SPLITS
from meddistill.data.sampling import Group, deal

EXCLUDED = "excluded"


class Placement(NamedTuple):
    side: str
    note: str = ""
    """Why the row is excluded, if it is. It then keeps its side for the day that the reason goes."""


class _Row(NamedTuple):
    key: str
    label: str
    domain: str
    allowed: tuple[str, ...]
    """By the user's own split."""
    memory: Memory

    @property
    def used(self) -> str:
        """A user may move an image that training has used."""
        return self.memory.used if self.memory.used in self.allowed else ""


def split(rows: pd.DataFrame, memories: list[Memory], settings: Ingest) -> list[Placement]:
    """`rows` has key, label, domain, group and the user's own `split`."""
    given = set(rows.loc[rows["label"] != "", "split"])
    placements = _split(rows, memories, settings, given)
    measured = {label for label, own in zip(rows["label"], placements, strict=True) if own == Placement("val")}
    if "val" in given and set(rows["label"]) - measured - {""}:
        # The user's validation side lacks a class, or lost one to leaks, so their training images fill it up.
        return _split(rows, memories, settings, given - {"val"})
    return placements


def _split(rows: pd.DataFrame, memories: list[Memory], settings: Ingest, given: set[str]) -> list[Placement]:
    # A side that the user's own split lacks is carved out of their training images.
    carved = ("train", *(side for side in SPLITS[1:] if side not in given))
    allowed = {"": SPLITS, "train": carved, "val": ("val",), "test": ("test",)}
    records = list(map(_Row, rows["key"], rows["label"], rows["domain"], rows["split"].map(allowed), memories))
    members = defaultdict(list)
    for name, row in zip(rows["group"], records, strict=True):
        members[name].append(row)
    groups = {name: _group(own) for name, own in members.items()}
    deal(list(groups.values()), settings)
    return [_place(row, groups[name].side) for name, row in zip(rows["group"], records, strict=True)]


def _group(rows: list[_Row]) -> Group:
    """Its side is left empty if nothing decides it yet."""
    strata = Counter((row.label, row.domain) for row in rows if row.label)
    options = min((row.allowed for row in rows), key=len)
    used = {row.used for row in rows}
    used.update(*(row.memory.patient_used.intersection(row.allowed) for row in rows))
    held_out = {row.allowed[0] for row in rows} - {"train"}
    earlier = [row.memory.side for row in rows if row.memory.side in options]
    earlier = earlier or [row.memory.hint for row in rows if row.memory.hint in options]
    choices = [
        *(side for side in SPLITS if side in used),  # What was trained on or chosen on can't be unseen.
        *sorted(held_out, key=SPLITS.index, reverse=True),
        *(side for side, _ in Counter(earlier).most_common(1)),
        "" if strata else "train",
    ]
    return Group(min(row.key for row in rows), strata, options, choices[0])


def _place(row: _Row, side: str) -> Placement:
    own = row.used or (side if side in row.allowed else row.allowed[0])
    if own != side:
        return Placement(own, f"a {own} image with a copy or its patient in {side}")
    return Placement(side, "" if row.label or side == "train" else f"unlabelled, and belongs with {side}")
