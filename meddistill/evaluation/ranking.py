"""Ranking teachers on validation data."""

from typing import Any

import numpy as np

from meddistill.config.training import SelectTeacher

LOWER_IS_BETTER = ("missed_cancers", "parameters")


def rank_teachers(
    records: dict[str, dict[str, Any]], settings: SelectTeacher, metric: str, classes: list[str]
) -> list[dict[str, Any]]:
    """Best first, by mean rank over the criteria. Ties go to `metric`, then to the lower loss."""
    benign = np.isin(classes, settings.benign_classes)
    rows = []
    for name, record in records.items():
        row = {"name": name, **record["val"], "parameters": record["parameters"]}
        if benign.any():
            row["missed_cancers"] = int(np.array(record["val_confusion"])[~benign][:, benign].sum())
        rows.append(row)
    criteria: list[str] = [*settings.criteria] or [metric]
    for row in rows:
        row["ranks"] = {
            key: 1 + sum(other[key] < row[key] if key in LOWER_IS_BETTER else other[key] > row[key] for other in rows)
            for key in criteria
        }
        row["mean_rank"] = sum(row["ranks"].values()) / len(criteria)
    return sorted(rows, key=lambda row: (row["mean_rank"], -row[metric], row["loss"]))
