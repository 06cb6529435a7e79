"""Fitting a temperature and a bias for each class, so that probabilities hold at the study's real class shares."""

import numpy as np
from scipy.optimize import minimize

from meddistill.data.dataset import Dataset
from meddistill.evaluation.predictions import Predictions
from meddistill.serving.calibration import Calibration, log_softmax

TEMPERATURES = (0.2, 20)
BINS = 10
# How hard the bias is held to what training implies. A few dozen validation images outweigh it.
BIAS_PRIOR = 2.0


def fit_calibration(logits: np.ndarray, labels: np.ndarray, shares: np.ndarray, trained_on: np.ndarray) -> Calibration:
    """Minimize cross-entropy, with the images weighted to the class `shares`.

    `trained_on` holds the shares that the model saw in its loss. Platt's smoothed targets keep a faultless validation
    set from giving certainty.
    """
    count, classes = logits.shape
    logits, expected = logits.astype(np.float64), np.log(shares / trained_on)
    if not np.isfinite(logits).all():  # The training loop reports the divergence.
        return Calibration(temperature=1)
    targets = np.full((count, classes), 1 / (count + 2) / (classes - 1))
    targets[np.arange(count), labels] = (count + 1) / (count + 2)
    weights = count * shares[labels] / np.bincount(labels)[labels]

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        scaled, bias = logits / np.exp(values[0]), values[1:]
        logs, offset = log_softmax(scaled + bias), bias - expected
        errors = weights[:, None] * (np.exp(logs) - targets)
        loss = -weights @ (targets * logs).sum(1) + BIAS_PRIOR / 2 * offset @ offset
        return loss, np.array([-(errors * scaled).sum(), *(errors.sum(0) + BIAS_PRIOR * offset)])

    bounds = [tuple(np.log(TEMPERATURES)), *[(None, None)] * classes]
    fitted = minimize(loss_and_gradient, [0, *expected], jac=True, bounds=bounds).x
    return Calibration(temperature=np.exp(fitted[0]), bias=fitted[1:].tolist())


def calibrate(logits: np.ndarray, data: Dataset, rows: np.ndarray) -> Calibration:
    return fit_calibration(logits, data.labels[rows], data.class_shares, data.trained_shares)


def predictions_on(
    logits: np.ndarray, data: Dataset, rows: np.ndarray, calibration: Calibration | None = None
) -> Predictions:
    """Without a `calibration`, one is fitted on these rows, which must then be validation rows."""
    logs = (calibration or calibrate(logits, data, rows)).log_probabilities(logits)
    return Predictions(logs, data.labels[rows], data.groups[rows], data.costs)


def reliability(predictions: Predictions) -> np.ndarray:
    """For each occupied bin of the label's probability: its mean, the accuracy, and the bin's share of the images."""
    confidence, right = predictions.confidence, predictions.called == predictions.labels
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    masks = [bins == index for index in np.unique(bins)]
    return np.array([[confidence[mask].mean(), right[mask].mean(), mask.mean()] for mask in masks])


def calibration_error(predictions: Predictions) -> float:
    confidence, accuracy, share = reliability(predictions).T
    return float(np.abs(confidence - accuracy) @ share)
