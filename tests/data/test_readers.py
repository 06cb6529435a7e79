import struct
import time
import zlib

import cv2
import nibabel
import numpy as np
import pytest
import tifffile
from dicoms import dicom
from helpers import SHARED, needs_shared, save, texture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from meddistill.config.data import Intensity
from meddistill.data.readers import is_image, read
from meddistill.data.readers.slices import Unreadable

RAMP = np.linspace(0, 65535, 64 * 64).reshape(64, 64).astype(np.uint16)


def first(path, **intensity):
    return read(path, Intensity(**intensity)).rgb(0)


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


def pages(path):
    slices = read(path, Intensity())
    return [slices.rgb(index) for index in range(len(slices))]


def stretched(values):
    low, high = np.percentile(values, [0.5, 99.5])
    return ((values - low) * 255 / (high - low)).clip(0, 255)


@given(
    st.sampled_from(["i1", "u2", ">u2", "i2", "u4", "i4", "i8", "f2", "f4", ">f8", "c8"]),
    st.sampled_from(["YX", "ZYX", "TZYX", "YXS", "SYX", "ZYXS", "CYX", "ZCYX", "CZYX", "TCZYX", "YXC"]),
    st.sampled_from([None, "lzw", "zlib", "zstd", "packbits"]),
    st.booleans(),
)
def test_a_tiff_of_any_sample_type_and_axes(tmp_path_factory, dtype, axes, compression, big):
    sizes = {"T": 2, "Z": 5, "C": 3, "S": 3, "Y": 16, "X": 24}
    values = np.random.default_rng(0).integers(0, 120, [sizes[axis] for axis in axes])
    path = tmp_path_factory.getbasetemp() / "any.tif"
    layout = {"photometric": "rgb", "planarconfig": "separate" if axes[0] == "S" else "contig"} if "S" in axes else {}
    options = {"photometric": "minisblack", "compression": compression, "bigtiff": big} | layout
    tifffile.imwrite(path, values.astype(dtype), metadata={"axes": axes}, **options)
    order = "".join(axis for axis in "TZYXCS" if axis in axes)
    expected = np.einsum(f"{axes}->{order}", stretched(values)).reshape(-1, 16, 24, 3 if order[-1] != "X" else 1)
    found = np.array(pages(path))
    assert len(found) == len(expected) and np.abs(found - expected).max() <= 0.51


@pytest.mark.parametrize("dialect", [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}])
def test_a_channel_is_not_a_slice(tmp_path, dialect):
    values = np.stack([texture(seed)[..., :2].transpose(2, 0, 1) for seed in range(4)])
    tifffile.imwrite(tmp_path / "a.tif", values, metadata={"axes": "ZCYX"}, **dialect)
    assert np.array_equal(pages(tmp_path / "a.tif"), [texture(seed) * [1, 1, 0] for seed in range(4)])


def test_every_channel_shows_or_the_file_is_refused(tmp_path):
    for count in (5, 8):
        spots = 255 * np.eye(count, 16, dtype=np.uint8)[:, None].repeat(16, axis=1)
        tifffile.imwrite(tmp_path / f"{count}.tif", spots, imagej=True, metadata={"axes": "CYX"})
    (image,) = pages(tmp_path / "5.tif")
    assert len(np.unique(image[0], axis=0)) == 5 + 1
    with pytest.raises(Unreadable, match="8 channels"):
        first(tmp_path / "8.tif")


def test_no_page_is_dropped_but_a_preview(tmp_path):
    expected = [texture(0), texture(1, 32), texture(2)[..., [0, 0, 0]], texture(3)]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(texture(0, 16), subfiletype=1, metadata=None)
        for page in (expected[0], expected[1], expected[2][..., 0]):
            file.write(page, metadata=None)
        file.write(np.rot90(expected[3]), metadata=None, extratags=[(274, "H", 1, 6)])
        file.write(cv2.resize(expected[0], (32, 32)), metadata=None)
    assert all(np.array_equal(*pair) for pair in zip(pages(tmp_path / "a.tif"), expected, strict=True))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"])
@pytest.mark.parametrize("orientation", [1, 5, 7, 8])
def test_the_pages_of_a_stack_read_as_they_do_alone(tmp_path, mode, orientation):
    picture = Image.fromarray(np.dstack([texture(0), texture(1)[..., 0]])[:48])
    picture = picture.convert(mode) if "A" in mode else picture.convert("RGB").convert(mode)
    options = {"tiffinfo": {274: orientation}, "compression": "tiff_lzw"}
    alone = first(save(tmp_path / "one.tif", picture, **options))
    stack = pages(save(tmp_path / "two.tif", picture, save_all=True, append_images=[picture], **options))
    assert len(stack) == 2 and np.abs(np.array(stack, int) - alone).max() <= 1


def test_a_deep_colour_stack_keeps_its_pages_and_a_cut_one_is_refused(tmp_path):
    cv2.imwritemulti(path := tmp_path / "a.tif", [texture(seed)[..., ::-1] * np.uint16(257) for seed in range(3)])
    expected = stretched(np.array([texture(seed) for seed in range(3)]))
    assert np.abs(pages(path) - expected).max() <= 0.51
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(Unreadable, match="cut short"):
        first(path)


def nifti(path, voxels, affine=None, kind=nibabel.Nifti1Image):
    nibabel.save(kind(voxels, np.eye(4) if affine is None else affine, dtype=voxels.dtype), path)
    return path


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "i8", "f4", "f8", "c8"])
@pytest.mark.parametrize("shape", [(24, 16), (24, 16, 1), (24, 16, 4, 3), (24, 16, 4, 1, 1), (24, 16, 4, 1, 3)])
def test_nifti_of_any_sample_type_and_axes(tmp_path, dtype, shape):
    values = np.random.default_rng(0).integers(0, 200, shape)
    path = nifti(tmp_path / "a.nii", values.astype(dtype), kind=nibabel.Nifti2Image)
    full = stretched(values).reshape((*shape, 1, 1, 1)[:5])
    expected = [full[::-1, ::-1, z, t].swapaxes(0, 1) for t in range(full.shape[3]) for z in range(full.shape[2])]
    assert len(found := pages(path)) == len(expected) and np.abs(np.subtract(found, expected)).max() <= 0.51


def test_nifti_in_rgb(tmp_path):
    voxels = np.ascontiguousarray(texture(0).swapaxes(0, 1)[::-1, ::-1]).view([(name, "u1") for name in "RGB"])
    assert np.array_equal(pages(nifti(tmp_path / "a.nii.gz", voxels)), [texture(0)])


@pytest.mark.parametrize("filler", [0, np.nan])
def test_an_empty_sform_gives_way_to_the_qform(tmp_path, filler):
    volume = nibabel.Nifti1Image(texture(0), flipped := np.diag([1.0, -1, 1, 1]))
    volume.set_qform(flipped, 1)
    data = bytearray(volume.to_bytes())
    data[280:328] = np.full(12, filler, "<f4").tobytes()
    (tmp_path / "a.nii").write_bytes(data)
    assert np.array_equal(pages(tmp_path / "a.nii"), pages(nifti(tmp_path / "plain.nii", texture(0), flipped)))
