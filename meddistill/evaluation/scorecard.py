"""One model's test figures in full, and the comparison of a student with its teacher and control."""

from typing import Any

import numpy as np
import pandas as pd

from meddistill.evaluation.calibration import calibration_error
from meddistill.evaluation.intervals import difference_interval, interval
from meddistill.evaluation.metrics import Tally, confusion, headline
from meddistill.evaluation.predictions import Predictions

CLASS_METRICS = ("accuracy", "precision", "recall", "f1", "specificity", "auroc")
# With fewer, labels belong to images and not to patients, and the patients with one label are the easy ones.
PATIENTS_WITH_ONE_LABEL = 0.9


def scorecard(predictions: Predictions, classes: list[str], patients_known: bool) -> dict[str, Any]:
    tally = Tally(predictions)
    card: dict[str, Any] = {
        "overall": headline(predictions) | {"calibration_error": calibration_error(predictions)},
        "intervals": _intervals(tally),
        "confusion": confusion(predictions).tolist(),
        "by_class": {classes[index]: _against_the_rest(tally, index) for index in tally.present.tolist()},
    }
    if patients_known and (patients := by_patient(predictions)):
        left_out = len(np.unique(predictions.groups)) - len(patients.labels)
        card["by_patient"] = _figures(patients) | {"cases": len(patients.labels), "left_out": left_out}
    return card


def by_patient(predictions: Predictions) -> Predictions | None:
    """One answer for each group whose images share a label, from the mean probabilities of all its images."""
    labels = pd.Series(predictions.labels).groupby(predictions.groups)
    single = labels.nunique().to_numpy() == 1
    if single.mean() < PATIENTS_WITH_ONE_LABEL:
        return None
    means = pd.DataFrame(predictions.probabilities).groupby(predictions.groups).mean()
    logs = np.log(means.to_numpy() + 1e-300)
    return Predictions(logs, labels.first().to_numpy(), means.index.to_numpy(), predictions.costs)[single]


def by_domain(predictions: Predictions, domains: np.ndarray) -> dict[str, dict[str, Any]]:
    parts = {name: predictions[domains == name] for name in sorted(set(domains) - {""})}
    return {name: _figures(part) | {"images": len(part.labels)} for name, part in parts.items()}


def compare(student: Predictions, control: Predictions, teacher: Predictions, metric: str) -> dict[str, Any]:
    """Student minus control, paired by resampled group, and the share of the teacher's lead that this is."""
    own, base, best = (Tally(predictions).overall(metric) for predictions in (student, control, teacher))
    gain, lead = own.value - base.value, best.value - base.value
    return {
        "metric": metric,
        "gain": gain,
        "interval": difference_interval(own, base),
        "teacher_lead": lead,
        "recovered": gain / lead if lead > 0 else None,
    }


def _figures(predictions: Predictions) -> dict[str, Any]:
    return headline(predictions) | {"intervals": _intervals(Tally(predictions))}


def _intervals(tally: Tally) -> dict[str, list[float]]:
    return {metric: interval(tally.overall(metric)) for metric in tally.metrics()}


def _against_the_rest(tally: Tally, index: int) -> dict[str, Any]:
    ratios = {metric: tally.against_the_rest(metric, [index]) for metric in CLASS_METRICS}
    return {metric: own.value for metric, own in ratios.items()} | {
        "images": int(tally.true[:, index].sum()),
        "mean_probability": float(tally.predictions.probabilities[:, index].mean()),
        "intervals": {metric: interval(own) for metric, own in ratios.items()},
    }
