"""Predictions as a table and as pictures on disk."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from PIL import Image

from meddistill.errors import UserError
from meddistill.files import as_text, check_replaceable, digest
from meddistill.serving.heatmaps import beside_heatmap
from meddistill.serving.predictor import Prediction
from meddistill.spreadsheet import guard


def as_row(prediction: Prediction, classes: list[str]) -> dict[str, Any]:
    return {
        "path": as_text(prediction.path),
        "label": prediction.label,
        "confidence": prediction.confidence,
        **{f"p_{name}": prediction.probabilities.get(name) for name in classes},
        "error": prediction.error,
        "unfamiliar": None if prediction.error else prediction.unfamiliar,
        "slice": prediction.slice,
    }


def check_outputs(paths: list[Path], table: Path | None, pictures: Path | None) -> None:
    """Results must not replace a file of the user's, or turn up among their images in the next run."""
    if table:
        check_replaceable(table, "path,label,confidence,")
    for path in paths:
        if pictures and path.is_dir() and pictures.resolve().is_relative_to(path.resolve()):
            raise UserError(f"{pictures} lies among the images in {path}. Give --explain a folder outside it.")


def write_csv(predictions: Iterable[Prediction], classes: list[str], file: TextIO) -> tuple[int, int]:
    """Returns how many rows were written, and how many of them are errors."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(as_row(Prediction(), classes))
    rows = errors = 0
    for prediction in predictions:
        writer.writerow(map(_cell, as_row(prediction, classes).values()))
        rows += 1
        errors += bool(prediction.error)
    return rows, errors


def drawing(predictions: Iterable[Prediction], folder: Path) -> Iterator[Prediction]:
    """Pass predictions on, and save each one's Grad-CAM in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    for prediction in predictions:
        if prediction.pixels is not None and prediction.heat is not None:
            stem = re.sub(r"[^\w.-]", "_", Path(prediction.path).stem)[:60]
            number = "" if prediction.slice is None else f"_{prediction.slice:03}"
            # The hash keeps apart files of one name from different folders.
            path = folder / f"{stem}{number}_{digest(as_text(prediction.path))[:6]}_gradcam.png"
            Image.fromarray(beside_heatmap(prediction.pixels, prediction.heat)).save(path, compress_level=1)
        yield prediction


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.7f}"
    return guard(value) if isinstance(value, str) else value
