"""Metrics from logits and labels. Most come from the confusion matrix, which makes the bootstrap quick."""

from typing import Any

import numpy as np

BOOTSTRAP_DRAWS = 2000


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def confusion(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Counts, with the true class by row and the predicted one by column."""
    classes = logits.shape[1]
    return np.bincount(labels * classes + logits.argmax(1), minlength=classes**2).reshape(classes, classes)


def by_class(hits: np.ndarray, true: np.ndarray, called: np.ndarray) -> dict[str, np.ndarray]:
    """One-against-the-rest metrics from three …×classes counts: correct, truly of a class, and called it."""
    total = true.sum(-1, keepdims=True)
    rejected = total - true - called + hits
    return {
        "accuracy": (hits + rejected) / np.maximum(total, 1),
        "precision": hits / np.maximum(called, 1),
        "recall": hits / np.maximum(true, 1),
        "f1": 2 * hits / np.maximum(true + called, 1),
        "specificity": rejected / np.maximum(total - true, 1),
    }


def overall(hits: np.ndarray, true: np.ndarray, called: np.ndarray) -> dict[str, np.ndarray]:
    """Means are over the classes that have images."""
    own, present = by_class(hits, true, called), true > 0
    return {
        "accuracy": hits.sum(-1) / true.sum(-1),
        "balanced_accuracy": own["recall"].mean(-1, where=present),
        **{f"macro_{name}": own[name].mean(-1, where=present) for name in ("precision", "f1", "specificity")},
    }


def counts(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.diagonal(), matrix.sum(1), matrix.sum(0)


def auroc(scores: np.ndarray, positive: np.ndarray) -> float | None:
    """The chance that a positive outscores a negative, ties counting half. None without both."""
    if positive.all() or not positive.any():
        return None
    negatives = np.sort(scores[~positive])
    below = sum(np.searchsorted(negatives, scores[positive], side).mean() for side in ("left", "right"))
    return float(below / 2 / len(negatives))


def headline(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """The figures that every model has. AUROC is left out where only one class is present."""
    scores = {name: float(value) for name, value in overall(*counts(confusion(logits, labels))).items()}
    logs = log_softmax(logits)
    areas = [area for index in range(logits.shape[1]) if (area := auroc(logs[:, index], labels == index)) is not None]
    if areas:
        scores["auroc"] = float(np.mean(areas))
    return scores | {"loss": float(-logs[np.arange(len(labels)), labels].mean())}


def bootstrap(logits: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> dict[str, np.ndarray]:
    """`overall` on resamples of whole groups. Two models get the same resamples, so their draws pair up."""
    _, owners = np.unique(groups, return_inverse=True)
    count, called = owners.max() + 1, logits.argmax(1)
    tallies = np.zeros((3, count, logits.shape[1]))
    np.add.at(tallies[0], (owners, labels), called == labels)
    np.add.at(tallies[1], (owners, labels), 1)
    np.add.at(tallies[2], (owners, called), 1)
    random = np.random.default_rng(0)
    draws = [np.bincount(random.integers(count, size=count), minlength=count) @ tallies for _ in range(BOOTSTRAP_DRAWS)]
    return overall(*np.stack(draws, 1))


def interval(draws: np.ndarray) -> list[Any]:
    return np.percentile(draws, [2.5, 97.5]).tolist()
