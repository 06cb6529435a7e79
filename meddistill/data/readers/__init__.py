"""The one reader that training and prediction share."""

import warnings
from pathlib import Path

from meddistill.config.data import Intensity
from meddistill.data.readers import dicom, nifti, picture
from meddistill.data.readers.slices import Slices, Unreadable

# A format is a module with `claims(path)` and `read(path, intensity)`. The first that claims a file reads it.
FORMATS = (nifti, dicom, picture)

# Decoders warn about harmless quirks of single files, and their warnings can quote patient data.
warnings.filterwarnings("ignore", module=r"(pydicom|nibabel|PIL)(\.|$)")


def is_image(path: Path) -> bool:
    return picture.claims(path) or nifti.claims(path) or dicom.claims(path)


def read(path: Path, intensity: Intensity) -> Slices:
    """Decode a file, or raise Unreadable with the reason."""
    try:
        if not path.is_file():
            raise Unreadable("no such file")
        if path.stat().st_size == 0:
            raise Unreadable("the file is empty")
        return next((form for form in FORMATS if form.claims(path)), picture).read(path, intensity)
    except Unreadable:
        raise
    except Exception as error:  # Decoders raise almost anything on a damaged file.
        detail = " ".join(str(error).split()) or type(error).__name__
        raise Unreadable(f"it is damaged, or of a kind that is not supported ({detail})") from error
