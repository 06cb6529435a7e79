import struct
import time
import zlib

import cv2
import nibabel
import numpy as np
import pydicom
import pytest
from helpers import SHARED, needs_shared, save, texture
from PIL import Image
from pydicom import uid

from meddistill.config.data import Intensity
from meddistill.data.readers import is_image, read
from meddistill.data.readers.slices import Unreadable

RAMP = np.linspace(0, 65535, 64 * 64).reshape(64, 64).astype(np.uint16)


def first(path, **intensity):
    return read(path, Intensity(**intensity)).rgb(0)


def dicom(path, pixels, photometric="MONOCHROME2", compress=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = uid.SecondaryCaptureImageStorage
    file.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    file.update({"Modality": "MR", "PatientID": "007", **tags})
    if compress:
        file.compress(compress)
    file.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "webp"])
def test_lossless_formats_give_the_same_pixels(tmp_path, suffix):
    assert np.array_equal(first(save(tmp_path / f"a.{suffix}", texture(0), lossless=True)), texture(0))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK"])
def test_any_colour_mode(tmp_path, mode):
    board = np.kron(np.eye(2), np.full((16, 16), 255)).astype(np.uint8)
    assert np.array_equal(first(save(tmp_path / "a.tif", Image.fromarray(board).convert(mode)))[..., 1], board)


@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "colour.png", "colour.tif"])
@pytest.mark.parametrize("bits", [12, 16])
def test_a_deep_ramp_keeps_its_levels(tmp_path, name, bits):
    ramp = RAMP >> (16 - bits)
    cv2.imwrite(tmp_path / name, np.dstack([ramp] * 3) if "colour" in name else ramp)
    image = first(tmp_path / name)
    assert len(np.unique(image)) == 256 and (image == 255).mean() < 0.02


def test_exif_rotation_is_undone(tmp_path):
    upright, exif = texture(0)[:48], Image.Exif()
    exif[0x0112] = 6
    turned = save(tmp_path / "turned.jpg", np.rot90(upright), exif=exif, quality=100, subsampling=0)
    assert np.abs(first(turned).astype(int) - upright).max() < 8


def test_monochrome1_is_not_a_negative(tmp_path):
    assert np.array_equal(first(dicom(tmp_path / "a", RAMP)), first(dicom(tmp_path / "b", 65535 - RAMP, "MONOCHROME1")))


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEG2000Lossless, uid.JPEGLSLossless])
def test_compressed_frames_without_an_extension(tmp_path, syntax):
    frames = np.stack([RAMP, RAMP.T])
    packed = read(dicom(tmp_path / "1.2.840", frames, compress=syntax), Intensity())
    assert is_image(tmp_path / "1.2.840") and packed.patient == "007"
    assert np.array_equal(packed.pixels, read(dicom(tmp_path / "plain.dcm", frames), Intensity()).pixels)
    assert packed.pixels.shape == (2, 64, 64)


def test_ct_has_a_fixed_window_after_rescaling(tmp_path):
    stored = np.array([[12, 362, 712, 30000]] * 4, np.uint16)  # -1000, -300 and 400 HU, and metal
    path = dicom(tmp_path / "ct.dcm", stored, Modality="CT", RescaleSlope=2, RescaleIntercept=-1024)
    assert first(path)[0, :, 0].tolist() == [0, 128, 255, 255]


def test_one_bright_voxel_changes_nothing_else(tmp_path):
    volume = np.random.default_rng(0).integers(0, 500, (40, 40, 8)).astype(np.int16)
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / "a.nii.gz")
    volume[3, 3, 3] = 32000
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / "b.nii.gz")
    a, b = (read(tmp_path / f"{name}.nii.gz", Intensity()).pixels.astype(int) for name in "ab")
    assert (np.abs(a - b) > 1).sum() == 1


@pytest.mark.parametrize("codes", ["LPS", "SAR", "PIL"])
def test_a_volume_reads_alike_however_it_is_stored(tmp_path, codes):
    volume = np.zeros((30, 40, 24), np.float32)
    volume[20:, 30:] = 100  # The patient's right, at the front.
    image = nibabel.Nifti1Image(volume, np.eye(4))
    turn = nibabel.orientations.ornt_transform(*map(nibabel.orientations.axcodes2ornt, ("RAS", codes)))
    nibabel.save(image.as_reoriented(turn), tmp_path / "a.nii")
    expected = np.zeros((24, 40, 30), np.uint8)
    expected[:, :10, :10] = 255
    assert np.array_equal(read(tmp_path / "a.nii", Intensity()).pixels, expected)


@pytest.mark.parametrize("side", [10_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    data = bytearray(save(tmp_path / "a.png", texture(0)).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    started = time.perf_counter()
    with pytest.raises(Unreadable, match="limit"):
        first(tmp_path / "a.png")
    assert time.perf_counter() - started < 2


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.dcm", "a.nii.gz"])
@pytest.mark.parametrize("content", ["empty", "text", "cut"])
def test_a_broken_file_is_unreadable(tmp_path, name, content):
    whole = save(tmp_path / "whole.jpg", texture(0)).read_bytes()
    (tmp_path / name).write_bytes({"empty": b"", "text": b"no picture here", "cut": whole[:-500]}[content])
    with pytest.raises(Unreadable):
        first(tmp_path / name)


@needs_shared
def test_real_dicom_files():
    files = [read(path, Intensity()) for path in (SHARED / "dicom").iterdir()]
    assert len({file.patient for file in files}) == 2
    assert all(len(np.unique(file.pixels)) > 100 for file in files)
