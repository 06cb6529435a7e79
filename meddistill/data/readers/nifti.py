"""NIfTI volumes, as slices in one orientation however the voxels are stored."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from meddistill.config.data import Intensity
from meddistill.data.readers.slices import Slices, Unreadable, check_size, percentile_range, window

# NIfTI names no modality. Only CT has a body of values near air's -1000.
AIR_HU = -500


def claims(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def read(path: Path, intensity: Intensity) -> Slices:
    import nibabel

    volume: Any = nibabel.load(path, mmap=False)
    if not isinstance(volume, nibabel.Nifti1Image) or volume.get_data_dtype().kind not in "iuf":
        raise Unreadable("not a NIfTI volume of real numbers")
    shape = (*volume.shape, 1, 1)
    check_size(math.prod(shape[2:]), shape[0], shape[1])
    orientation = nibabel.io_orientation(volume.affine)
    values = volume.get_fdata(dtype=np.float32).reshape(*shape[:3], -1)
    values = nibabel.apply_orientation(values, orientation)
    spacing = nibabel.affines.voxel_sizes(volume.affine)[np.argsort(orientation[:, 0])]

    # Axial, unless the volume is a thin stack in another plane.
    sides = values.shape[:3]
    thinnest = int(np.argmin(sides))
    across = thinnest if 2 * sides[thinnest] <= sides[2] and 2 * sides[thinnest] <= sorted(sides)[1] else 2
    columns, rows = (axis for axis in range(3) if axis != across)
    # Reversing both axes gives the radiologist's view: front or head at the top, the patient's right on the left.
    stack = values.transpose(3, across, rows, columns)[..., ::-1, ::-1].reshape(-1, sides[rows], sides[columns])

    is_ct = intensity.modality == "ct" or (
        intensity.modality == "auto" and percentile_range(stack, (2, 100))[0] < AIR_HU
    )
    bounds = intensity.ct_window if is_ct else percentile_range(stack, intensity.percentiles)
    aspect = float(spacing[rows] / spacing[columns])
    return Slices(window(stack, *bounds), "NIfTI CT" if is_ct else "NIfTI", pixel_aspect=aspect)
