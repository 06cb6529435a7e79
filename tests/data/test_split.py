import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import fill, ingested, save, texture
from hypothesis import given
from hypothesis import strategies as st

from meddistill.config.ingest import Ingest
from meddistill.data.balance import differences
from meddistill.data.ledger import Memory, open_ledger
from meddistill.data.split import split
from meddistill.files import digest, write_json


def sides(data):
    return data.manifest.set_index("name")["split"]


def rows_of(images, start=0):
    """From (patient, class) pairs. Each image is its own file, named by its place."""
    rows = pd.DataFrame([(f"P{group}", f"c{label}") for group, label in images], columns=["group", "label"])
    keys = [digest(start + number) for number in range(len(rows))]
    ids = [[group] for group in rows["group"]]
    return rows.assign(key=keys, digest=keys, slice=0, name=rows.index.astype(str), domain="", split="", ids=ids)


def dealt(rows, seed=0):
    return np.array([placement.side for placement in split(rows, [Memory()] * len(rows), Ingest(seed=seed))])


def night(work, rows, train=True, seed=0):
    """Each row's side, as ingest and then training would leave the ledger."""
    with open_ledger(work / "history", work / "splits") as ledger:
        drawn = ledger.split_for(settings := Ingest(seed=seed))
        placements = split(rows, ledger.recall(rows, drawn), settings)
        ledger.remember(rows, drawn, [placement.side for placement in placements])
        found = pd.Series(["excluded" if note else side for side, note in placements], rows.index)
        if train:
            used = found != "excluded"
            ledger.mark_used(drawn.id, dict(zip(rows["key"][used], found[used], strict=True)))
    return found


def mark_trained(work, manifest):
    rows = manifest[manifest["split"] != "excluded"]
    with open_ledger(work / "history", work / "splits") as ledger:
        ledger.mark_used((work / "splits/id").read_text(), dict(zip(rows["key"], rows["split"], strict=True)))


def patients(count=40, each=3, first=0):
    return [(first + number, number % 2) for number in range(count) for _ in range(each)]


IMAGES = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=1, max_size=80)


@given(IMAGES, IMAGES, st.booleans())
def test_groups_stay_whole_and_nothing_moves_as_images_arrive(tmp_path_factory, old, new, train):
    before = night(work := tmp_path_factory.mktemp("ledger"), rows_of(old), train)
    after = night(work, rows := rows_of(old + new))
    assert after[: len(old)].equals(before)
    assert after.groupby(rows["group"]).nunique().max() == 1


@given(st.lists(st.integers(3, 60), min_size=2, max_size=4))
def test_every_class_is_on_every_side_near_its_share(sizes):
    rows = rows_of([(f"{label}-{n}", label) for label, size in enumerate(sizes) for n in range(size)])
    counts = pd.crosstab(rows["label"], dealt(rows))
    assert counts.shape == (len(sizes), 3) and counts.to_numpy().min() >= 1
    assert np.abs(counts["val"] - 0.15 * np.array(sizes)).max() <= 1.5


def test_a_groups_side_does_not_depend_on_its_size():
    sizes = [1] * 50 + [2] * 12 + [5] * 6 + [40] * 2
    rows = rows_of([(group, group % 2) for group, size in enumerate(sizes) for _ in range(size)])
    draws = np.array([dealt(rows, seed) for seed in range(400)])
    size = rows.groupby("group")["key"].transform("size").to_numpy()
    for side, share in (("val", 0.15), ("test", 0.1)):
        assert [(draws[:, size == own] == side).mean() for own in (1, 2, 5, 40)] == pytest.approx([share] * 4, abs=0.03)
    assert not any(differences(rows.assign(split=own, given_split="")) for own in draws[:20])


def test_each_domain_of_each_class_gets_its_share():
    rows = rows_of(patients(240, 1)).assign(domain=list("nnsseeww") * 30)
    assert pd.crosstab([rows["label"], rows["domain"]], dealt(rows))["test"].between(2, 4).all()


def test_one_large_patient_is_not_its_classs_whole_training_set():
    rows = rows_of([(0, 0)] * 500 + [(group, group // 42) for group in range(1, 84) for _ in range(5)])
    for seed in range(10):
        assert rows[(dealt(rows, seed) == "train") & (rows["label"] == "c0")]["group"].nunique() >= 30
    lopsided = np.where(rows["label"] == "c0", np.where(rows["group"] == "P0", "train", "val"), dealt(rows))
    found = " ".join(differences(rows.assign(split=lopsided, given_split="")))
    assert "c0: 1 of 42 groups are in train" in found and "ingest.seed" in found


def test_a_side_with_smaller_groups_is_reported():
    rows = rows_of(patients(200, 1) + patients(100, 3, first=200))
    lopsided = np.where(rows.index < 40, "test", "train")
    assert "1.0 in test" in differences(rows.assign(split=lopsided, given_split=""))[0]


@pytest.mark.parametrize("fault", ["copy deleted", "copy rewound", "ledger deleted"])
def test_the_sides_outlast_the_loss_of_either_memory(tmp_path, fault):
    night(tmp_path, rows_of(patients(20)))
    old = shutil.copytree(tmp_path / "splits", tmp_path / "old")
    before = night(tmp_path, rows_of(patients(40)))
    shutil.rmtree(tmp_path / ("history" if fault == "ledger deleted" else "splits"))
    if fault == "copy rewound":
        old.rename(tmp_path / "splits")
    assert night(tmp_path, rows_of(patients(60)))[before.index].equals(before)


@pytest.mark.parametrize("known", [True, False])
def test_an_export_that_reuses_file_names_is_split_anew(tmp_path, known):
    old, new = rows_of(patients(120, 1)), rows_of(patients(20, 6, first=1000), start=1000)
    night(tmp_path, old if known else old.assign(ids=[[]] * 120))
    found = night(tmp_path, new if known else new.assign(ids=[[]] * 120))
    assert "excluded" not in set(found) and (not known or found.value_counts().to_dict()["test"] == 12)


@pytest.mark.parametrize("changed", [["key"], ["key", "digest", "ids"], ["key", "digest", "name"]])
def test_an_image_with_other_pixels_is_known_by_its_file_its_name_or_its_patient(tmp_path, changed):
    rows = rows_of(patients())
    before = night(tmp_path, rows)
    other = rows_of(patients(), start=1000).assign(name="x" + rows["name"], ids=[[]] * len(rows))
    assert night(tmp_path, rows.assign(**other[changed])).equals(before)


def test_a_typo_that_split_a_patient_costs_nothing_if_it_is_mended_before_training(tmp_path):
    right = rows_of(patients())
    typed = right.assign(group=right["group"].where(right.index % 3 > 0, "typo" + right["group"]))
    before = night(tmp_path, typed.assign(ids=[[group] for group in typed["group"]]), train=False)
    assert before.groupby(right["group"]).nunique().max() == 2
    after = night(tmp_path, right)
    assert "excluded" not in set(after) and after.groupby(right["group"]).nunique().max() == 1


@pytest.mark.parametrize("train", [False, True])
def test_a_typo_that_joined_two_patients_excludes_one_only_until_it_is_mended(tmp_path, train):
    before = night(tmp_path, right := rows_of(patients()))
    trained, held = (right[before == side].iloc[0] for side in ("train", "test"))
    typed = right.assign(group=right["group"].mask(right["key"] == trained["key"], held["group"]))
    during = night(tmp_path, typed.assign(ids=[[group] for group in typed["group"]]), train)
    assert set(during[right["group"] == held["group"]]) == {"excluded"}
    assert night(tmp_path, right).equals(before)


def test_no_patient_can_be_found_by_counting_and_a_withdrawn_one_is_forgotten(tmp_path):
    def tokens():
        images = json.loads((tmp_path / "history/splits.json").read_text())["images"].values()
        return [{token for image in images for token in image[kind]} for kind in ("patients", "names")]

    night(tmp_path, rows := rows_of(patients()))
    night(tmp_path, rows, seed=1)
    stored = "".join(path.read_text() for path in tmp_path.rglob("*.json"))
    assert not any(digest("patient", name.casefold()) in stored for name in rows["group"])
    assert list(map(len, tokens())) == [40, 120]
    night(tmp_path, rows[rows["group"] != "P7"])
    assert list(map(len, tokens())) == [39, 117]


def test_copies_share_a_side_and_a_bridge_takes_the_held_out_image_out(tmp_path):
    root = fill(tmp_path / "in", ["a", "b"], each=10)
    for number in range(10):
        save(root / f"a/turned{number}.jpg", np.rot90(texture([0, number])), quality=90)
    # A first run without the search must leave nothing that a later one would trust.
    assert ingested(root, tmp_path / "work", find_copies=False, seed=1).manifest["group"].nunique() == 30
    before = sides(data := ingested(root, tmp_path / "work"))
    assert all(before[f"a/i{number}.png"] == before[f"a/turned{number}.jpg"] for number in range(10))
    mark_trained(tmp_path / "work", data.manifest)

    trained, held = (before[before.index.str.startswith("b") & (before == side)].index[0] for side in ("train", "test"))
    save(root / "b/P1_x.png", np.fliplr(texture([1, int(trained[3])])))
    save(root / "b/P1_y.png", np.flipud(texture([1, int(held[3])])))
    after = sides(ingested(root, tmp_path / "work", group_pattern=r"(P\d+)_"))
    assert after[held] == "excluded"
    assert after[before.index].drop(held).equals(before.drop(held))


@pytest.mark.parametrize(("trained", "dropped"), [(False, "train/a/i0.png"), (True, "test/a/leak.png")])
def test_a_users_split_is_honoured_and_a_leak_costs_the_training_twin_unless_it_was_used(tmp_path, trained, dropped):
    root = fill(tmp_path / "in", ["train/a", "train/b", "test/a", "test/b"], each=8)
    if trained:
        mark_trained(tmp_path / "work", ingested(root, tmp_path / "work").manifest)
    shutil.copy(root / "train/a/i0.png", root / "test/a/leak.png")
    shutil.copy(root / "train/a/i1.png", root / "train/b/conflict.png")
    data = ingested(root, tmp_path / "work")
    found = sides(data)
    assert not data.problems
    assert set(found[found == "excluded"].index) == {dropped, "train/a/i1.png", "train/b/conflict.png"}
    assert set(found[found.index.str.match("test/./i")]) == {"test"} and 2 <= (found == "val").sum() <= 3
    assert sides(ingested(root, tmp_path / "work")).equals(found)


def test_a_published_split_can_be_ignored(tmp_path):
    root = fill(tmp_path / "in", ["train/a", "train/b", "test/a", "test/b"], each=10)
    assert (sides(ingested(root, tmp_path / "work")) == "test").sum() == 20
    assert (sides(ingested(root, tmp_path / "work", ignore_split=True)) == "test").sum() == 4


def test_a_validation_side_that_lacks_a_class_is_filled_from_train(tmp_path):
    root = fill(tmp_path / "in", ["train/a", "train/b", "train/c", "val/a", "val/b", "test/a", "test/b", "test/c"])
    data = ingested(root, tmp_path / "work")
    assert not data.problems and set(data.manifest.query("split == 'val'")["label"]) == {"a", "b", "c"}


def test_a_split_of_format_1_is_kept_although_a_side_lacks_a_class(tmp_path):
    root = fill(tmp_path / "in", ["a", "b", "c"])
    rows = ingested(root, tmp_path / "first").manifest
    old = rows["split"].mask(rows["label"] == "c", "train")
    write_json(tmp_path / f"work/splits/{digest(0, 0.15, 0.1)}.json", dict(zip(rows["key"], old, strict=True)))
    data = ingested(root, tmp_path / "work")
    assert not data.problems and data.manifest["split"].tolist() == old.tolist()
