"""Turning a trained model into a bundle. Everything here is decided on validation data."""

from pathlib import Path
from typing import Any

import numpy as np

from meddistill.data.dataset import Dataset
from meddistill.evaluation.calibration import fit_temperature
from meddistill.evaluation.export import export, quantize
from meddistill.evaluation.metrics import headline
from meddistill.evaluation.scoring import run
from meddistill.models.classifier import Classifier
from meddistill.serving.bundle import NETWORK, Calibration, Card
from meddistill.serving.network import Network
from meddistill.serving.novelty import Detector, appearance

INT8_IMAGES = 128
# A small validation set can hide a loss, so int8 must also give nearly all the same answers.
INT8_AGREEMENT = 0.98
NOVELTY_IMAGES = 3000


def make_bundle(model: Classifier, name: str, data: Dataset, folder: Path, **facts: Any) -> np.ndarray:
    """Export and calibrate. Returns the file's validation logits."""
    export(model, folder / NETWORK)
    val = data.scored("val")
    logits, _ = run(Network(folder / NETWORK), data, val)
    Card(
        name=name,
        architecture=model.architecture.model,
        parameters=model.parameter_count(),
        classes=data.classes,
        preprocessing=data.rules,
        calibration=Calibration(temperature=fit_temperature(logits, data.labels[val])),
        data_hash=data.hash,
        **facts,
    ).save(folder)
    return logits


def try_int8(folder: Path, data: Dataset, logits: np.ndarray, metric: str, max_drop: float) -> tuple[np.ndarray, dict]:
    """Swap in the int8 file if it costs less than `max_drop`. Returns the kept file's logits, and the finding."""
    val = data.scored("val")
    labels, candidate = data.labels[val], folder / "int8.onnx"
    quantize(folder / NETWORK, candidate, data.store.batch(val[:INT8_IMAGES]))
    rounded, _ = run(Network(candidate), data, val)
    drop = headline(logits, labels)[metric] - headline(rounded, labels)[metric]
    agreement = float((logits.argmax(1) == rounded.argmax(1)).mean())
    shipped = drop < max_drop and agreement >= INT8_AGREEMENT
    if shipped:
        candidate.replace(folder / NETWORK)
        calibration = Calibration(temperature=fit_temperature(rounded, labels))
        Card.load(folder).model_copy(update={"precision": "int8", "calibration": calibration}).save(folder)
    candidate.unlink(missing_ok=True)
    finding = {"shipped": shipped, "drop": drop, "max_drop": max_drop, "agreement": agreement}
    return rounded if shipped else logits, finding


def add_novelty(folder: Path, data: Dataset, private: bool) -> None:
    """With `private`, half the validation images stand in for the protected training images."""
    network, val = Network(folder / NETWORK), data.scored("val")
    seen, held_out = (val[::2], val[1::2]) if private else (data.scored("train")[:NOVELTY_IMAGES], val)
    clues = {
        "appearance": [np.stack([appearance(data.store[row]) for row in rows]) for rows in (seen, held_out)],
        "features": [run(network, data, rows)[1] for rows in (seen, held_out)],
    }
    detectors = {clue: Detector.fit(*values) for clue, values in clues.items()}
    Card.load(folder).model_copy(update={"novelty": detectors}).save(folder)
