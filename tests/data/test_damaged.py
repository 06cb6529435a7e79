"""No damaged file may end the process, hang it or raise anything but Unreadable."""

import re
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from helpers import save, texture

from meddistill.config.data import Intensity, ReadingRules
from meddistill.data.readers import read, worker
from meddistill.data.readers.series import header_of, series_bounds
from meddistill.data.readers.slices import Unreadable

DICOMS, VOLUMES = Path(pydicom.__file__).parent / "data/test_files", Path(nibabel.__file__).parent / "tests/data"
QUICK = ["CT_small", "MR_small_RLE", "MR_small_jp2klossless", "MR_small_jpeg_ls_lossless", "examples_palette"]
# Where a decoder looks first: the file's start, DICOM's image module and a JPEG stream's markers.
LANDMARKS = (b"", b"\x28\x00\x02\x00", b"\xff\xd8\xff", b"\xff\x4f\xff\x51")


def pictures(folder):
    made = [save(folder / f"a.{suffix}", texture(0)) for suffix in ("png", "jpg", "bmp", "webp", "tif")]
    made.append(save(folder / "deep.png", texture(0)[..., 0] * np.uint16(16)))
    stack = np.stack([texture(seed, 16) for seed in range(2)])
    for name in ("lzw", "jpeg", "zstd"):
        tifffile.imwrite(folder / f"{name}.tif", stack if name == "jpeg" else stack * np.uint16(9), compression=name)
        made.append(folder / f"{name}.tif")
    tifffile.imwrite(folder / "imagej.tif", stack.transpose(0, 3, 1, 2), imagej=True)
    return [*made, folder / "imagej.tif"]


def damaged(data, random):
    data = bytearray(data)
    if random.random() < 0.15:
        return data[: random.integers(len(data))]
    start = random.choice([place for mark in LANDMARKS if (place := data.find(mark)) >= 0])
    end = len(data) if random.random() < 0.25 else min(start + 400, len(data))
    for place in random.integers(start, end, random.choice([1, 1, 4])):
        data[place] = random.choice([0, 255, random.integers(256)])
    return data


def fuzz(samples, rounds, folder):
    """How many copies were read, and the reasons for the others."""
    random, count, reasons = np.random.default_rng(0), 0, []
    for sample in samples:
        for number in range(rounds):
            (path := folder / f"damaged-{sample.name}").write_bytes(damaged(sample.read_bytes(), random))
            rules = ReadingRules(version=2 if number % 4 else 1)
            try:
                bounds = series_bounds([path], rules) if (header := header_of(path)) and header.series else None
                image = read(path, rules, bounds).rgb(0)
                assert image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] == 3 and image.size, sample
                count += 1
            except Unreadable as error:
                reasons.append(str(error))
    assert not [reason for reason in reasons if re.search(r"Error|Exception|0x|[<\[']{2}|\n", reason)]
    return count, reasons


def test_damaged_copies_of_some_samples(tmp_path):
    samples = [*(DICOMS / f"{name}.dcm" for name in QUICK), VOLUMES / "anatomical.nii", VOLUMES / "standard.nii.gz"]
    count, reasons = fuzz([*samples, *pictures(tmp_path)], 12, tmp_path)
    assert count > 20 and len(reasons) > 20


@pytest.mark.slow
def test_damaged_copies_of_all_samples(tmp_path):
    samples = [*sorted(DICOMS.glob("*.dcm")), *sorted(VOLUMES.glob("*.nii*")), *pictures(tmp_path)]
    count, reasons = fuzz(samples, 60, tmp_path)
    print(f"{len(samples)} samples: {count} copies read, {len(reasons)} refused")
    assert count > 1000 and len(reasons) > 1000


def test_a_file_that_aborts_gdcm_is_refused_and_the_next_is_read(tmp_path):
    good = DICOMS / "SC_rgb_jpeg_dcmtk.dcm"
    data = bytearray(good.read_bytes())
    data[data.index(b"\xff\xd8\xff") + 3] = 0  # The JPEG stream's first marker.
    (tmp_path / "a.dcm").write_bytes(data)
    expected = pydicom.dcmread(good).pixel_array
    with pytest.raises(Unreadable, match="can't be decoded"):
        read(tmp_path / "a.dcm", Intensity())
    assert np.array_equal(read(good, Intensity()).rgb(0), expected)


def test_a_decoder_that_was_killed_while_idle_blames_no_file():
    expected = read(DICOMS / "MR_small_RLE.dcm", Intensity()).pixels
    decoders = [child.process for child in worker._idle.queue]
    for process in decoders:
        process.kill()
    assert decoders and np.array_equal(read(DICOMS / "MR_small_RLE.dcm", Intensity()).pixels, expected)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.png", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.nii.gz", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.dcm", b"<!DOCTYPE html><title>Sign in</title>", "web page"),
        ("a.jpg", b"\0\0\0\x18ftypheic", "HEIC"),
        ("a.dcm", b"some notes", "not a DICOM file"),
        ("a.nii.gz", (VOLUMES / "anatomical.nii").read_bytes(), "not compressed"),
        ("a.nii", (VOLUMES / "anatomical.nii").read_bytes()[:5000], "cut short"),
        ("a.dcm", (DICOMS / "MR_truncated.dcm").read_bytes(), "cut short"),
        ("a.dcm", (DICOMS / "test-SR.dcm").read_bytes(), "report"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_gives_the_true_reason(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Unreadable, match=reason):
        read(tmp_path / name, Intensity())
