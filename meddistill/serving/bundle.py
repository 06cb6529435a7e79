"""A bundle is a folder with model.onnx and model.json. This is the format of the second."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from meddistill.config.data import PixelRules
from meddistill.errors import UserError
from meddistill.files import digest, file_digest, read_json, write_text
from meddistill.serving.calibration import Calibration, weigh
from meddistill.serving.novelty import Detector

FORMAT = 2
NETWORK, CARD = "model.onnx", "model.json"


class Card(BaseModel):
    format: int = FORMAT
    name: str
    architecture: str
    parameters: int
    precision: str = "fp32"
    classes: list[str]
    """In the order of the network's outputs."""
    preprocessing: PixelRules
    calibration: Calibration
    costs: list[float] | None = None
    """What it costs to miss each class. The label is the class with the largest probability times cost."""
    mlflow_run: str = ""
    data_hash: str
    split: str = ""
    """Names the split that it was trained on, in its study's ledger."""
    privacy: dict[str, Any] | None = None
    novelty: dict[str, Detector] = {}

    def weighted(self, logits: np.ndarray) -> np.ndarray:
        """The log of each probability times its cost. The largest gives the label."""
        return weigh(self.calibration.log_probabilities(logits), self.costs)

    def save(self, folder: Path) -> None:
        write_text(folder / CARD, self.model_dump_json(indent=1) + "\n")

    @classmethod
    def load(cls, folder: Path) -> "Card":
        if not (folder / CARD).is_file() or not (folder / NETWORK).is_file():
            raise UserError(
                f"{folder} is not a bundle: give a folder with {NETWORK} and {CARD}, such as models/student."
            )
        try:
            values = read_json(folder / CARD)
            if values["format"] > FORMAT:
                raise UserError(f"{folder} was made by a newer meddistill (format {values['format']}). Upgrade.")
            return cls.model_validate(values)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{folder / CARD} is damaged. Copy the bundle again. ({error})") from error


def bundle_digest(folder: Path) -> str:
    return digest(file_digest(folder / NETWORK), file_digest(folder / CARD))
