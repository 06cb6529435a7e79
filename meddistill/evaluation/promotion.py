"""Whether a candidate may replace the champion."""

import numpy as np
import pandas as pd

from meddistill.data.store import decode
from meddistill.evaluation.metrics import headline
from meddistill.serving.predictor import Predictor


def judge(candidate: Predictor, champion: Predictor | None, val: pd.DataFrame, metric: str) -> tuple[bool, str]:
    """The verdict and its reason. `val` holds manifest rows, which each model reads by its own rules."""
    if champion is None:
        return True, "There was no champion."
    if champion.card.classes != candidate.card.classes:
        return False, (
            "The classes differ from the champion's, so its users would get answers that they don't expect. "
            "Give the study another `name`, or move the alias in the MLflow UI."
        )
    if candidate.card.privacy and not champion.card.privacy:
        return True, "The study now asks for privacy, and the champion was not trained privately."
    new, old = (_score(predictor, val, metric) for predictor in (candidate, champion))
    standing = "No worse" if new >= old else "Worse"
    return (
        new >= old,
        f"{standing} than the champion: {metric} {new:.4f} against {old:.4f} on {len(val):,} validation images.",
    )


def _score(predictor: Predictor, val: pd.DataFrame, metric: str) -> float:
    logits = {
        key: predictor.network(pixels[None]).logits[0]
        for key, pixels in decode(val, predictor.card.preprocessing, verify=False)
    }
    labels = np.array([predictor.card.classes.index(label) for label in val["label"]])
    ordered = np.stack([logits[key] for key in val["key"]])
    return headline(ordered / predictor.card.calibration.temperature, labels)[metric]
