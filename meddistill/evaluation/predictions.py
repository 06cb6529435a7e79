"""A model's answers on held-out images. Metrics, intervals and selection read nothing else."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from meddistill.serving.calibration import decide

VAL_LOGITS = "val_logits.npy"
"""In a trained model's folder."""


@dataclass(frozen=True)
class Predictions:
    log_probabilities: np.ndarray
    """N×classes, calibrated."""
    labels: np.ndarray
    groups: np.ndarray
    costs: list[float] | None = None

    @cached_property
    def called(self) -> np.ndarray:
        return decide(self.log_probabilities, self.costs)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return np.exp(self.log_probabilities)

    @property
    def confidence(self) -> np.ndarray:
        """The probability of the class that was called."""
        return self.probabilities[np.arange(len(self.labels)), self.called]

    @property
    def class_count(self) -> int:
        return self.log_probabilities.shape[1]

    def __getitem__(self, rows: np.ndarray) -> "Predictions":
        return replace(
            self, log_probabilities=self.log_probabilities[rows], labels=self.labels[rows], groups=self.groups[rows]
        )
