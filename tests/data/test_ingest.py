import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, fill, ingested, needs_shared, save, texture
from hypothesis import given
from hypothesis import strategies as st

from meddistill.config.data import Ingest, Intensity, Preprocess
from meddistill.data.audit import write_audit
from meddistill.data.dataset import Dataset, build_dataset
from meddistill.data.manifest import read_rows, write_rows
from meddistill.data.split import split
from meddistill.errors import UserError


def sides(data):
    return data.manifest.set_index("name")["split"]


def rows_of(images):
    rows = pd.DataFrame([(str(n), f"g{group}", f"c{label}") for n, (group, label) in enumerate(images)])
    rows.columns = ["key", "group", "label"]
    return rows.assign(name=rows["key"], domain="", split="", ids=[[group] for group in rows["group"]])


IMAGES = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=1, max_size=80)


@given(IMAGES, IMAGES)
def test_groups_stay_whole_and_nothing_moves_as_images_arrive(old, new):
    before, _ = split(rows_of(old), ledger := {}, Ingest())
    after, _ = split(rows := rows_of(old + new), ledger, Ingest())
    assert after[: len(old)] == before
    assert rows.assign(side=after).groupby("group")["side"].nunique().max() == 1


@given(st.lists(st.integers(3, 60), min_size=2, max_size=4))
def test_every_class_is_on_every_side_near_its_share(sizes):
    rows = rows_of([(f"{label}-{n}", label) for label, size in enumerate(sizes) for n in range(size)])
    counts = pd.crosstab(rows["label"], np.array(split(rows, {}, Ingest())[0]))
    assert counts.shape == (len(sizes), 3) and counts.to_numpy().min() >= 1
    assert np.abs(counts["val"] - 0.15 * np.array(sizes)).max() <= 1.5


def test_copies_share_a_side_and_a_bridge_takes_the_held_out_image_out(tmp_path):
    root = fill(tmp_path / "in", ["a", "b"], each=10)
    for number in range(10):
        save(root / f"a/turned{number}.jpg", np.rot90(texture([0, number])), quality=90)
    # A first run without the search must leave nothing that a later one would trust.
    assert ingested(root, tmp_path / "work", find_copies=False, seed=1).manifest["group"].nunique() == 30
    before = sides(ingested(root, tmp_path / "work"))
    assert all(before[f"a/i{number}.png"] == before[f"a/turned{number}.jpg"] for number in range(10))

    trained, held = (before[before.index.str.startswith("b") & (before == side)].index[0] for side in ("train", "test"))
    save(root / "b/P1_x.png", np.fliplr(texture([1, int(trained[3])])))
    save(root / "b/P1_y.png", np.flipud(texture([1, int(held[3])])))
    after = sides(ingested(root, tmp_path / "work", group_pattern=r"(P\d+)_"))
    assert after[held] == "excluded"
    assert after[before.index].drop(held).equals(before.drop(held))


def test_a_users_split_is_honoured_but_for_leaks_and_conflicts(tmp_path):
    root = fill(tmp_path / "in", ["train/a", "train/b", "test/a", "test/b"], each=8)
    shutil.copy(root / "train/a/i0.png", root / "test/a/leak.png")
    shutil.copy(root / "train/a/i1.png", root / "train/b/conflict.png")
    data = ingested(root, tmp_path / "work")
    found = sides(data)
    assert not data.problems
    assert set(found[found == "excluded"].index) == {"test/a/leak.png", "train/a/i1.png", "train/b/conflict.png"}
    assert set(found[found.index.str.match("test/./i")]) == {"test"}
    assert found["train/a/i0.png"] == "train" and (found == "val").sum() == 2
    assert sides(ingested(root, tmp_path / "work")).equals(found)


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
