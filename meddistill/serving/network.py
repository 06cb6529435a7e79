"""Running an exported network."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from meddistill.errors import UserError


class Outputs(NamedTuple):
    logits: np.ndarray
    """N×classes, before calibration."""
    maps: np.ndarray
    """N×classes×h×w: Grad-CAM for each class."""
    features: np.ndarray
    """N×K."""


class Network:
    """One call uses one thread, and calls may run side by side: that beats splitting so small a model."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no other base class.
            raise UserError(f"{path} can't be loaded. Copy the bundle again. ({error})") from error

    def __call__(self, pixels: np.ndarray) -> Outputs:
        """`pixels` is uint8 N×S×S×3, as `prepare` gives them."""
        return Outputs(*self._session.run(Outputs._fields, {"pixels": pixels}))
