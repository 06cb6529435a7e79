"""Telling that an image is unlike the training data, by its appearance and by the model's features."""

from functools import cached_property

import cv2
import numpy as np
from pydantic import BaseModel

AXES = 24
# The limit lies well beyond nearly all validation images, as a new patient should not be flagged.
FAMILIAR_QUANTILE, MARGIN = 0.98, 1.3


class Detector(BaseModel):
    """A Gaussian with its own variance along the main axes, and one for all other directions."""

    mean: list[float]
    axes: list[list[float]]
    variances: list[float]
    rest: float
    limit: float = 1.0

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.array(self.mean), np.array(self.axes), np.array(self.variances)

    def distance(self, values: np.ndarray) -> np.ndarray:
        """The Mahalanobis distance of …×K values over the limit: above 1 is unfamiliar."""
        mean, axes, variances = self._arrays
        centred = values - mean
        along = (centred @ axes.T) ** 2
        beside = np.maximum((centred**2).sum(-1) - along.sum(-1), 0)
        return np.sqrt((along / variances).sum(-1) + beside / self.rest) / self.limit

    @classmethod
    def fit(cls, seen: np.ndarray, held_out: np.ndarray) -> "Detector":
        variances, axes = np.linalg.eigh(np.cov(seen.T, bias=True))
        variances = variances.clip(0) + 1e-4 * variances.mean() + 1e-9
        kept = min(AXES, len(variances) - 1, len(seen) // 4 + 1)
        detector = cls(
            mean=seen.mean(0).tolist(),
            axes=axes.T[-kept:].round(7).tolist(),
            variances=variances[-kept:].tolist(),
            rest=variances[:-kept].mean(),
        )
        limit = MARGIN * float(np.quantile(detector.distance(held_out), FAMILIAR_QUANTILE))
        return detector.model_copy(update={"limit": max(limit, 1e-6)})


def appearance(image: np.ndarray) -> np.ndarray:
    """Colour and texture at three scales of a prepared image. Features alone can miss what no class depends on."""
    mean, spread = (values.ravel() for values in cv2.meanStdDev(image))
    grey, detail = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), []
    for _ in range(3):
        detail.append(cv2.norm(grey[1:, 1:], grey[:-1, :-1], cv2.NORM_L1) / grey.size)
        grey = cv2.pyrDown(grey)
    return np.concatenate([mean / 64, np.log1p(spread), np.log1p(detail)])
