"""One model's test figures in full, and the comparison of a student with its teacher and control."""

from typing import Any

import numpy as np

from meddistill.data.dataset import Dataset
from meddistill.evaluation import metrics
from meddistill.evaluation.calibration import calibration_error


def scorecard(logits: np.ndarray, data: Dataset, rows: np.ndarray) -> dict[str, Any]:
    """`logits` are calibrated, one for each of `rows`."""
    labels, groups = data.labels[rows], data.groups[rows]
    matrix, logs = metrics.confusion(logits, labels), metrics.log_softmax(logits)
    own = metrics.by_class(*metrics.counts(matrix))
    card: dict[str, Any] = {
        "overall": metrics.headline(logits, labels) | {"calibration_error": calibration_error(logits, labels)},
        "intervals": {key: metrics.interval(draws) for key, draws in metrics.bootstrap(logits, labels, groups).items()},
        "confusion": matrix.tolist(),
        "by_class": {
            name: {key: float(values[index]) for key, values in own.items()}
            | {"auroc": metrics.auroc(logs[:, index], labels == index), "images": int(matrix[index].sum())}
            for index, name in enumerate(data.classes)
            if matrix[index].sum()
        },
    }
    if data.patients_known:
        # A patient can have images of several classes: each such pair is one case, judged by its mean probability.
        cases, owners = np.unique(np.column_stack([groups, labels]), axis=0, return_inverse=True)
        means = np.zeros((len(cases), len(data.classes)))
        np.add.at(means, owners, np.exp(logs))
        card["by_patient"] = metrics.headline(np.log(means + 1e-300), cases[:, 1]) | {"cases": len(cases)}
    return card


def by_domain(logits: np.ndarray, data: Dataset, rows: np.ndarray) -> dict[str, dict[str, float]]:
    names = data.rows["domain"].to_numpy()[rows]
    return {
        name: metrics.headline(logits[mask], data.labels[rows][mask]) | {"images": int(mask.sum())}
        for name in sorted(set(names) - {""})
        for mask in [names == name]
    }


def compare(
    student: np.ndarray,
    control: np.ndarray,
    teacher: np.ndarray,
    data: Dataset,
    rows: np.ndarray,
    metric: str,
) -> dict[str, Any]:
    """Student minus control, paired by resampled group, and the share of the teacher's lead that this is."""
    labels = data.labels[rows]
    metric = "balanced_accuracy" if metric == "auroc" else metric  # The bootstrap works on counts.
    own, base, best = (metrics.headline(logits, labels)[metric] for logits in (student, control, teacher))
    draws = [metrics.bootstrap(logits, labels, data.groups[rows])[metric] for logits in (student, control)]
    return {
        "metric": metric,
        "gain": own - base,
        "interval": metrics.interval(draws[0] - draws[1]),
        "teacher_lead": best - base,
        "recovered": (own - base) / (best - base) if best > base else None,
    }
