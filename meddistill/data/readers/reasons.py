"""Why a file can't be read, in plain words. A decoder's own words mislead, and can quote patient data."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from meddistill.data.readers.slices import Unreadable
from meddistill.errors import UserError

CONVERT = "save it as PNG or TIFF"
# What files with an image's name often turn out to be, by their first bytes.
OTHER_CONTENTS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the image: run `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html)": "a web page, perhaps from a download that failed",
    rb"%PDF": f"a PDF: {CONVERT}",
    rb"GIF8": f"a GIF: {CONVERT}",
    rb"(?s)....ftyp(hei|mif1|avif)": f"a HEIC or AVIF picture: {CONVERT}",
    rb"(?s)....ftyp|RIFF....AVI": "a video: save its frames as pictures",
    rb"(?s)....jP  |\xff\x4f\xff\x51": f"a JPEG 2000 picture: {CONVERT}",
    rb"PK\x03\x04|\x1f\x8b": "compressed as a whole (zip or gzip): unpack it",
    rb"\x89PNG": "a damaged PNG file",
    rb"\xff\xd8\xff": "a damaged JPEG file, or one of more than 8 bits",
}


@contextmanager
def plain_reasons(form: str) -> Iterator[None]:
    """Turn whatever goes wrong while a file of the format `form` is read into Unreadable."""
    try:
        with np.errstate(all="ignore"):
            yield
    except UserError:
        raise
    except PermissionError as error:
        raise Unreadable("you have no permission to read it") from error
    except ModuleNotFoundError as error:
        raise Unreadable(f"reading it needs the package {error.name}: install that") from error
    except Exception as error:  # Decoders raise almost anything on a damaged file.
        # EINVAL comes from following a damaged offset.
        if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:
            raise Unreadable(f"the system can't read it ({error.strerror})") from error
        raise Unreadable(f"the {form} file is damaged or cut short") from error


def other_content(path: Path, otherwise: str) -> Unreadable:
    """The refusal for a file that is not what its name says."""
    with path.open("rb") as file:
        head = file.read(64)
    found = next((what for start, what in OTHER_CONTENTS.items() if re.match(start, head)), None)
    return Unreadable(f"it is {found}" if found else otherwise)
