"""MedMNIST: download a set by name, and unpack an .npz into class folders."""

import hashlib
import math
import os
import urllib.request
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from PIL import Image

from meddistill.data.listing import MAX_FILES, SPLITS
from meddistill.data.readers.slices import check_size
from meddistill.errors import PassingError, UserError
from meddistill.files import read_json, replacing
from meddistill.progress import progress

PREFIX = "medmnist:"
HOME = "https://zenodo.org/records/10519652/files"


def catalogue() -> dict[str, dict[str, Any]]:
    """File stem, such as bloodmnist_64, to its MD5, classes and licence as MedMNIST publishes them."""
    return {
        name if size == "28" else f"{name}_{size}": {**facts, "md5": md5}
        for name, facts in read_json(Path(__file__).with_suffix(".json")).items()
        for size, md5 in facts["md5"].items()
    }


def known_stem(name: str) -> str:
    stem, sets = name.lower(), catalogue()
    if stem not in sets:
        known = ", ".join(known for known in sets if "_" not in known)
        raise UserError(f"MedMNIST has no set `{name}`. Take one of {known}; add _64, _128 or _224 for larger images.")
    return stem


def fetch(name: str, folder: Path) -> Path:
    stem, sets = known_stem(name), catalogue()
    path = folder / f"{stem}.npz"
    if not path.exists():
        print(f"Downloading {stem} from MedMNIST (Yang et al. 2023; {sets[stem]['licence']})")
        download(f"{os.environ.get('MEDDISTILL_MEDMNIST_URL', HOME)}/{stem}.npz", sets[stem]["md5"], path)
    return path


def download(url: str, md5: str, path: Path) -> None:
    checksum = hashlib.md5(usedforsecurity=False)
    with replacing(path) as scratch:
        try:
            with urllib.request.urlopen(url, timeout=60) as response, scratch.open("wb") as file:
                megabytes = math.ceil(int(response.headers.get("Content-Length", 0)) / 2**20)
                for chunk in progress(iter(lambda: response.read(2**20), b""), "MiB", megabytes or None):
                    checksum.update(chunk)
                    file.write(chunk)
        except OSError as error:
            raise PassingError(
                f"can't download {url} ({error}). Fetch it elsewhere and set `data` to the file."
            ) from error
        if checksum.hexdigest() != md5:
            raise PassingError(f"{url} arrived with the wrong checksum and was discarded. Try again.")


def unpack(archive: Path, folder: Path) -> None:
    """Write `folder`/SPLIT/CLASS/ files, an image at a time, as the large sets don't fit in memory."""
    classes = catalogue().get(archive.stem.lower(), {}).get("classes", [])
    try:
        with zipfile.ZipFile(archive) as members, replacing(folder) as scratch:
            splits = [split for split in SPLITS if f"{split}_images.npy" in members.namelist()]
            if not splits:
                raise ValueError("it has no train_images")
            for split in splits:
                labels = np.stack(list(_rows(members, f"{split}_labels.npy")))
                if labels.size != len(labels) or labels.dtype.kind not in "iu":
                    raise ValueError("its images don't have one whole-number label each")
                pairs = zip(labels.ravel(), _rows(members, f"{split}_images.npy"), strict=True)
                for index, (label, image) in enumerate(progress(pairs, f"Unpacking {split}", len(labels))):
                    name = classes[label] if 0 <= label < len(classes) else str(label)
                    _save(image, scratch / split / name / f"{split}_{index}")
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{archive} is not a single-label MedMNIST file: {error}") from error


def _rows(members: zipfile.ZipFile, name: str) -> Iterator[np.ndarray]:
    with members.open(name) as file:
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        (count, *shape), by_column, dtype = header(file)
        if count > MAX_FILES or dtype.hasobject or (by_column and math.prod(shape) > 1):
            raise ValueError(f"{name} must be a plain C-ordered array of at most {MAX_FILES:,} rows")
        check_size(1, 1, math.prod(shape))
        for _ in range(count):
            yield np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def _save(image: np.ndarray, stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    if image.ndim == 3 and image.shape[-1] > 4:
        import nibabel

        nibabel.save(nibabel.Nifti1Image(image.T[::-1, ::-1], np.eye(4)), stem.with_suffix(".nii"))
    else:
        Image.fromarray(image.squeeze()).save(stem.with_suffix(".png"), compress_level=1)
