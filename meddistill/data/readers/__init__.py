"""The one reader that training and prediction share."""

import logging
import warnings
from contextlib import suppress
from pathlib import Path

from meddistill.config.data import Intensity, ReadingRules
from meddistill.data.readers import dicom, nifti, picture, tiff, version1
from meddistill.data.readers.reasons import plain_reasons
from meddistill.data.readers.slices import Bounds, Slices, Unreadable

# A format is a module with `NAME`, `claims(path)` and `read(path, rules)`. The first that claims a file reads it.
FORMATS = (nifti, dicom, tiff, picture)

# Decoders warn about harmless quirks of single files, and their warnings can quote patient data.
warnings.filterwarnings("ignore", module=r"(pydicom|nibabel|PIL)(\.|$)")
logging.getLogger("pydicom").disabled = logging.getLogger("nibabel.global").disabled = True
logging.getLogger("PIL").setLevel(logging.CRITICAL)


def is_image(path: Path) -> bool:
    return picture.claims(path) or nifti.claims(path) or dicom.claims(path)


def read(path: Path, intensity: Intensity, series_bounds: Bounds | None = None) -> Slices:
    """Decode a file, or raise Unreadable with the reason. A slice of a DICOM series is scaled by `series_bounds`."""
    rules = ReadingRules.of(intensity)
    with plain_reasons("image"):
        if not path.is_file():
            raise Unreadable("it is not a regular file" if path.exists() else "no such file")
        if path.stat().st_size == 0:
            raise Unreadable("the file is empty")
        form = next((form for form in FORMATS if form.claims(path)), picture)
    if rules.version == 1:
        # A file that those readers refused had no answer that must be kept.
        with suppress(Unreadable), plain_reasons(form.NAME):
            return version1.read(path, rules)
    with plain_reasons(form.NAME):
        return dicom.read(path, rules, series_bounds) if form is dicom else form.read(path, rules)
