"""How `mlflow.pyfunc.load_model` opens a bundle: through the same Predictor, with no pickle."""

from typing import Any

import numpy as np
import pandas as pd

from meddistill.serving.predictor import Predictor
from meddistill.serving.results import as_row


class _Model:
    def __init__(self, bundle: str) -> None:
        self.predictor = Predictor(bundle)

    def predict(self, images: Any, params: Any = None) -> pd.DataFrame:
        """Takes paths (a list, or a table with a `path` column) or uint8 N×H×W×3 pixels."""
        if isinstance(images, np.ndarray) and images.ndim == 4:
            predictions = [self.predictor.predict_array(image) for image in images]
        else:
            paths = images["path"] if isinstance(images, pd.DataFrame | dict) else images
            predictions = list(self.predictor.predict(*np.atleast_1d(paths).tolist()))
        return pd.DataFrame([as_row(prediction, self.predictor.card.classes) for prediction in predictions])


def _load_pyfunc(bundle: str) -> _Model:
    return _Model(bundle)
