"""The readers that bundles of format 1 were trained with. Their answers must never change, faults included."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageSequence

from meddistill.config.data import ReadingRules
from meddistill.data.readers import dicom, nifti, picture
from meddistill.data.readers.slices import Slices, Unreadable, check_size, percentile_range, window
from meddistill.data.readers.tags import frame_item

PHOTOMETRIC_TAG, WHITE_IS_ZERO = 262, 0


def read(path: Path, rules: ReadingRules) -> Slices:
    if nifti.claims(path):
        return _nifti(path, rules)
    return _dicom(path, rules) if dicom.claims(path) else _picture(path, rules)


def _nifti(path: Path, rules: ReadingRules) -> Slices:
    volume = nifti.load(path)
    if volume.get_data_dtype().kind not in "iuf":
        raise Unreadable("its voxels are not real numbers")
    values = volume.get_fdata(dtype=np.float32).reshape(*(*volume.shape, 1, 1)[:3], -1, 1)
    stack, aspect = nifti.as_slices(values, volume.affine)
    return nifti.scaled(stack[..., 0], aspect, rules)


def _dicom(path: Path, rules: ReadingRules) -> Slices:
    from pydicom.pixels import apply_color_lut

    file = dicom.load(path)
    pixels = dicom.frames(file)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, file)[..., :3]
    if pixels.ndim == 3:
        pixels = _grey(pixels, file, rules)
    elif pixels.dtype != np.uint8:
        pixels = window(pixels, *percentile_range(pixels, rules.percentiles))
    spacing = file.get("PixelSpacing") or file.get("PixelAspectRatio") or (1, 1)
    return Slices(pixels, dicom.NAME, pixel_aspect=float(spacing[0]) / float(spacing[1]) if min(spacing) > 0 else 1.0)


def _grey(pixels: np.ndarray, file: Any, rules: ReadingRules) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut

    modality = str(file.get("Modality", "")).lower() if rules.modality == "auto" else rules.modality
    negative = file.PhotometricInterpretation == "MONOCHROME1"
    if modality not in ("mr", "ct") and file.get("BitsStored") == 8 and pixels.dtype == np.uint8:
        return 255 - pixels if negative else pixels
    values = np.empty(pixels.shape, np.float32)
    for index, frame in enumerate(pixels):
        values[index] = apply_modality_lut(frame, frame_item(file, index, "PixelValueTransformationSequence"))
    if modality == "ct":
        shown = window(values, *rules.ct_window)
        return 255 - shown if negative else shown
    if negative:
        np.subtract(values.max(), values, out=values)
    return window(values, *percentile_range(values, rules.percentiles))


def _picture(path: Path, rules: ReadingRules) -> Slices:
    with picture.load(path) as image:
        if image.format != "TIFF":
            return picture.read(path, rules)
        size = image.size
        check_size(getattr(image, "n_frames", 1), image.height, image.width)
        if picture.has_deep_colour(image):
            pixels = picture.deep_colour(path)[None]
        else:
            pixels = np.stack([picture.page(page) for page in ImageSequence.Iterator(image) if page.size == size])
        if pixels.dtype != np.uint8:
            pixels = window(pixels, *percentile_range(pixels, rules.percentiles))
            if getattr(image, "tag_v2", {}).get(PHOTOMETRIC_TAG) == WHITE_IS_ZERO:
                pixels = 255 - pixels
    return Slices(pixels, "TIFF")
