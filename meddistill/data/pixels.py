"""The one preprocessing function that training and prediction share."""

import hashlib

import cv2
import numpy as np

from meddistill.config.data import PixelRules
from meddistill.files import digest


def prepare(image: np.ndarray, rules: PixelRules) -> np.ndarray:
    """uint8 H×W×3 to uint8 size×size×3."""
    filtered = median(image, rules.median)
    return square(equalize(filtered) if rules.equalize else filtered, rules)


def pixel_key(image: np.ndarray) -> str:
    return digest(image.shape, hashlib.sha256(np.ascontiguousarray(image).data).hexdigest())


def median(image: np.ndarray, kind: str) -> np.ndarray:
    if kind == "channel":
        return cv2.medianBlur(image, 3)
    if kind == "cube":  # MATLAB's medfilt3, which mixes the colour channels too.
        from scipy.ndimage import median_filter

        return median_filter(image, size=3, mode="reflect")
    return image


def equalize(image: np.ndarray) -> np.ndarray:
    """Equalize brightness and leave the colour differences alone."""
    ycrcb = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)
    ycrcb[..., 0] = cv2.equalizeHist(ycrcb[..., 0])
    return cv2.cvtColor(ycrcb, cv2.COLOR_YCrCb2RGB)


def square(image: np.ndarray, rules: PixelRules) -> np.ndarray:
    height, width = (max(1, round(side * rules.crop)) for side in image.shape[:2])
    if rules.aspect == "crop":
        height = width = min(height, width)
    image = image[_centred(height, image.shape[0]), _centred(width, image.shape[1])]

    size = rules.size
    longest = max(height, width)
    fitted = [max(1, round(size * side / longest)) if rules.aspect == "pad" else size for side in (height, width)]
    method = cv2.INTER_AREA if longest > size else cv2.INTER_LINEAR
    result = np.zeros((size, size, 3), np.uint8)
    result[_centred(fitted[0], size), _centred(fitted[1], size)] = cv2.resize(image, fitted[::-1], interpolation=method)
    return result


def _centred(length: int, within: int) -> slice:
    start = (within - length) // 2
    return slice(start, start + length)
