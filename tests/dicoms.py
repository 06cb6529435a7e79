"""DICOM files for tests."""

import numpy as np
import pydicom
from helpers import texture
from pydicom import uid


def item(**tags):
    one = pydicom.Dataset()
    for keyword, value in tags.items():
        setattr(one, keyword, value)
    return one


def dicom(path, pixels, photometric="MONOCHROME2", compress=None, **tags):
    file = item(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID=uid.generate_uid())
    file.file_meta = pydicom.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if pixels is not None:
        file.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    for keyword, value in {"Modality": "MR", "PatientID": "007", **tags}.items():
        file.add(value) if isinstance(value, pydicom.DataElement) else setattr(file, keyword, value)
    if compress:
        file.compress(compress)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def tissue(seed):
    return texture(seed, 32)[..., 0].astype(np.uint16) * 4


def series(folder, number, **tags):
    """A sagittal MR series whose first slice is air. Neither its names nor its instance numbers are in order."""
    air = np.random.default_rng(number).integers(0, 12, (32, 32), np.uint16)
    volume = np.stack([air, *(tissue([number, index]) * index for index in (1, 2, 3))])
    shared = {"PatientID": f"p{number}", "SeriesInstanceUID": f"1.2.{number}", **tags}
    paths = [
        dicom(
            folder / f"{'cadb'[index]}{'x' * number}.dcm",
            plane,
            ImageOrientationPatient=[0, 1, 0, 0, 0, -1],
            ImagePositionPatient=[10 - 5 * index, 0, 0],
            InstanceNumber=4 - index,
            **shared,
        )
        for index, plane in enumerate(volume)
    ]
    return paths, volume
