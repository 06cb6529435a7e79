import re
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, fill, ingested, needs_shared, save, texture
from hypothesis import given
from hypothesis import strategies as st

from meddistill import cli
from meddistill.config.data import Intensity, Preprocess
from meddistill.data.audit import write_audit
from meddistill.data.dataset import Dataset, build_dataset
from meddistill.data.manifest import read_rows, write_rows
from meddistill.errors import UserError


def sides(data):
    return data.manifest.set_index("name")["split"]


def test_a_class_missing_from_one_side_shifts_no_label(tmp_path):
    root = fill(
        tmp_path / "in", [*(f"{side}/{n}" for side in ("train", "val") for n in (1, 10, 2)), "test/1", "test/2"], each=2
    )
    build_dataset(ingested(root, tmp_path / "work").manifest, tmp_path / "set", Preprocess(), Intensity())
    data = Dataset(tmp_path / "set")
    assert {data.classes[label] for label in data.labels[data.select("test")]} == {"1", "2"}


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
        (["train/a", "train/b", "train/c", "test/a", "test/b"], 6, "test has no usable image of c"),
    ],
)
def test_unsound_data_has_one_problem_and_leaves_no_split(tmp_path, folders, each, cause):
    (problem,) = ingested(fill(tmp_path / "in", folders, each), tmp_path / "work").problems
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


def test_each_way_on_from_a_side_that_lacks_a_class_works(tmp_path):
    root = fill(tmp_path / "in", ["train/a", "train/b", "train/c", "val/a", "val/b", "val/c", "test/a", "test/b"], 3)
    (problem,) = ingested(root, tmp_path / "work", find_copies=False).problems
    assert "--set ingest.ignore_split=true" in problem and '{"c": null}' in problem
    for way in ({"ignore_split": True}, {"label_map": {"c": None}}):
        assert not ingested(root, tmp_path / "work", find_copies=False, **way).problems


def test_the_page_names_both_files_of_every_leak_and_conflict(tmp_path):
    root = fill(tmp_path / "in", ["train/a", "train/b", "test/a", "test/b"], each=24)
    for number in range(15):
        shutil.copy(root / f"test/a/i{number}.png", root / f"train/a/leak{number}.png")
        shutil.copy(root / f"train/b/i{number}.png", root / f"train/a/wrong{number}.png")
    cli.audit(str(root), tmp_path / "out", ["ingest.find_copies=false"])
    page = (tmp_path / "out/audit.html").read_text()

    def pairs(section):
        items = re.findall("<li>(.*)</li>", page.partition(f'id="{section}"')[2].partition("</section>")[0])
        return {tuple(re.findall(r"\w+/\w/\w+\.png", item)) for item in items}

    assert pairs("leaks") == {(f"train/a/leak{n}.png", f"test/a/i{n}.png") for n in range(15)}
    assert pairs("conflicts") == {(f"train/a/wrong{n}.png", f"train/b/i{n}.png") for n in range(15)}


def test_a_failed_audit_leaves_no_earlier_result(table, tmp_path):
    cli.audit(str(table), tmp_path, ["ingest.find_copies=false"])
    assert list(read_rows(tmp_path / "manifest.csv").columns[-3:]) == ["x", "y", "radius"]
    with pytest.raises(UserError):
        cli.audit(str(table), tmp_path, ["ingest.columns.label=nothing"])
    assert not (tmp_path / "audit.html").exists() and not (tmp_path / "manifest.csv").exists()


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
