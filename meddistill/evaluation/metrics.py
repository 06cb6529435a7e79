"""Metrics. Each is a mean of ratios of sums over groups, so one resampling gives them all their intervals."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from meddistill.evaluation.predictions import Predictions

# More groups than this are merged at random, which bounds the cost of resampling and changes no metric.
MAX_GROUPS = 2000
MACRO = {"balanced_accuracy": "recall", **{f"macro_{name}": name for name in ("precision", "f1", "specificity")}}


@dataclass(frozen=True)
class Ratios:
    """The mean over columns of sum(`successes`) / sum(`trials`). Both are groups×columns."""

    successes: np.ndarray
    trials: np.ndarray
    spread: float = 1
    """2 for AUROC, whose error is the sum of its positives' and its negatives', and not their mean."""

    @property
    def value(self) -> float:
        return float((self.successes.sum(0) / np.maximum(self.trials.sum(0), 1)).mean())

    def columns(self, chosen: np.ndarray | list[int]) -> "Ratios":
        return replace(self, successes=self.successes[:, chosen], trials=self.trials[:, chosen])


class Tally:
    """One model's counts, each groups×classes."""

    def __init__(self, predictions: Predictions) -> None:
        self.predictions = predictions
        self._owners = np.unique(predictions.groups, return_inverse=True)[1] % MAX_GROUPS
        self.true = self.by_true_class(1)
        self.hits = self.by_true_class(predictions.called == predictions.labels)
        self.called = self._sum(predictions.called, 1)
        self.others = self.true.sum(1, keepdims=True) - self.true
        self.present = np.flatnonzero(self.true.sum(0))
        """Means are over these classes, which have images."""

    def metrics(self) -> list[str]:
        return ["accuracy", *MACRO, *(["auroc"] if len(self.present) > 1 else [])]

    def overall(self, metric: str) -> Ratios:
        if metric == "accuracy":
            return Ratios(self.hits.sum(1, keepdims=True), self.true.sum(1, keepdims=True))
        return self.against_the_rest(MACRO.get(metric, metric), self.present)

    def against_the_rest(self, metric: str, classes: np.ndarray | list[int]) -> Ratios:
        if metric == "auroc":
            return self._placements.columns([*classes, *np.add(classes, self.predictions.class_count)])
        rejected = self.others - self.called + self.hits
        successes, trials = {
            "accuracy": (self.hits + rejected, self.true + self.others),
            "precision": (self.hits, self.called),
            "recall": (self.hits, self.true),
            "f1": (2 * self.hits, self.true + self.called),
            "specificity": (rejected, self.others),
        }[metric]
        return Ratios(successes, trials).columns(classes)

    def by_true_class(self, values: np.ndarray | float) -> np.ndarray:
        return self._sum(self.predictions.labels, values)

    @cached_property
    def _placements(self) -> Ratios:
        """DeLong's components: the share of negatives that each positive outscores, then the same from the other side.

        Ties count half.
        """
        sums = np.zeros((len(self.true), 2, self.predictions.class_count))
        for index in self.present if len(self.present) > 1 else ():
            scores, positive = self.predictions.log_probabilities[:, index], self.predictions.labels == index
            for part, (own, sign) in enumerate(((positive, 1), (~positive, -1))):
                others = np.sort(sign * scores[~own])
                below = sum(np.searchsorted(others, sign * scores[own], side) for side in ("left", "right"))
                sums[:, part, index] = np.bincount(self._owners[own], below / 2 / len(others), len(sums))
        return Ratios(sums.reshape(len(sums), -1), np.hstack([self.true, self.others]), spread=2)

    def _sum(self, classes: np.ndarray, values: np.ndarray | float) -> np.ndarray:
        sums = np.zeros((self._owners.max() + 1, self.predictions.class_count))
        np.add.at(sums, (self._owners, classes), values)
        return sums


def headline(predictions: Predictions) -> dict[str, float]:
    """The figures that every model has. AUROC is left out where only one class is present."""
    tally, labels = Tally(predictions), predictions.labels
    scores = {metric: tally.overall(metric).value for metric in tally.metrics()}
    return scores | {"loss": float(-predictions.log_probabilities[np.arange(len(labels)), labels].mean())}


def confusion(predictions: Predictions) -> np.ndarray:
    """Counts, with the true class by row and the predicted one by column."""
    classes = predictions.class_count
    return np.bincount(predictions.labels * classes + predictions.called, minlength=classes**2).reshape(classes, -1)
