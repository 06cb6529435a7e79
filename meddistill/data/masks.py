"""Telling masks and other annotations from the images that they lie among."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

import numpy as np

from meddistill.config.data import Intensity
from meddistill.data.readers import is_image, read
from meddistill.data.readers.slices import Unreadable

MASK_FOLDER = re.compile(r"(.*[ _-])?(masks?|segmentations?|ground[ _-]?truth|superpixels)|gt|segs?", re.IGNORECASE)
MASK_FILE = re.compile(
    r"(^|[ _.-])(masks?|seg|segmentation|gt|superpixels|label[ _-]?map)([ _-]?\d+)?(\.\w+)+$|^mask[ _-]", re.IGNORECASE
)
# `seg` is also the segmented neutrophil.
ALSO_A_CLASS = re.compile(r"gt|segs?|(with|without|no)[ _-]mask", re.IGNORECASE)
IMAGE_FOLDERS = {"image", "images", "img", "imgs"}
MOST_LEVELS = 32
FLAT_FROM = 0.85


def why_mask(path: Path, root: Path) -> str:
    """Why a file under `root` is taken for a mask. Empty if it is not."""
    name, folder = path.name, root
    for part in path.parts[len(root.parts) : -1]:
        if ALSO_A_CLASS.fullmatch(part) and _is_class(folder / part, (folder / part).stat().st_mtime_ns):
            name = re.sub(re.escape(part), "", name, count=1, flags=re.IGNORECASE)
        elif MASK_FOLDER.fullmatch(part):
            return "named like a mask"
        folder /= part
    if MASK_FILE.search(name):
        return "named like a mask"
    if path.name in _maps(path.parent, path.parent.stat().st_mtime_ns):
        return "a mask or map of the image beside it"
    return ""


def stem(name: str) -> str:
    """A file's name without its extension. The dots of a DICOM UID start none."""
    return re.sub(r"\.(nii\.gz|[a-z][a-z0-9]{1,4})$", "", name, flags=re.IGNORECASE)


@lru_cache(maxsize=256)
def _is_class(folder: Path, changed_ns: int) -> bool:
    if any(other.name.lower() in IMAGE_FOLDERS for other in folder.parent.iterdir()):
        return False
    images = sorted(path for path in folder.rglob("[!.]*") if path.is_file() and is_image(path))
    return not any(map(_looks_drawn, images[:3]))


@lru_cache(maxsize=256)
def _maps(folder: Path, changed_ns: int) -> frozenset[str]:
    """Files such as `a_lesion.png` beside `a.jpg`, where the first of each ending looks drawn and its image doesn't."""
    files = {stem(path.name): path for path in sorted(folder.iterdir())}
    pairs = defaultdict(list)
    for name, path in files.items():
        for cut in re.finditer(r"[ _.-](?=\d*[A-Za-z])", name):
            if image := files.get(name[: cut.start()]):
                pairs[re.sub(r"\d", "", name[cut.end() :])].append((path, image))
    found: set[str] = set()
    for own in pairs.values():
        if all(path.is_file() and is_image(path) for path in own[0]):
            extra, image = own[0]
            if _looks_drawn(extra) and _looks_drawn(image) is False:
                found.update(path.name for path, _ in own)
    return frozenset(found)


def _looks_drawn(path: Path) -> bool | None:
    """Whether an image has few levels, or is made of flat areas. None if it can't be read."""
    try:
        slices = read(path, Intensity())
        image = slices.rgb(len(slices) // 2)
    except Unreadable:
        return None
    flat = (image[:, 1:] == image[:, :-1]).all(axis=2)
    return bool(np.count_nonzero(np.bincount(image.ravel())) <= MOST_LEVELS or flat.sum() >= FLAT_FROM * flat.size)
