"""DICOM's greyscale pipeline (PS3.3 C.11): padding, modality LUT, VOI LUT and presentation LUT."""

from typing import Any, Literal

import numpy as np

from meddistill.config.data import ReadingRules
from meddistill.data.readers.slices import Bounds, percentile_range, sample_of, window
from meddistill.data.readers.tags import frame_item, look_up, numbers, text

RADIOGRAPHS = ("CR", "DX", "MG", "IO", "PX")
AIR_HU = -500
# Rescale types that a scanner writes for Hounsfield units. US is "unspecified".
HOUNSFIELD = ("", "HU", "HU_MOD", "US")


def scaling(file: Any, rules: ReadingRules) -> Literal["hounsfield", "voi", "as stored", "percentiles"]:
    """How a grey file's values become levels, judged by its header alone."""
    modality = text(file, "Modality").upper() if rules.modality == "auto" else rules.modality.upper()
    if modality == "CT" and _in_hounsfield_units(file, insist=rules.modality == "ct"):
        return "hounsfield"
    if modality in RADIOGRAPHS:
        return "voi"
    return "as stored" if modality != "MR" and _eight_bits(file) else "percentiles"


def display(pixels: np.ndarray, file: Any, rules: ReadingRules, series_bounds: Bounds | None) -> np.ndarray:
    """Stored N×H×W values as uint8, with the densest matter white."""
    how, sign = scaling(file, rules), _sign(file)
    if how == "voi":
        shown = _radiograph(pixels, file)
        # A window that shows nothing was meant for other pixels.
        if shown is not None and shown.min() < shown.max():
            return shown
        how = "as stored" if _eight_bits(file) else "percentiles"
    if how == "as stored":
        return np.where(_padding(pixels, file), 0, pixels if sign > 0 else 255 - pixels).astype(np.uint8)
    values = brightness(pixels, file)
    if how == "hounsfield":
        return window(values, *sorted(sign * end for end in rules.ct_window))
    return window(values, *(series_bounds or bounds(sample_of(values), rules)))


def brightness(pixels: np.ndarray, file: Any) -> np.ndarray:
    """Rescaled float32 values that rise towards white. Padding is NaN, which `window` shows as black."""
    values = np.empty(pixels.shape, np.float32)
    for index, frame in enumerate(pixels):
        values[index] = _rescaled(frame, file, index)
    values *= _sign(file)
    values[_padding(pixels, file)] = np.nan
    return values


def bounds(sample: np.ndarray, rules: ReadingRules) -> Bounds:
    """Padding counts as the darkest true value, so a scan reads alike whether its background is tagged or black."""
    darkest = np.nan_to_num(np.fmin.reduce(sample))
    return percentile_range(np.fmax(sample, darkest), rules.percentiles)


def _sign(file: Any) -> int:
    """MONOCHROME1 and INVERSE say the same thing (C.8.11.3.1.2), so together they invert once."""
    inverse = text(file, "PresentationLUTShape").upper() == "INVERSE"
    return -1 if inverse or file.PhotometricInterpretation == "MONOCHROME1" else 1


def _eight_bits(file: Any) -> bool:
    return file.get("BitsAllocated") == file.get("BitsStored") == 8 and not file.get("PixelRepresentation")


def _padding(pixels: np.ndarray, file: Any) -> np.ndarray | bool:
    """C.7.5.1.1.2: one stored value, or a range of them."""
    prefix = {"f4": "Float", "f8": "DoubleFloat"}.get(pixels.dtype.str[1:], "")
    ends = numbers(file, f"{prefix}PixelPaddingValue")
    if not ends:
        return False
    ends += numbers(file, f"{prefix}PixelPaddingRangeLimit")
    if pixels.dtype.itemsize == 2:  # Writers often give these attributes the wrong sign: 63536 for -2000.
        ends = np.array(ends).astype(np.int64).astype(pixels.dtype).tolist()
    return (pixels >= min(ends)) & (pixels <= max(ends))


def _rescale(file: Any, frame: int) -> tuple[float, float]:
    """Slope and intercept. One that is absent or empty changes nothing."""
    item = frame_item(file, frame, "PixelValueTransformationSequence")
    slope, intercept = numbers(item, "RescaleSlope") or [1], numbers(item, "RescaleIntercept") or [0]
    return slope[0] or 1, intercept[0]


def _rescaled(frame: np.ndarray, file: Any, index: int) -> np.ndarray:
    if table := _table(file, "ModalityLUTSequence"):
        return look_up(frame, table.LUTDescriptor, table.LUTData, file).astype(np.float64)
    slope, intercept = _rescale(file, index)
    return frame if (slope, intercept) == (1, 0) else frame.astype(np.float64) * slope + intercept


def _table(item: Any, sequence: str) -> Any:
    return next((one for one in item.get(sequence) or [] if one.get("LUTDescriptor") and one.get("LUTData")), None)


def _in_hounsfield_units(file: Any, insist: bool) -> bool:
    """A screen capture or an iodine map is tagged CT too. It has no rescale, no room for air, or another unit."""
    item = frame_item(file, 0, "PixelValueTransformationSequence")
    bits, (slope, intercept) = file.get("BitsStored") or file.BitsAllocated, _rescale(file, 0)
    lowest = -(2 ** (bits - 1)) if file.get("PixelRepresentation") or bits > 16 else 0
    has_air = lowest * slope + intercept < AIR_HU
    if insist:
        return has_air or bits > 8
    stated = bits > 8 and bool(numbers(item, "RescaleIntercept"))
    unit = text(item, "RescaleType").upper()
    return (has_air or stated) and (unit in HOUNSFIELD or unit.startswith("HOUNSFIELD"))


def _radiograph(pixels: np.ndarray, file: Any) -> np.ndarray | None:
    """As the file asks to be shown, or None if it doesn't say."""
    shown = np.empty(pixels.shape, np.uint8)
    for index, frame in enumerate(pixels):
        shares = _voi(_rescaled(frame, file, index), frame_item(file, index, "FrameVOILUTSequence"), file)
        if shares is None:
            return None
        shown[index] = (255 * (shares if _sign(file) > 0 else 1 - shares)).round()
    shown[_padding(pixels, file)] = 0
    return shown


def _voi(values: np.ndarray, item: Any, file: Any) -> np.ndarray | None:
    """C.11.2: from 0 to 1, by the first VOI LUT or else the first window."""
    if table := _table(item, "VOILUTSequence"):
        length, first, bits = descriptor = table.LUTDescriptor
        used = int(look_up(np.arange(length or 2**16) + first, descriptor, table.LUTData, file).max()).bit_length()
        # Some devices declare 16 bits for a table of 12.
        depth = bits if 0 <= bits - used < 2 else max(used, 1)
        return look_up(values, descriptor, table.LUTData, file) / (2**depth - 1)
    centres, widths = numbers(item, "WindowCenter"), numbers(item, "WindowWidth")
    function = text(item, "VOILUTFunction").upper()
    if not centres or not widths or widths[0] <= (0 if function in ("SIGMOID", "LINEAR_EXACT") else 1):
        return None
    centre, width = centres[0], widths[0]
    if function == "SIGMOID":
        return 1 / (1 + np.exp(-4 * (values - centre) / width))
    if function != "LINEAR_EXACT":
        centre, width = centre - 0.5, width - 1
    return ((values - centre) / width + 0.5).clip(0, 1)
