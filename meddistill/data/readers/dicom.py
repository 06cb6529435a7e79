"""DICOM: compressed or not, one frame or many, with or without a file extension."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from meddistill.config.data import Intensity
from meddistill.data.readers.slices import Slices, Unreadable, check_size, percentile_range, window

# Old files have no preamble, and start with a little-endian tag of group 0002 or 0008.
BARE_STARTS = (b"\x02\x00", b"\x08\x00")
# What anonymizers leave as the id. Taken at its word, it would make one patient of everyone.
NOBODY = re.compile(r"|anon(ymous|ymi[sz]ed)?|unknown|none|removed|n/?a", re.IGNORECASE)


def claims(path: Path) -> bool:
    if path.suffix.lower() in (".dcm", ".dicom", ".ima"):
        return True
    with path.open("rb") as file:
        head = file.read(132)
    return head[128:] == b"DICM" or (not path.suffix and head[:2] in BARE_STARTS)


def read(path: Path, intensity: Intensity) -> Slices:
    import pydicom

    file = pydicom.dcmread(path, defer_size="1 MB", force=True)
    if not any(key in file for key in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise Unreadable("it holds no DICOM image (a report, a plan, an index or a damaged file)")
    if file.get("Modality") == "SEG":
        raise Unreadable("it is a DICOM segmentation mask, not a scan")
    if "TransferSyntaxUID" not in file.file_meta:
        implicit, little = file.original_encoding
        uid = pydicom.uid
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    check_size(int(file.get("NumberOfFrames") or 1), file.Rows, file.Columns)
    pixels = file.pixel_array.reshape(-1, file.Rows, file.Columns, *([3] if file.SamplesPerPixel == 3 else []))
    if file.PhotometricInterpretation == "PALETTE COLOR":
        pixels = pydicom.pixels.apply_color_lut(pixels, file)[..., :3]
    if pixels.ndim == 3:
        pixels = _grey(pixels, file, intensity)
    elif pixels.dtype != np.uint8:
        pixels = window(pixels, *percentile_range(pixels, intensity.percentiles))
    spacing = file.get("PixelSpacing") or file.get("PixelAspectRatio") or (1, 1)
    aspect = float(spacing[0]) / float(spacing[1]) if min(spacing) > 0 else 1.0
    patient = str(file.get("PatientID") or "").strip()
    if NOBODY.fullmatch(patient):
        patient = str(file.get("StudyInstanceUID") or "")
    return Slices(pixels, f"DICOM {file.get('Modality', '')}".strip(), patient, aspect)


def _grey(pixels: np.ndarray, file: Any, intensity: Intensity) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut

    modality = str(file.get("Modality", "")).lower() if intensity.modality == "auto" else intensity.modality
    negative = file.PhotometricInterpretation == "MONOCHROME1"
    if modality != "mr" and modality != "ct" and file.get("BitsStored") == 8 and pixels.dtype == np.uint8:
        return 255 - pixels if negative else pixels
    values = np.empty(pixels.shape, np.float32)
    for index, frame in enumerate(pixels):
        values[index] = apply_modality_lut(frame, _rescale(file, index))
    if modality == "ct":
        shown = window(values, *intensity.ct_window)
        return 255 - shown if negative else shown
    if negative:
        np.subtract(values.max(), values, out=values)
    return window(values, *percentile_range(values, intensity.percentiles))


def _rescale(file: Any, frame: int) -> Any:
    """Enhanced multi-frame files keep slope and intercept in a functional group."""
    own = file.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for group in [*own, *file.get("SharedFunctionalGroupsSequence", [])]:
        if group.get("PixelValueTransformationSequence"):
            return group.PixelValueTransformationSequence[0]
    return file
