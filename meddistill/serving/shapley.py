"""SHAP's partition explainer with a blur masker."""

from copy import copy
from functools import cache
from typing import Any

import numpy as np

from meddistill.serving.heatmaps import overlay
from meddistill.serving.predictor import Predictor

FOR, AGAINST = (255, 0, 81), (0, 139, 251)


def shapley_values(predictor: Predictor, pixels: np.ndarray, evaluations: int) -> np.ndarray:
    """classes×S×S: what each pixel adds to each probability, over that of the blurred image."""
    import shap

    # A masker remembers its blur by the array's id, so a shared one could blur with another image.
    explainer = shap.PartitionExplainer(predictor.probabilities, copy(_masker(len(pixels))))
    found = explainer(pixels[None], max_evals=evaluations, batch_size=16, silent=True)
    return found.values[0].sum(2).transpose(2, 0, 1)


def shapley_picture(pixels: np.ndarray, values: np.ndarray, scale: float) -> np.ndarray:
    """S×S `values` over the faded image: red for the class and blue against it, strongest at `scale`."""
    strength = np.minimum(np.abs(values) / max(scale, 1e-12), 1)
    layer = np.dstack([np.where(values[..., None] > 0, FOR, AGAINST), 255 * strength])
    return overlay(100 + 0.6 * pixels.mean(2, keepdims=True), layer)


@cache
def _masker(side: int) -> Any:
    """Building its tree of regions takes longer than an explanation."""
    import shap

    return shap.maskers.Image(f"blur({side // 4},{side // 4})", (side, side, 3))
