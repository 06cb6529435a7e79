"""The Python API: classify files or arrays with a bundle."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np

from meddistill.data.folders import walk, why_skipped
from meddistill.data.pixels import prepare
from meddistill.data.readers import read
from meddistill.data.readers.slices import Unreadable
from meddistill.serving.bundle import NETWORK, Card
from meddistill.serving.calibration import decide
from meddistill.serving.network import Network
from meddistill.serving.novelty import appearance
from meddistill.threads import in_threads


@dataclass(frozen=True)
class Prediction:
    path: str = ""
    slice: int | None = None
    """Set for a file with several slices."""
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
        """A prediction for each image or slice in these files and folders, in order. A bad file gives an `error`."""
        for predictions in in_threads(self.predict_file, image_files(map(Path, paths))):
            yield from predictions

    def predict_file(self, path: Path) -> list[Prediction]:
        try:
            slices = read(path, self.card.preprocessing.intensity)
            numbers = range(len(slices)) if len(slices) > 1 else [None]
            return [self.predict_array(slices.rgb(number or 0), str(path), number) for number in numbers]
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


def image_files(paths: Iterable[Path]) -> Iterator[Path]:
    """A file that is named is always tried. In a folder, what training would skip is skipped."""
    for path in paths:
        if path.is_dir():
            yield from (file for file in walk(path) if not why_skipped(file, path))
        else:
            yield path
