"""DICOM: compressed or not, one frame or many, with or without a file extension."""

from pathlib import Path
from typing import Any

import numpy as np

from meddistill.config.data import ReadingRules
from meddistill.data.readers import greyscale, header, worker
from meddistill.data.readers.reasons import other_content
from meddistill.data.readers.slices import Bounds, Slices, Unreadable, check_size, percentile_range, window
from meddistill.data.readers.tags import frame_item, look_up, numbers, text

NAME = "DICOM"
# Old files have no preamble, and start with a little-endian tag of group 0002 or 0008.
BARE_STARTS = (b"\x02\x00", b"\x08\x00")
SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")


def claims(path: Path) -> bool:
    if path.suffix.lower() in (".dcm", ".dicom", ".ima"):
        return True
    with path.open("rb") as file:
        head = file.read(132)
    return head[128:] == b"DICM" or (not path.suffix and head[:2] in BARE_STARTS)


def read(path: Path, rules: ReadingRules, series_bounds: Bounds | None = None) -> Slices:
    file = load(path)
    pixels = frames(file)
    if pixels.ndim == 4:
        if pixels.dtype != np.uint8:
            pixels = window(pixels, *percentile_range(pixels, rules.percentiles))
    elif file.PhotometricInterpretation == "PALETTE COLOR":
        pixels = _palette(pixels, file)
    else:
        pixels = greyscale.display(pixels, file, rules, series_bounds)
    kind = f"DICOM {text(file, 'Modality')}".strip()
    if purpose := header.auxiliary(file):
        kind += f" {purpose}"
    return Slices(pixels, kind, header.patient_or_study(file), _aspect(file))


def load(path: Path) -> Any:
    """The data set of a file that holds an image within the limits."""
    import pydicom

    try:
        file = pydicom.dcmread(path, defer_size="1 MB", force=True)
    except (ValueError, EOFError, NotImplementedError) as error:
        raise other_content(path, "the DICOM file is damaged or cut short") from error
    if what := header.not_a_scan(file):
        raise Unreadable(f"it is a DICOM {what}, not a scan")
    if not any(key in file for key in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        if file.preamble or "SOPClassUID" in file:
            raise Unreadable("the DICOM file holds no pixels: it is cut short or damaged, or they were removed")
        raise other_content(path, "it is not a DICOM file")
    if not file.file_meta.get("TransferSyntaxUID"):
        implicit, little = file.original_encoding
        uid = pydicom.uid
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    check_size(*_shape(file))
    return file


def frames(file: Any) -> np.ndarray:
    """The stored values, N×H×W or N×H×W×3."""
    from pydicom.pixels import get_decoder

    syntax = file.file_meta.TransferSyntaxUID
    if not syntax.is_valid:
        raise Unreadable("its header is damaged: it names no transfer syntax")
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError as error:
        raise Unreadable(f"its transfer syntax ({syntax.name}) is not supported: export it uncompressed") from error
    if not decoder.is_available:
        raise Unreadable(f"no decoder is installed for its transfer syntax ({syntax.name}): export it uncompressed")
    if syntax.is_compressed:
        (pixels,), _ = worker.isolated(NAME, _decompress, Path(file.filename))
    else:
        pixels = file.pixel_array
    return pixels.reshape(-1, file.Rows, file.Columns, *([3] if file.SamplesPerPixel == 3 else []))


def _decompress(path: Path) -> worker.Decoded:
    from pydicom.encaps import generate_frames
    from pydicom.uid import JPEGExtended12Bit

    file = load(path)
    count, height, width = _shape(file)
    worker.allow(count * height * width * min(file.SamplesPerPixel, 3))
    if file.file_meta.TransferSyntaxUID == JPEGExtended12Bit and file.BitsStored > 8:
        # pydicom's only plugin for 12-bit JPEG is under the GPL.
        from imagecodecs import jpeg8_decode

        return [np.stack([jpeg8_decode(one) for one in generate_frames(file.PixelData, number_of_frames=count)])], ""
    return [file.pixel_array], ""


def _shape(file: Any) -> tuple[int, int, int]:
    return int(file.get("NumberOfFrames") or 1), file.Rows, file.Columns


def _palette(indices: np.ndarray, file: Any) -> np.ndarray:
    """PS3.3 C.7.6.3.1.5. The palette gives the colours as they are to be seen, so they are not stretched."""
    from pydicom.pixels import apply_color_lut

    length, first, _ = descriptor = file.RedPaletteColorLookupTableDescriptor
    entries = np.arange(length or 2**16) + first
    if "RedPaletteColorLookupTableData" in file:  # pydicom's function wraps 16-bit indices into 8-bit entries.
        tables = [file.get(f"{colour}PaletteColorLookupTableData") for colour in ("Red", "Green", "Blue")]
        colours = np.stack([look_up(entries, descriptor, table, file) for table in tables], axis=-1)
    else:
        colours = apply_color_lut(entries, file)[:, :3]
    colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    return np.stack([colours.take(frame.astype(np.int32) - first, axis=0, mode="clip") for frame in indices])


def _aspect(file: Any) -> float:
    measures = frame_item(file, 0, "PixelMeasuresSequence")
    for spacing in (numbers(measures, "PixelSpacing"), *(numbers(file, keyword) for keyword in SPACINGS)):
        if len(spacing) == 2 and min(spacing) > 0:
            return spacing[0] / spacing[1]
    return 1.0
