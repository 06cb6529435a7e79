"""Ingest of whole exports: series, what is skipped, patients and file names."""

import os

import nibabel
import numpy as np
import pandas as pd
import pytest
from dicoms import dicom, series, tissue
from helpers import fill, ingested, save, texture
from pydicom import uid

from meddistill.config.data import Intensity, PixelRules, ReadingRules
from meddistill.data.audit import write_audit
from meddistill.data.identity import identify
from meddistill.data.manifest import COLUMNS, read_rows, reading_rules, write_rows
from meddistill.data.pixels import prepare
from meddistill.data.readers import read, slices
from meddistill.data.readers.header import Header
from meddistill.data.readers.series import series_bounds
from meddistill.data.store import decode, read_row
from meddistill.files import check_replaceable, digest, write_json
from meddistill.serving.inputs import input_files


def ingest(root, **settings):
    return ingested(root, root.parent / "work", find_copies=False, **settings)


def test_a_series_reads_like_its_slices_in_one_file(tmp_path):
    made = [series(tmp_path / "in" / "ab"[number % 2], number) for number in range(6)]
    paths, volume = made[0]
    whole = dicom(tmp_path / "whole.dcm", volume)
    write_rows(ingest(tmp_path / "in").manifest[COLUMNS], tmp_path / "manifest.csv")
    rows = read_rows(tmp_path / "manifest.csv").query("patient == 'p0'")
    assert rows["path"].tolist() == list(map(str, paths)) and rows["slice"].tolist() == [0, 1, 2, 3]
    expected = read(whole, Intensity()).pixels
    assert expected[0].mean() < 3 and read(paths[0], Intensity()).pixels.mean() > 100
    assert np.array_equal([read_row(row, Intensity())[..., 0] for row in rows.to_dict("records")], expected)
    assert np.array_equal(next(decode(rows[:1], PixelRules(size=32)))[1][..., 0], expected[0])

    # Promotion reads the same rows by each bundle's own rules.
    other, old = ReadingRules(version=2, percentiles=(5, 80)), ReadingRules()
    for rules, wanted in (other, read(whole, other).pixels), (old, [read(path, old).pixels[0] for path in paths]):
        found = decode(rows, PixelRules(size=32, intensity=rules), verify=False)
        assert np.array_equal([pixels[..., 0] for _, pixels in found], wanted)

    rules = ReadingRules.of(Intensity())
    walked = [file for file in input_files([tmp_path / "in"], rules) if file.path in paths]
    assert [file[:2] for file in walked] == list(zip(paths, range(4), strict=True))
    assert np.array_equal([read(file.path, rules, file.bounds).pixels[0] for file in walked], expected)
    assert list(input_files(paths[::-1], rules)) == walked[::-1]
    assert {file[1:] for file in input_files([tmp_path / "in"], old)} == {(None, None)}


def test_a_long_series_is_sampled_like_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "PERCENTILE_SAMPLE", 600)
    paths, volume = series(tmp_path, 0)
    assert series_bounds(paths, ReadingRules()) == tuple(np.percentile(volume.flat[::7], [0.5, 99.5]))


def test_a_series_that_grows_keeps_its_side(tmp_path):
    made = [series(tmp_path / "in" / "ab"[number % 2], number, PatientID="") for number in range(12)]
    for paths, _ in made:
        paths[3].rename(tmp_path / paths[3].name)
    before = ingest(tmp_path / "in").manifest.set_index("name")
    for paths, _ in made:
        (tmp_path / paths[3].name).rename(paths[3])
    after = ingest(tmp_path / "in").manifest.set_index("name").loc[before.index]
    assert (before["key"] != after["key"]).all() and before["split"].equals(after["split"])


def test_what_comes_with_a_scan_is_skipped_and_listed(tmp_path, caplog):
    root = tmp_path / "in"
    for number in range(6):
        dicom(root / "ab"[number % 2] / f"I{number}", tissue(number), Modality="DX", PatientID=f"q{number}")
    extras = {
        "presentation state": (None, {"Modality": "PR", "SOPClassUID": uid.GrayscaleSoftcopyPresentationStateStorage}),
        "report": (None, {"Modality": "SR", "SOPClassUID": uid.BasicTextSRStorage}),
        "file without an image": (None, {"SOPClassUID": uid.RawDataStorage}),
        "localizer": (tissue(9), {"Modality": "CT", "ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}),
        "dose map": (tissue(10), {"Modality": "RTDOSE"}),
        "dose report": (tissue(11), {"Modality": "CT", "SeriesDescription": "Dose Report"}),
        "segmentation mask": (tissue(12), {"Modality": "SEG"}),
    }
    skipped = {
        str(dicom(root / "a" / letter, pixels, **tags)): f"a DICOM {what}"
        for letter, (what, (pixels, tags)) in zip("JKLMNOP", extras.items(), strict=True)
    }
    data = ingest(root)
    caplog.clear()
    assert len(data.manifest) == 6 and data.skipped == skipped and not data.problems
    assert len(list(input_files([root], reading_rules(data.manifest, Intensity())))) == 6
    assert caplog.messages == [f"Skipped {path}: {why}." for path, why in skipped.items()]
    assert len(list(input_files([root], ReadingRules()))) == 9  # Format 1 answered for every image.

    cut = dicom(root / "a" / "cut.dcm", tissue(13))
    cut.write_bytes(cut.read_bytes().partition(b"\x28\x00\x02\x00")[0])
    assert "cut short" in ingest(root).unreadable[str(cut)]


def test_a_set_of_localizers_is_about_them(tmp_path):
    for number in range(6):
        dicom(tmp_path / "in" / "ab"[number % 2] / f"{number}.dcm", tissue(number), SeriesDescription="Scout")
    rows = ingest(tmp_path / "in").manifest
    assert len(rows) == len(list(input_files([tmp_path / "in"], reading_rules(rows, Intensity())))) == 6


@pytest.mark.parametrize(("with_air", "is_ct"), [(4, True), (1, False)])
def test_a_nifti_set_has_one_scale_which_travels_in_the_rules(tmp_path, with_air, is_ct):
    for number in range(6):
        voxels = texture(number).astype(np.int16)
        voxels[:8] = -1000 if number < with_air else 0
        (folder := tmp_path / "in" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), folder / f"{number}.nii")
    data = ingest(tmp_path / "in")
    assert set(data.manifest["kind"]) == {"NIfTI CT" if is_ct else "NIfTI"} and f"{with_air} of 6" in data.findings[0]
    rules = PixelRules(size=64, intensity=reading_rules(data.manifest, Intensity()))
    rules = PixelRules.model_validate_json(rules.model_dump_json())
    stated = Intensity(modality="ct" if is_ct else "mr")
    for path in (tmp_path / "in").rglob("*.nii"):
        assert np.array_equal(read(path, rules.intensity).pixels, read(path, stated).pixels)
    assert len(list(decode(data.manifest, PixelRules(size=64)))) == 18


@pytest.mark.parametrize("name", ["000000", "ANONYMOUS", "TRIAL-7"])
def test_one_id_for_all_is_a_placeholder(tmp_path, name):
    for number in range(12):
        tags = {"Modality": "DX", "PatientID": name, "StudyInstanceUID": f"1.2.{number // 2}"}
        dicom(tmp_path / "in" / "ab"[number // 6] / f"{number}.dcm", tissue(number), **tags)
    data = ingest(tmp_path / "in")
    assert data.manifest["group"].value_counts().tolist() == [2] * 6 and not data.manifest["patient"].any()
    assert f"`{name}` is a placeholder" in data.findings[0] and not data.problems


@pytest.mark.parametrize("told_by", ["IssuerOfPatientID", "InstitutionName", "domain", "group"])
def test_two_sites_that_number_from_1(tmp_path, told_by):
    rows = []
    for number in range(16):
        person, site = number // 2, ["north", "south"][number // 8]
        tags = {"PatientID": str(1 + person % 4)} | ({told_by: site} if told_by[0] == "I" else {})
        dicom(tmp_path / "in" / f"{'x' * number}x.dcm", tissue(number), **tags)
        columns = {"domain": {"domain": site}, "group": {"group": 8 - person}}.get(told_by, {})
        rows.append({"path": f"{'x' * number}x.dcm", "label": "ab"[person % 2], **columns})
    pd.DataFrame(rows).to_csv(tmp_path / "in" / "labels.csv", index=False)
    found = ingest(tmp_path / "in").manifest.sort_values("path", key=lambda paths: paths.str.len())
    for column in ("group", "patient"):
        assert pd.factorize(found[column])[0].tolist() == [number // 2 for number in range(16)]


@pytest.mark.parametrize(
    ("name", "first", "second", "people"),
    [
        ("1", {}, {"issuer": "A"}, 1),
        ("1", {"issuer": "A", "domain": "ge"}, {"issuer": "a", "domain": "siemens"}, 1),
        ("1", {"institution": "St. Mary", "domain": "ge"}, {"institution": "ST MARY", "domain": "siemens"}, 1),
        ("1", {"birth_date": "x", "domain": "ge"}, {"birth_date": "x", "domain": "siemens"}, 1),
        ("1", {"study": "1.2", "domain": "ge"}, {"study": "1.2", "domain": "siemens"}, 1),
        ("P017", {"domain": "ge"}, {"domain": "siemens"}, 1),
        ("P017", {"group": "left"}, {"group": "right"}, 1),
        ("48151623", {"institution": "A", "domain": "a"}, {"institution": "B", "domain": "b"}, 1),
        ("48151623", {"issuer": "A"}, {"issuer": "B"}, 2),
        ("P017", {"institution": "A", "group": "a17"}, {"institution": "B", "group": "b17"}, 2),
        ("P017", {"domain": "a", "birth_date": "x"}, {"domain": "b", "birth_date": "y"}, 2),
    ],
)
def test_an_id_is_parted_only_on_evidence(name, first, second, people):
    files = [{"patient_id": name} | first, {"patient_id": name} | second, {"patient_id": "other"}]
    rows = pd.DataFrame(
        [{"path": n, "domain": tags.pop("domain", ""), "group": tags.pop("group", "")} for n, tags in enumerate(files)]
    )
    headers = {number: Header(**tags) for number, tags in enumerate(files)}
    identities, _ = identify(rows, headers, table_groups=True)
    assert len({identity.link for identity in identities[:2]}) == people
    assert identify(rows[::2], headers, table_groups=True)[0][0].lasting == identities[0].lasting


def test_a_format_1_split_survives_other_pixels_and_ids(tmp_path):
    sides = {f"q{number}": ["train", "val", "test"][number // 2 % 3] for number in range(12)}
    for number, name in enumerate(sides):
        dicom(
            tmp_path / "in" / "ab"[number % 2] / f"{number}.dcm", tissue(number), PatientID=name, IssuerOfPatientID="A"
        )
    ledger = {digest("patient", name): side for name, side in sides.items()}
    write_json(tmp_path / "work" / "splits" / f"{digest(0, 0.15, 0.1)}.json", ledger)
    assert ingest(tmp_path / "in").manifest.set_index("patient")["split"].to_dict() == sides


def test_names_that_are_not_utf8(tmp_path):
    root = fill(tmp_path / os.fsdecode(b"donn\xe9es"), [os.fsdecode(b"b\xe9nin"), "malin"])
    for seed, name in enumerate([b"\xe9.png", b"\xe8.png"]):
        save(root / "malin" / os.fsdecode(name), texture(seed))
    (root / "malin" / os.fsdecode(b"\xe9.txt")).write_text("notes")
    data = ingest(root)
    write_audit(data, Intensity(), tmp_path / "audit.html")
    write_rows(data.manifest[COLUMNS], tmp_path / "manifest.csv")
    rows = read_rows(tmp_path / "manifest.csv")
    assert set(rows["label"]) == {"b\\xe9nin", "malin"} and len(rows) == 14 and not data.unreadable
    found = dict(decode(rows, rules := PixelRules(size=32)))
    (key,) = rows.loc[rows["path"].str.endswith("/\\xe8.png"), "key"]
    assert np.array_equal(found[key], prepare(texture(1), rules))


def test_a_manifest_with_fewer_columns_can_be_replaced(tmp_path):
    (tmp_path / "manifest.csv").write_text(",".join(COLUMNS[: COLUMNS.index("key") + 1]) + "\na.png,a\n")
    assert check_replaceable(tmp_path / "manifest.csv", ",".join(COLUMNS)) is None
