"""Ranking teachers on validation data, and choosing those worth combining."""

from typing import Any

import numpy as np

from meddistill.config.training import SelectTeacher
from meddistill.data.dataset import Dataset
from meddistill.evaluation.calibration import predictions_on
from meddistill.evaluation.selection import clearly_better

LOWER_IS_BETTER = ("missed_cancers", "parameters")


def rank_teachers(
    records: dict[str, dict[str, Any]], settings: SelectTeacher, classes: list[str]
) -> list[dict[str, Any]]:
    """Best first, by mean rank over the criteria. Without criteria, and in a tie, the validation score decides."""
    benign = np.isin(classes, settings.benign_classes)
    rows = []
    for name, record in records.items():
        row = {"name": name, **record["val"], "parameters": record["parameters"]}
        if benign.any():
            row["missed_cancers"] = int(np.array(record["val_confusion"])[~benign][:, benign].sum())
        rows.append(row)
    criteria: list[str] = [*settings.criteria] or ["score"]
    for row in rows:
        row["ranks"] = {
            key: 1 + sum(other[key] < row[key] if key in LOWER_IS_BETTER else other[key] > row[key] for other in rows)
            for key in criteria
        }
        row["mean_rank"] = sum(row["ranks"].values()) / len(criteria)
    return sorted(rows, key=lambda row: (row["mean_rank"], -row["score"]))


def worth_combining(logits: dict[str, np.ndarray], data: Dataset, metric: str) -> list[str]:
    """The first teacher, and each further one unless validation can tell that the mean is better without it.

    `logits` holds each teacher's, best first, on the validation rows and divided by its temperature.
    """
    rows, (first, *others) = data.scored("val"), logits
    team = [first]
    for name in others:
        without, together = (
            predictions_on(np.mean([logits[own] for own in names], axis=0), data, rows)
            for names in (team, [*team, name])
        )
        if not clearly_better(without, together, metric):
            team.append(name)
    return team
