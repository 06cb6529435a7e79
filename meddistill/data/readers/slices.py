"""What every reader returns, and the limits and intensity rules that they share."""

from dataclasses import dataclass

import cv2
import numpy as np

from meddistill.errors import UserError

MAX_SLICE_PIXELS = 80_000_000
MAX_FILE_PIXELS = 400_000_000
PERCENTILE_SAMPLE = 2_000_000
# ImageJ's colours for the channels of a composite: red, green, blue, grey, cyan, magenta and yellow.
CHANNEL_COLOURS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [0, 1, 1], [1, 0, 1], [1, 1, 0]], np.float32)

Bounds = tuple[float, float]
"""The values that become black and white."""


class Unreadable(UserError):
    """Holds the reason alone: the caller knows the file."""


@dataclass(frozen=True)
class Slices:
    pixels: np.ndarray | list[np.ndarray]
    """uint8, N×H×W or N×H×W×3. A plain picture has N = 1. A list holds pages that differ in shape."""
    kind: str
    """The format and colour mode, for the audit."""
    patient: str = ""
    """DICOM's PatientID as it stands, or the study where it names nobody."""
    pixel_aspect: float = 1.0
    """A pixel's height over its width."""

    def __len__(self) -> int:
        return len(self.pixels)

    def rgb(self, index: int) -> np.ndarray:
        """One slice as uint8 H×W×3, with square pixels."""
        image = np.ascontiguousarray(self.pixels[index])
        if 0.05 < abs(np.log(self.pixel_aspect)) < np.log(20):
            height, width = image.shape[:2]
            stretched = (
                max(width, round(width / self.pixel_aspect)),
                max(height, round(height * self.pixel_aspect)),
            )
            check_size(1, stretched[1], stretched[0])
            image = cv2.resize(image, stretched)
        return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else image


def check_size(count: int, height: int, width: int) -> None:
    """Readers call this on the header, before they decode."""
    if min(count, height, width) < 1:
        raise Unreadable("its header is damaged: it gives no size for the image")
    if height * width > MAX_SLICE_PIXELS:
        raise Unreadable(f"{width}×{height} is past the limit of {MAX_SLICE_PIXELS:,} pixels: tile or shrink it")
    if count * height * width > MAX_FILE_PIXELS:
        raise Unreadable(
            f"{count} slices of {width}×{height} are past the limit of {MAX_FILE_PIXELS:,} pixels: split the file"
        )


def window(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map low..high to 0..255, a slice at a time so that a volume is never copied as floats."""
    result = np.empty(values.shape, np.uint8)
    gain = 255 / (high - low) if high > low else 0.0
    for index, plane in enumerate(values):
        levels = plane.astype(np.float32)
        levels -= low
        levels *= gain
        # fmax also makes NaN black.
        result[index] = np.minimum(np.fmax(levels, 0, out=levels), 255, out=levels).round(out=levels)
    return result


def percentile_range(values: np.ndarray, percentiles: tuple[float, float]) -> Bounds:
    sample = sample_of(values)
    sample = sample[np.isfinite(sample)].astype(np.float64)
    if not sample.size:
        raise Unreadable("none of its pixels is a number")
    low, high = np.percentile(sample, percentiles, overwrite_input=True)
    return (float(low), float(high)) if high > low else (float(sample.min()), float(sample.max()))


def sample_of(values: np.ndarray, part: int = 0, parts: int = 1) -> np.ndarray:
    """Evenly spaced values. The samples of a volume's equal parts make up the sample of the whole."""
    # An odd stride does not fall into step with rows, whose lengths are mostly even.
    stride = parts * values.size // PERCENTILE_SAMPLE | 1
    return values.ravel("K") if stride == 1 else values.flat[-part * values.size % stride :: stride]


def composite(channels: np.ndarray) -> np.ndarray:
    """uint8 N×H×W×C to grey or RGB slices, in which every channel shows."""
    count = channels.shape[-1]
    if count in (1, 3):
        return channels[..., 0] if count == 1 else channels
    if count > len(CHANNEL_COLOURS):
        raise Unreadable(
            f"it has {count} channels, and one picture can show {len(CHANNEL_COLOURS)}: save only those that matter"
        )
    colours = CHANNEL_COLOURS[:count] / CHANNEL_COLOURS[:count].sum(axis=0).clip(1)
    return np.stack([(plane @ colours).round().astype(np.uint8) for plane in channels])
