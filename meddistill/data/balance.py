"""Whether the sides of a split are alike in make-up, as fair samples of one set would be."""

import pandas as pd
from scipy import stats

from meddistill.data.listing import SPLITS

# A fair split gives such a difference less often than this.
UNLIKELY = 0.001
# With thousands of groups, a difference can be certain and still too small to matter.
LEAST_RATIO = 1.15


def differences(manifest: pd.DataFrame) -> list[str]:
    """How the sides differ, and last how to start afresh. Empty if they are alike."""
    rows = manifest[manifest["split"].isin(SPLITS) & (manifest["label"] != "")]
    found = [text for side in SPLITS[1:] for text in _group_sizes(rows, side)]
    found += [text for column in ("label", "domain") for text in _shares(rows, column)]
    if not found:
        return []
    key = "set ingest.ignore_split: true" if rows["given_split"].any() else "choose another ingest.seed"
    return [
        *found,
        f"So the sides differ in make-up, and test figures may not hold for data like the whole set. To start afresh "
        f"with a fair split, {key}.",
    ]


def _group_sizes(rows: pd.DataFrame, side: str) -> list[str]:
    train, held = (rows.loc[rows["split"] == name, "group"].value_counts() for name in ("train", side))
    if train.empty or held.empty or 1 / LEAST_RATIO < train.mean() / held.mean() < LEAST_RATIO:
        return []
    if stats.mannwhitneyu(train, held).pvalue >= UNLIKELY:
        return []
    return [f"A group has {train.mean():.1f} images on average in train, and {held.mean():.1f} in {side}."]


def _shares(rows: pd.DataFrame, column: str) -> list[str]:
    """The classes or domains with too many or too few of their groups in train."""
    groups = rows.drop_duplicates(["group", column])
    in_train = groups["split"] == "train"
    table = in_train.groupby(groups[column]).agg(["sum", "size"])
    found = []
    for name, (trained, size) in zip(table.index, table.to_numpy().tolist(), strict=True):
        others, others_trained = len(groups) - size, int(in_train.sum()) - trained
        if not others or abs(trained / size - others_trained / others) < LEAST_RATIO - 1:
            continue
        counts = [[trained, size - trained], [others_trained, others - others_trained]]
        if stats.fisher_exact(counts).pvalue < UNLIKELY / len(table):
            found.append(
                f"{name or 'No domain'}: {trained:,} of {size:,} groups are in train, against "
                f"{others_trained / others:.0%} of the others."
            )
    return found
