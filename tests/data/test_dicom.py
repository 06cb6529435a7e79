import numpy as np
import pydicom
import pytest
from dicoms import dicom, item, tissue
from hypothesis import given
from hypothesis import strategies as st
from imagecodecs import jpeg8_encode
from pydicom.pixels import apply_voi_lut

from meddistill.config.data import Intensity, ReadingRules
from meddistill.data.readers import read

FILM = np.arange(4096, dtype=np.uint16).reshape(64, 64)


def shown(path, rules=None):
    return read(path, rules or Intensity()).pixels[0]


@pytest.mark.parametrize(
    ("outside", "tags"),
    [
        (-2000, {"PixelPaddingValue": -2000}),
        (30000, {"PixelPaddingValue": 30000, "RescaleSlope": 2, "RescaleIntercept": 5}),
        (-1900, {"PixelPaddingValue": -1500, "PixelPaddingRangeLimit": -2000}),
        (-2000, {"PixelPaddingValue": pydicom.DataElement("PixelPaddingValue", "US", 63536)}),
    ],
)
def test_padding_reads_like_a_black_background(tmp_path, outside, tags):
    inside, values = np.hypot(*(np.indices((32, 32)) - 15.5)) < 15, tissue(0).astype(np.int16)
    values[16, 16] = 0
    path = dicom(tmp_path / "a", np.where(inside, values, outside).astype(np.int16), **tags)
    assert np.array_equal(shown(path), shown(dicom(tmp_path / "plain", values * inside)))


@given(
    st.sampled_from(["CR", "DX", "MG"]),
    st.sampled_from(["LINEAR", "LINEAR_EXACT", "SIGMOID"]),
    st.integers(100, 4000),
    st.integers(2, 5000),
    st.sampled_from([("MONOCHROME2", "IDENTITY"), ("MONOCHROME2", "INVERSE"), ("MONOCHROME1", "INVERSE")]),
)
def test_a_radiograph_gets_its_first_window(tmp_path_factory, modality, function, centre, width, polarity):
    tags = {"WindowCenter": [centre, 7], "WindowWidth": [width, 9], "VOILUTFunction": function}
    path = tmp_path_factory.getbasetemp() / "window.dcm"
    dicom(path, FILM, polarity[0], Modality=modality, PresentationLUTShape=polarity[1], **tags)
    expected = apply_voi_lut(FILM, pydicom.dcmread(path)) / 257
    assert np.abs(shown(path) - (255 - expected if polarity[1] == "INVERSE" else expected)).max() <= 0.51


@pytest.mark.parametrize("declared_bits", [12, 16])
def test_a_voi_lut_comes_before_the_window(tmp_path, declared_bits):
    curve = (4095 * np.linspace(0, 1, 2000) ** 0.5).round().astype("<u2")
    table = item(LUTDescriptor=[2000, 1000, declared_bits], LUTData=curve.tobytes())
    path = dicom(tmp_path / "a", FILM, Modality="MG", VOILUTSequence=[table], WindowCenter=5, WindowWidth=9)
    expected = 255 * ((FILM.astype(int) - 1000) / 1999).clip(0, 1) ** 0.5
    assert np.abs(shown(path) - expected).max() <= 0.6


@pytest.mark.parametrize(
    "tags",
    [
        {"Modality": "DX", "WindowCenter": None, "WindowWidth": None},
        {"Modality": "DX", "WindowCenter": 100, "WindowWidth": 0},
        {"Modality": "DX", "WindowCenter": 30000, "WindowWidth": 100},
        {"Modality": "MR", "WindowCenter": 100, "WindowWidth": 50},
        {"Modality": "MR", "RescaleSlope": None, "RescaleIntercept": None},
        {"Modality": "CT", "RescaleSlope": None, "RescaleIntercept": None},
        {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024, "RescaleType": "Z_EFF"},
    ],
)
def test_without_a_scale_that_applies_the_percentiles_decide(tmp_path, tags):
    expected = np.interp(FILM, np.percentile(FILM, [0.5, 99.5]), [0, 255])
    assert np.abs(shown(dicom(tmp_path / "a", FILM, **tags)) - expected).max() <= 0.51


@pytest.mark.parametrize("tags", [{}, {"RescaleSlope": 1, "RescaleIntercept": 0}, {"RescaleSlope": None}])
def test_a_capture_tagged_ct_is_shown_as_stored(tmp_path, tags):
    capture = (FILM // 20).astype(np.uint8)
    assert np.array_equal(shown(dicom(tmp_path / "a", capture, Modality="CT", **tags)), capture)


def test_signed_ct_without_a_rescale_is_in_hounsfield_units(tmp_path):
    path = dicom(tmp_path / "a", np.array([[-1000, -300, 400, 900]] * 2, np.int16), Modality="CT", RescaleSlope=None)
    assert shown(path)[0].tolist() == [0, 128, 255, 255]


def test_an_inverse_presentation_is_not_a_negative(tmp_path):
    inverse = dicom(tmp_path / "a", 4095 - FILM, Modality="DX", PresentationLUTShape="INVERSE")
    assert np.array_equal(shown(inverse), shown(dicom(tmp_path / "b", FILM, Modality="DX")))


@pytest.mark.parametrize(("bits", "dtype", "gain"), [(16, "<u2", 257), (16, "<u2", 1), (8, "u1", 1), (8, "<u2", 1)])
def test_a_palette_gives_its_own_colours(tmp_path, bits, dtype, gain):
    colours, tags = np.random.default_rng(0).integers(40, 160, (4000, 3)), {}
    for name, table in zip(("Red", "Green", "Blue"), colours.T, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [4000, 10, bits]
        tags[f"{name}PaletteColorLookupTableData"] = (table * gain).astype(dtype).tobytes()
    expected = colours[(FILM.astype(int) - 10).clip(0, 3999)]
    assert np.array_equal(shown(dicom(tmp_path / "a", FILM, "PALETTE COLOR", **tags)), expected)


@pytest.mark.parametrize(
    "tags",
    [
        {"PixelSpacing": [0.4, 0.2], "ImagerPixelSpacing": [1, 1]},
        {"PixelSpacing": [0, 0], "ImagerPixelSpacing": [0.4, 0.2]},
        {"PixelSpacing": 0.4, "PixelAspectRatio": [2, 1]},
        {"SharedFunctionalGroupsSequence": [item(PixelMeasuresSequence=[item(PixelSpacing=[2, 1])])]},
        {"PerFrameFunctionalGroupsSequence": [item(PixelMeasuresSequence=[item(PixelSpacing=[2, 1])])]},
    ],
)
def test_pixels_become_square(tmp_path, tags):
    assert read(dicom(tmp_path / "a", FILM, **tags), Intensity()).rgb(0).shape == (128, 64, 3)


def test_jpeg_of_12_bits(tmp_path):
    file = pydicom.dcmread(plain := dicom(tmp_path / "plain", FILM, BitsStored=12, HighBit=11))
    file.PixelData = pydicom.encaps.encapsulate([jpeg8_encode(FILM, level=100, bitspersample=12)])
    file.file_meta.TransferSyntaxUID = pydicom.uid.JPEGExtended12Bit
    file.save_as(tmp_path / "packed")
    assert np.abs(shown(tmp_path / "packed").astype(int) - shown(plain)).max() <= 1


def test_the_readers_of_format_1_keep_their_faults(tmp_path):
    tags = {"PresentationLUTShape": "INVERSE", "PixelPaddingValue": 4095, "WindowCenter": 50, "WindowWidth": 20}
    film = dicom(tmp_path / "a", FILM, Modality="DX", ImagerPixelSpacing=[2, 1], **tags)
    expected = np.interp(FILM, np.percentile(FILM, [0.5, 99.5]), [0, 255])
    assert np.abs(read(film, ReadingRules()).rgb(0)[..., 0] - expected).max() <= 0.51
    capture = dicom(tmp_path / "b", np.array([[0, 50]] * 2, np.uint8), Modality="CT")
    assert shown(capture, ReadingRules())[0].tolist() == [182, 191]
