"""The Python API: classify files or arrays with a bundle."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np

from meddistill.data.pixels import prepare
from meddistill.data.readers import read
from meddistill.data.readers.slices import Bounds, Unreadable
from meddistill.files import as_path
from meddistill.serving.bundle import NETWORK, Card
from meddistill.serving.calibration import decide
from meddistill.serving.inputs import input_files
from meddistill.serving.network import Network
from meddistill.serving.novelty import appearance
from meddistill.threads import in_threads


@dataclass(frozen=True)
class Prediction:
    path: str = ""
    slice: int | None = None
    """Set for a slice of a volume, in one file or in many."""
    label: str = ""
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    unfamiliar: bool = False
    """The image is unlike the training data, so its label means little."""
    error: str = ""
    pixels: np.ndarray | None = field(default=None, repr=False, compare=False)
    """uint8 S×S×3: what the model saw."""
    heat: np.ndarray | None = field(default=None, repr=False, compare=False)
    """h×w: Grad-CAM for `label`."""


class Predictor:
    """Holds the whole bundle in memory, and may be shared between threads."""

    def __init__(self, bundle: str | PathLike[str]) -> None:
        self.card = Card.load(Path(bundle))
        self.network = Network(Path(bundle) / NETWORK)

    def predict(self, *paths: str | PathLike[str]) -> Iterator[Prediction]:
        """A prediction for each image or slice in these files and folders, in order. A bad file gives an `error`.

        The files of a DICOM series are scaled as one volume, so give them in one call.
        """
        files = input_files([as_path(os.fspath(path)) for path in paths], self.card.preprocessing.intensity)
        for predictions in in_threads(lambda file: self.predict_file(*file), files):
            yield from predictions

    def predict_file(self, path: Path, place: int | None = None, bounds: Bounds | None = None) -> list[Prediction]:
        """For a slice of a DICOM series, `place` is its number in the series and `bounds` is the series' scale."""
        try:
            slices = read(path, self.card.preprocessing.intensity, bounds)
            numbers = range(len(slices)) if len(slices) > 1 else [place]
            return [self.predict_array(slices.rgb(index), str(path), number) for index, number in enumerate(numbers)]
        except Unreadable as error:
            return [Prediction(str(path), error=str(error))]

    def predict_array(self, image: np.ndarray, path: str = "", number: int | None = None) -> Prediction:
        """`image` is uint8 H×W×3 RGB, of any size."""
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise ValueError(f"an image must be uint8 H×W×3, not {image.dtype} {image.shape}")
        pixels = prepare(image, self.card.preprocessing)
        logits, maps, features = (output[0] for output in self.network(pixels[None]))
        logs = self.card.calibration.log_probabilities(logits)
        probabilities, best = np.exp(logs), int(decide(logs, self.card.costs))
        clues = {"appearance": appearance(pixels), "features": features}
        return Prediction(
            path,
            number,
            self.card.classes[best],
            float(probabilities[best]),
            dict(zip(self.card.classes, probabilities.tolist(), strict=True)),
            any(detector.distance(clues[clue]) > 1 for clue, detector in self.card.novelty.items()),
            pixels=pixels,
            heat=maps[best],
        )

    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """N×classes for prepared N×S×S×3 pixels."""
        return np.exp(self.card.calibration.log_probabilities(self.network(pixels.astype(np.uint8)).logits))
