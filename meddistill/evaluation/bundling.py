"""Turning a trained model into a bundle. Everything here is decided on validation data."""

from pathlib import Path
from typing import Any

import numpy as np

from meddistill.data.dataset import Dataset
from meddistill.evaluation.calibration import calibrate, predictions_on
from meddistill.evaluation.export import export, quantize
from meddistill.evaluation.metrics import headline
from meddistill.evaluation.predictions import Predictions
from meddistill.evaluation.scoring import run
from meddistill.evaluation.selection import clearly_better
from meddistill.models.classifier import Classifier
from meddistill.serving.bundle import NETWORK, Card
from meddistill.serving.network import Network
from meddistill.serving.novelty import Detector, appearance

INT8_IMAGES = 128
# A small validation set can hide a loss, so int8 may also move only this share of the probability, on average.
INT8_SHIFT = 0.02
NOVELTY_IMAGES = 3000


def make_bundle(
    model: Classifier, name: str, data: Dataset, folder: Path, logits: np.ndarray | None = None, **facts: Any
) -> Predictions:
    """Export and calibrate. Returns the validation predictions: the file's, unless their `logits` are given."""
    export(model, folder / NETWORK)
    val = data.scored("val")
    logits = run(Network(folder / NETWORK), data, val)[0] if logits is None else logits
    calibration = calibrate(logits, data, val)
    Card(
        name=name,
        architecture=model.architecture.model,
        parameters=model.parameter_count(),
        classes=data.classes,
        preprocessing=data.rules,
        calibration=calibration,
        costs=data.costs,
        data_hash=data.hash,
        split=data.published_split_id,
        **facts,
    ).save(folder)
    return predictions_on(logits, data, val, calibration)


def try_int8(folder: Path, data: Dataset, exact: Predictions, metric: str, max_drop: float) -> dict[str, Any]:
    """Swap in the int8 file, unless it clearly costs more than `max_drop` or moves the probabilities too far."""
    val, candidate = data.scored("val"), folder / "int8.onnx"
    quantize(folder / NETWORK, candidate, data.store.batch(val[:INT8_IMAGES]))
    logits, _ = run(Network(candidate), data, val)
    calibration = calibrate(logits, data, val)
    rounded = predictions_on(logits, data, val, calibration)
    shift = float(np.abs(rounded.probabilities - exact.probabilities).sum(1).mean() / 2)
    shipped = shift <= INT8_SHIFT and not clearly_better(exact, rounded, metric, by=max_drop)
    if shipped:
        candidate.replace(folder / NETWORK)
        Card.load(folder).model_copy(update={"precision": "int8", "calibration": calibration}).save(folder)
    candidate.unlink(missing_ok=True)
    return {
        "shipped": shipped,
        "drop": headline(exact)[metric] - headline(rounded)[metric],
        "max_drop": max_drop,
        "agreement": float((exact.called == rounded.called).mean()),
        "shift": shift,
    }


def add_novelty(folder: Path, data: Dataset, private: bool) -> None:
    """With `private`, half the validation images stand in for the protected training images."""
    network, val = Network(folder / NETWORK), data.scored("val")
    # A target that serves as external validation has too few training images, or none.
    train = data.scored("train") if len(data.scored("train")) >= len(val) else data.select("train")
    seen, held_out = (val[::2], val[1::2]) if private else (train[:NOVELTY_IMAGES], val)
    clues = {
        "appearance": [np.stack([appearance(data.store[row]) for row in rows]) for rows in (seen, held_out)],
        "features": [run(network, data, rows)[1] for rows in (seen, held_out)],
    }
    detectors = {clue: Detector.fit(*values) for clue, values in clues.items()}
    Card.load(folder).model_copy(update={"novelty": detectors}).save(folder)
