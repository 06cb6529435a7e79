"""NIfTI volumes, as slices in one orientation however the voxels are stored."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from meddistill.config.data import ReadingRules
from meddistill.data.readers.greyscale import AIR_HU
from meddistill.data.readers.reasons import other_content
from meddistill.data.readers.slices import Slices, Unreadable, check_size, composite, percentile_range, window

NAME, CT = "NIfTI", "NIfTI CT"
DEFLATE_RATIO = 1032
"""The most that gzip can compress."""


def claims(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def read(path: Path, rules: ReadingRules) -> Slices:
    volume = load(path)
    # The fourth axis is time. The fifth holds the components of a vector, which are channels.
    shape = (*volume.shape, 1, 1, 1)
    dtype = volume.get_data_dtype()
    if dtype.names:
        colours = np.asanyarray(volume.dataobj)
        values = np.stack([colours[name] for name in "RGB"], axis=-1).reshape(*shape[:3], -1, 3)
    else:
        values = np.abs(volume.dataobj) if dtype.kind == "c" else volume.get_fdata(dtype=np.float32)
        values = values.reshape(*shape[:4], -1)
    stack, aspect = as_slices(values, _affine(volume))
    if dtype.names:
        return Slices(stack, f"{NAME} RGB", pixel_aspect=aspect)
    if stack.shape[-1] > 1:
        levels = window(stack, *percentile_range(stack, rules.percentiles))
        return Slices(composite(levels), f"{NAME} vector", pixel_aspect=aspect)
    return scaled(stack[..., 0], aspect, rules)


def load(path: Path) -> Any:
    """A volume within the limits, with its voxels still on disk."""
    import nibabel

    zipped = path.suffix.lower() == ".gz"
    try:
        volume: Any = nibabel.load(path, mmap=False)
    except nibabel.filebasedimages.ImageFileError as error:
        with path.open("rb") as file:
            is_gzip = file.read(2) == b"\x1f\x8b"
        if is_gzip and zipped:
            raise Unreadable("it is not a NIfTI file, or its header is damaged") from error
        hint = ": its name ends in .gz, but it is not compressed" if zipped else ", or its header is damaged"
        raise other_content(path, f"it is not a NIfTI file{hint}") from error
    if not isinstance(volume, nibabel.Nifti1Image):
        raise Unreadable("it is a CIFTI file of surface data, not a volume")
    shape = (*volume.shape, 1, 1)
    check_size(math.prod(shape[2:]), shape[0], shape[1])
    if math.prod(shape) * volume.get_data_dtype().itemsize > path.stat().st_size * (DEFLATE_RATIO if zipped else 1):
        raise Unreadable("the NIfTI file is cut short: its header promises more voxels than it holds")
    return volume


def as_slices(values: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, float]:
    """X×Y×Z×time×C voxels as N×H×W×C slices, with a pixel's height over its width."""
    import nibabel

    orientation = nibabel.io_orientation(affine)
    values = nibabel.apply_orientation(values, orientation)
    spacing = nibabel.affines.voxel_sizes(affine)[np.argsort(orientation[:, 0])]

    # Axial, unless the volume is a thin stack in another plane.
    sides = values.shape[:3]
    thinnest = int(np.argmin(sides))
    across = thinnest if 2 * sides[thinnest] <= sides[2] and 2 * sides[thinnest] <= sorted(sides)[1] else 2
    columns, rows = (axis for axis in range(3) if axis != across)
    # Reversing both axes gives the radiologist's view: front or head at the top, the patient's right on the left.
    stack = values.transpose(3, across, rows, columns, 4)[:, :, ::-1, ::-1]
    return stack.reshape(-1, *stack.shape[2:]), float(spacing[rows] / spacing[columns])


def scaled(stack: np.ndarray, aspect: float, rules: ReadingRules) -> Slices:
    """NIfTI names no modality. Only CT has a body of values near air's -1000."""
    is_ct = rules.nifti_is_ct if rules.modality == "auto" else rules.modality == "ct"
    if is_ct is None:
        is_ct = percentile_range(stack, (2, 100))[0] < AIR_HU
    bounds = rules.ct_window if is_ct else percentile_range(stack, rules.percentiles)
    return Slices(window(stack, *bounds), CT if is_ct else NAME, pixel_aspect=aspect)


def _affine(volume: Any) -> np.ndarray:
    """The sform, the qform or the voxel sizes: the first that spans the space. Writers often leave one as zeros."""
    if _spans_space(volume.affine):
        return volume.affine
    qform, _ = volume.get_qform(coded=True)
    for affine in (qform, volume.header.get_base_affine()):
        if affine is not None and _spans_space(affine):
            return affine
    return np.diag([-1.0, 1, 1, 1])


def _spans_space(affine: np.ndarray) -> bool:
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)
