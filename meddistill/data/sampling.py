"""Dealing new groups to the sides, so that each side is a fair sample of the data."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from meddistill.config.ingest import Ingest
from meddistill.data.listing import SPLITS
from meddistill.files import digest


@dataclass
class Group:
    name: str
    """Does not depend on the group's size or its place in a table."""
    strata: Counter[tuple[str, str]]
    """Labelled images by class and domain."""
    options: tuple[str, ...] = SPLITS
    side: str = ""
    classes: set[str] = field(init=False)

    def __post_init__(self) -> None:
        self.classes = {label for label, _ in self.strata}


def deal(groups: list[Group], settings: Ingest) -> None:
    """Give a side to each group that has none, by systematic sampling from a random start.

    Every group has the same chance of each side. As groups are dealt in the order of class, domain and size, each
    side also gets its share of every class, domain and size, to within a group or two.
    """
    new = sorted((group for group in groups if not group.side), key=lambda group: group.name)
    random = np.random.default_rng(int(digest(settings.seed, *(group.name for group in new)), 16))
    new = [new[index] for index in random.permutation(len(new))]
    frequency = Counter(label for group in new for label in group.classes)

    def order(group: Group) -> tuple[str, str, int]:
        """A group of several classes counts under its rarest."""
        label, domain = min(group.strata, key=lambda own: (frequency[own[0]], -group.strata[own], own))
        return label, domain, group.strata.total()

    shares = {"train": 1 - settings.val_share - settings.test_share}
    shares |= {"val": settings.val_share, "test": settings.test_share}
    for options in sorted({group.options for group in new}):
        left = sorted((group for group in new if group.options == options), key=order)
        for number, side in enumerate(options):
            share = shares[side] / sum(shares[other] for other in options[number:])
            taken = np.diff(np.floor(random.random() + share * np.arange(len(left) + 1)))
            for group, take in zip(left, taken, strict=True):
                group.side = side if take else ""
            left = [group for group in left if not group.side]
    _fill_gaps(groups, new)


def _fill_gaps(groups: list[Group], new: list[Group]) -> None:
    """In a small set, the shares alone can leave a side without some class. `new` is in random order."""
    counts = Counter((label, group.side) for group in groups for label in group.classes)
    for label in sorted({label for group in new for label in group.classes}):
        for side in SPLITS:
            if counts[label, side]:
                continue
            spare = (group for group in new if label in group.classes and side in group.options)
            moved = next((group for group in spare if all(counts[own, group.side] > 1 for own in group.classes)), None)
            if moved:
                counts.subtract((own, moved.side) for own in moved.classes)
                counts.update((own, side) for own in moved.classes)
                moved.side = side
