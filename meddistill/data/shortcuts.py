"""Classes that something other than the anatomy gives away."""

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score
from sklearn.tree import DecisionTreeClassifier

CLUES = {
    "image size": ["width", "height"],
    "file format and colour mode": ["kind"],
    "domain": ["domain"],
    "mean brightness": ["brightness"],
}
GIVEN_AWAY_FROM = 0.9
MIN_IMAGES = 5


def shortcuts(manifest: pd.DataFrame) -> list[str]:
    """Fit a small tree on each clue, class against the rest, and try it on validation images."""
    rows = manifest[(manifest["label"] != "") & manifest["split"].isin(["train", "val"])]
    train = (rows["split"] == "train").to_numpy()
    found = []
    for clue, columns in CLUES.items():
        values = np.column_stack([rows[name].rank(method="dense") for name in columns])
        for label in sorted(set(rows["label"])):
            truth = (rows["label"] == label).to_numpy()
            if min(np.bincount(truth[part], minlength=2).min() for part in (train, ~train)) < MIN_IMAGES:
                continue
            tree = DecisionTreeClassifier(max_depth=4, min_samples_leaf=3, class_weight="balanced", random_state=0)
            score = balanced_accuracy_score(
                truth[~train], tree.fit(values[train], truth[train]).predict(values[~train])
            )
            if score >= GIVEN_AWAY_FROM:
                found.append(f"The {clue} alone tells {label} from the rest (balanced accuracy {score:.2f}).")
    return found
