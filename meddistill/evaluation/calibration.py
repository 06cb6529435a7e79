"""Temperature scaling, so that a stated confidence matches the share of right answers."""

import numpy as np

from meddistill.evaluation.metrics import log_softmax

TEMPERATURES = np.geomspace(0.2, 20, 201)
BINS = 10


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Minimize cross-entropy. Platt's smoothed targets keep a faultless validation set from giving certainty."""
    count, classes = logits.shape
    targets = np.full((count, classes), 1 / (count + 2) / (classes - 1))
    targets[np.arange(count), labels] = (count + 1) / (count + 2)
    losses = [-(targets * log_softmax(logits / temperature)).sum() for temperature in TEMPERATURES]
    return float(TEMPERATURES[np.argmin(losses)])


def reliability(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each occupied confidence bin: mean confidence, accuracy, and its share of the images."""
    confidence, right = np.exp(log_softmax(logits).max(1)), logits.argmax(1) == labels
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    masks = [bins == index for index in np.unique(bins)]
    return np.array([[confidence[mask].mean(), right[mask].mean(), mask.mean()] for mask in masks])


def calibration_error(logits: np.ndarray, labels: np.ndarray) -> float:
    confidence, accuracy, share = reliability(logits, labels).T
    return float(np.abs(confidence - accuracy) @ share)
