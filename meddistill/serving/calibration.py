"""From a network's logits to probabilities, and from probabilities to a label."""

import numpy as np
from pydantic import BaseModel, Field


class Calibration(BaseModel):
    """Probabilities are softmax(logits / temperature + bias)."""

    temperature: float = Field(gt=0)
    bias: list[float] | None = None

    def log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return log_softmax(logits / self.temperature + np.array(self.bias or 0.0))


def decide(log_probabilities: np.ndarray, costs: list[float] | None) -> np.ndarray:
    """The class whose probability, times the cost of missing it, is largest."""
    return weigh(log_probabilities, costs).argmax(-1)


def weigh(log_probabilities: np.ndarray, costs: list[float] | None) -> np.ndarray:
    return log_probabilities + np.log(costs or 1)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
