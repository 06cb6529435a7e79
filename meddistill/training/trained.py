"""A trained model with its record, and how both are kept between stages."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.torch import load_file
from safetensors.torch import save as serialize

from meddistill.evaluation.calibration import calibrate, predictions_on
from meddistill.evaluation.metrics import confusion
from meddistill.evaluation.predictions import VAL_LOGITS
from meddistill.evaluation.selection import validation_figures
from meddistill.files import read_json, replacing, write_json
from meddistill.models.classifier import Architecture, Classifier
from meddistill.training.checkpoint import Curves, snapshot
from meddistill.training.job import Job


@dataclass(frozen=True)
class Trained:
    model: Classifier
    curves: Curves
    record: dict[str, Any]
    """architecture, parameters, val (metrics), val_confusion, temperature, train_s, epoch_s, and more."""
    val_logits: np.ndarray
    """On the study's validation rows."""

    def save(self, folder: Path, **more: Any) -> None:
        with replacing(folder / "weights.safetensors") as scratch:
            scratch.write_bytes(serialize(snapshot(self.model)))
        with replacing(folder / "curves.csv") as scratch:
            pd.DataFrame(self.curves, pd.RangeIndex(1, len(self.curves) + 1, name="epoch")).to_csv(scratch)
        with replacing(folder / VAL_LOGITS) as scratch:
            np.save(scratch, self.val_logits)
        write_json(folder / "record.json", self.record | more)


def conclude(job: Job, model: Classifier, curves: Curves, own_rows: np.ndarray | None = None, **more: Any) -> Trained:
    """Score `model` on the study's validation rows, and calibrate it on `own_rows` if it has others."""
    rows = job.data.scored("val")
    logits = job.logits(model, rows)
    own = calibrate(logits, job.data, rows)
    predictions = predictions_on(logits, job.data, rows, own)
    if own_rows is not None and not np.array_equal(own_rows, rows):
        own = calibrate(job.logits(model, own_rows), job.data, own_rows)
    seconds = [row["epoch_s"] for row in curves]
    record = {
        "architecture": asdict(model.architecture),
        "parameters": model.parameter_count(),
        "val": validation_figures(predictions, job.metric),
        "val_confusion": confusion(predictions).tolist(),
        "temperature": own.temperature,
        "train_s": sum(seconds),
        "epoch_s": float(np.median(seconds)),
    }
    return Trained(model, curves, record | more, logits)


def load_model(folder: Path) -> Classifier:
    model = Classifier(Architecture(**read_json(folder / "record.json")["architecture"]))
    model.load_state_dict(load_file(folder / "weights.safetensors"))
    return model.eval()
