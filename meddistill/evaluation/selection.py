"""Comparing models on validation data, so that noise decides as little as it can.

A count of right answers moves in steps, and on a small set one image decides it. So models are ordered by a score
that is half the study's metric and half a smooth one. Where one model is better as a rule, such as a student over its
control, it gives way only to a rival that is clearly better, image by image.
"""

import numpy as np

from meddistill.evaluation.intervals import difference
from meddistill.evaluation.metrics import Ratios, Tally, headline
from meddistill.evaluation.predictions import Predictions
from meddistill.serving.calibration import log_softmax, weigh

CONFIDENCE = 0.75
"""Chosen with benchmarks/selection.py, where 0.5 to 0.8 do about as well."""


def validation_score(predictions: Predictions, metric: str) -> float:
    return float(np.mean([part.value for part in _parts(predictions, metric)]))


def validation_figures(predictions: Predictions, metric: str) -> dict[str, float]:
    return headline(predictions) | {"score": validation_score(predictions, metric)}


def clearly_better(challenger: Predictions, holder: Predictions, metric: str, by: float = 0) -> bool:
    """It leads by more than one image on the metric, and on the score in most resamples. Both hold the same images."""
    pairs = list(zip(_parts(challenger, metric), _parts(holder, metric), strict=True))
    own, other = pairs[0]
    images_ahead = (own.value - other.value - by) * len(holder.labels)
    if images_ahead <= 1 + 1e-9:  # Rounding must not make one image more than one.
        return False
    lead = np.mean([difference(*pair).low for pair in pairs], axis=0)
    return bool((lead > by).mean() >= CONFIDENCE)


def _parts(predictions: Predictions, metric: str) -> list[Ratios]:
    """The metric, and 1 − Brier / 2 of the weighted probabilities that decide the label."""
    tally = Tally(predictions)
    weighted = np.exp(log_softmax(weigh(predictions.log_probabilities, predictions.costs)))
    brier = 1 + np.square(weighted).sum(1) - 2 * weighted[np.arange(len(weighted)), predictions.labels]
    sums = tally.by_true_class(1 - brier / 2)
    smooth = Ratios(sums, tally.true).columns(tally.present)
    if metric == "accuracy":
        smooth = Ratios(sums.sum(1, keepdims=True), tally.true.sum(1, keepdims=True))
    return [tally.overall(metric), smooth] if metric in tally.metrics() else [smooth]
