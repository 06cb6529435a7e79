import nibabel
import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, fill, ingested, needs_shared, save, texture
from hypothesis import given
from hypothesis import strategies as st

from meddistill.config.data import Intensity, Preprocess
from meddistill.data.audit import write_audit
from meddistill.data.dataset import Dataset, build_dataset
from meddistill.data.manifest import read_rows, write_rows
from meddistill.errors import UserError


def sides(data):
    return data.manifest.set_index("name")["split"]


def test_a_class_missing_from_validation_shifts_no_label(tmp_path):
    root = fill(tmp_path / "in", ["train/1", "train/10", "train/2", "val/1", "val/2", "test/1", "test/2"], each=2)
    build_dataset(ingested(root, tmp_path / "work").manifest, tmp_path / "set", Preprocess(), Intensity())
    data = Dataset(tmp_path / "set")
    assert {data.classes[label] for label in data.labels[data.select("val")]} == {"1", "2"}


def test_mismatched_classes_come_with_a_label_map_that_works(tmp_path):
    root = fill(tmp_path / "in", ["train/a_T1", "train/b", "test/a", "test/b"])
    assert 'label_map: {"a_T1": "a"}' in ingested(root, tmp_path / "work").problems[0]
    assert not ingested(root, tmp_path / "work", label_map={"a_T1": "a"}).problems
    with pytest.raises(UserError, match="a_T2"):
        ingested(root, tmp_path / "work", label_map={"a_T2": "a"})


@pytest.mark.parametrize(
    ("folders", "each", "cause"),
    [
        (["a"], 6, "needs 2 to 200 classes"),
        (["a", "b"], 2, "too few groups"),
        (["x/a", "y/A", "x/b", "y/b"], 4, "letter case"),
    ],
)
def test_unsound_data_has_one_problem_and_leaves_no_split(tmp_path, folders, each, cause):
    (problem,) = ingested(
        fill(tmp_path / "in", folders, each), tmp_path / "work", layout="any/label" if "/" in folders[0] else None
    ).problems
    assert cause in problem and not (tmp_path / "work" / "splits").exists()


def test_all_bad_files_are_listed_at_once(tmp_path):
    root = fill(tmp_path / "in", ["a", "b"])
    (root / "a/empty.png").touch()
    (root / "b/text.jpg").write_text("no picture")
    (problem,) = ingested(root, tmp_path / "work").problems
    assert "empty.png" in problem and "text.jpg" in problem
    skipping = ingested(root, tmp_path / "work", skip_unreadable=True)
    assert not skipping.problems and len(skipping.unreadable) == 2


def test_a_users_own_expectation(table, tmp_path):
    def problems(least):
        own = {"type": "expect_column_values_to_be_between", "column": "width", "min_value": least}
        return ingested(table, tmp_path, find_copies=False, expectations=[own]).problems

    assert not problems(64) and "width" in problems(65)[0]
    with pytest.raises(UserError, match=r"expectations\.0"):
        ingested(table, tmp_path, find_copies=False, expectations=[{"type": "expect_miracles"}])


def test_a_volume_is_one_group_and_blank_slices_join_nobody(tmp_path):
    for number in range(8):
        volume = np.dstack([texture([number, 0])[..., 0], texture([number, 1])[..., 0], np.zeros((64, 64), np.uint8)])
        (folder := tmp_path / "in" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), folder / f"{number}.nii")
    rows = ingested(tmp_path / "in", tmp_path / "work").manifest
    assert rows["group"].value_counts().tolist() == [3] * 8
    assert (rows["note"] == "blank").sum() == 8


def test_the_audit_names_a_shortcut_and_keeps_names_as_text(tmp_path):
    root = fill(tmp_path / "in", ["<b>small"], each=40)
    for number in range(40):
        save(root / "large" / f"{number}.png", texture([5, number], 72))
    summary = write_audit(ingested(root, tmp_path / "work", find_copies=False), Intensity(), tmp_path / "audit.html")
    assert "The image size alone tells large" in summary and "brightness alone" not in summary
    assert "<b>small" not in (page := (tmp_path / "audit.html").read_text()) and "&lt;b&gt;small" in page


@given(st.lists(st.text("=+-@'01.NA ,\"é", max_size=5), min_size=1))
def test_the_manifest_keeps_text_and_holds_no_formula(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "rows.csv"
    write_rows(pd.DataFrame({"key": "k", "label": labels}), path)
    assert read_rows(path)["label"].tolist() == labels
    assert not pd.read_csv(path, dtype=str, keep_default_na=False)["label"].str.match("[=@]").any()


@needs_shared
def test_the_flaws_of_lung_ct(tmp_path):
    data = ingested(SHARED / "lung-ct", tmp_path)
    rows = data.manifest
    assert "label_map" in data.problems[0]
    assert {name.rsplit("/")[-1] for name in rows.loc[rows["conflict"] != "", "name"]} == {"l4.png", "sq2.png"}
    assert rows[rows["split"] != "excluded"].groupby("key")["split"].nunique().max() == 1
