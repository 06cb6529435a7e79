"""Ranking teachers on validation data, and choosing those worth combining."""

from typing import Any

import numpy as np

from meddistill.config.training import SelectTeacher
from meddistill.data.dataset import Dataset
from meddistill.evaluation.calibration import predictions_on
from meddistill.evaluation.predictions import Predictions
from meddistill.evaluation.selection import clearly_better, validation_score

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
    """The first teacher, and each further capable one unless the mean is clearly better without it.

    `logits` holds each teacher's, best first, on the validation rows and divided by its temperature.
    """
    rows, (first, *others) = data.scored("val"), logits

    def combined(*names: str) -> Predictions:
        return predictions_on(np.mean([logits[name] for name in names], axis=0), data, rows)

    # A teacher that knows little hardly moves the mean, but the student would still have to learn its features.
    chance = validation_score(predictions_on(0 * logits[first], data, rows), metric)
    least = (chance + validation_score(combined(first), metric)) / 2
    team = [first]
    for name in others:
        capable = validation_score(combined(name), metric) >= least
        if capable and not clearly_better(combined(*team), combined(*team, name), metric):
            team.append(name)
    return team
