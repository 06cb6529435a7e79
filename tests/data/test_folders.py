import hashlib
import re

import numpy as np
import pytest
from helpers import SHARED, fill, needs_shared, save, texture
from hypothesis import given
from hypothesis import strategies as st
from trees import lay, listed, pasted, said, write

from meddistill.config.ingest import Ingest
from meddistill.data.folders import walk, why_skipped
from meddistill.data.layout import find_layout
from meddistill.data.source import list_files
from meddistill.errors import UserError

CLASSES = ("benign", "malignant")


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["a", "b"], ("a", "", "", "")),
        (["set/v2/a/images", "set/v2/b/images"], ("a", "", "", "")),
        (["Training/a", "Testing/a", "Training/b", "valid/b"], ("a", "", "", "train")),
        (["a/test", "a/train", "b/train"], ("a", "", "", "test")),
        (["a/p1", "a/p2", "b/p3", "b/p4"], ("a", "p1", "", "")),
        (["north/a", "north/b", "south/a", "south/b"], ("a", "", "north", "")),
        ([f"p{number}/{label}" for number in range(12) for label in "01"], ("0", "p0", "", "")),
        ([f"P00{number}/{label}" for number in range(8) for label in "ab"], ("a", "P000", "", "")),
        (["oslo/benign", "oslo/malignant", "rome/benign", "rome/malignant"], ("benign", "", "oslo", "")),
        ([f"site{n % 2}/{'ab'[n // 2 % 2]}/{7000 + n}" for n in range(12)], ("a", "7000", "site0", "")),
        ([f"{'ab'[n % 2]}/2020/P{n}/{view}" for n in range(6) for view in ("T1", "T2")], ("a", "P0", "", "")),
        ([f"{'ab'[n % 2]}/P{n}_visit{visit}" for n in range(6) for visit in "12"], ("a", "P0", "", "")),
        (["a/part1", "a/part2", "b/part1", "b/part2"], ("a", "", "", "")),
        (["seg", "band", "lymph"], ("seg", "", "", "")),
        (["unlabelled", "a", "b"], ("", "", "", "")),
    ],
)
def test_folder_layouts(tmp_path, folders, expected):
    found = said(fill(tmp_path, folders, each=1), "label", "group", "domain", "split")
    assert (f"{folders[0]}/i0.png", *expected) in found


def test_unclear_folders_ask_for_a_layout(tmp_path):
    fill(tmp_path, ["lung/aca", "lung/scc", "colon/benign"], each=1)
    with pytest.raises(UserError, match=r"ingest\.layout=any/label"):
        list_files(tmp_path, Ingest())
    assert {label for _, label in said(tmp_path, "label", layout="any/label")} == {"aca", "scc", "benign"}


def test_hidden_files_and_masks_are_not_trained_on(tmp_path):
    clean = said(fill(tmp_path, ["a", "b"]), "label")
    fill(tmp_path, [".ipynb_checkpoints", "__MACOSX/a", "a/masks"], each=1)
    for name in ("a/._i0.png", "a/i0_mask.png", "b/i1_mask_2.png"):
        save(tmp_path / name, texture(9))
    (tmp_path / "a" / "Thumbs.db").write_text("x")
    assert said(tmp_path, "label") == clean
    assert sum(bool(entry.skipped) for entry in list_files(tmp_path, Ingest()).entries) == 4


@pytest.mark.parametrize(
    ("form", "offered"),
    [
        ("{label}/{view}", ["label", "any/label"]),
        ("{grade}/{view}", ["label", "domain/label"]),
        ("{part}/patient{n:03}/study1_{label}", ["label/group", "domain/group/label"]),
        ("{label}/SOB/{label}-{part}/case-{n}/{grade}0X", ["label/any/any/group", "any/any/label/group"]),
        ("xray_{side}/{label}", ["split/label", "label"]),
        ("patient{n}", ["label"]),
        ("images_part_{grade}", ["label"]),
    ],
)
def test_a_tree_with_two_readings_or_none_stops_and_shows_each(tmp_path, form, offered):
    def folder(n):
        view, side = ["axial", "coronal"][n // 2 % 2], ["train", "test"][n // 2 % 2]
        return form.format(
            n=n, label=CLASSES[n % 2], view=view, side=side, grade=n % 5, part=["hand", "hip", "knee"][n % 3]
        )

    with pytest.raises(UserError) as error:
        listed(lay(tmp_path, [f"{folder(n)}/{n}.png" for n in range(24)]))
    shown = re.findall(r"ingest\.layout=(\S+)\s+classes (\S+),", str(error.value))
    assert [layout for layout, _ in shown] == offered
    for layout, first in shown:
        assert min(label for _, label in said(tmp_path, "label", layout=layout)) == first


def test_a_second_copy_of_the_set_is_no_class(tmp_path):
    with pytest.raises(UserError, match="both inside and outside `set`"):
        listed(fill(tmp_path, ["train/a", "train/b", "set/train/a", "set/train/b"], each=1))


@given(st.permutations(["label", "group", "domain"]), st.integers(4, 30), st.sampled_from(["P{:03}", "patient {}"]))
def test_levels_are_found_in_any_order(order, patients, form):
    names = [{"label": CLASSES[n % 2], "group": form.format(n), "domain": f"site{n // 2 % 2}"} for n in range(patients)]
    assert find_layout(None, {tuple(own[role] for role in order) for own in names}) == list(order)


def test_masks_are_known_by_their_pixels_where_the_name_leaves_doubt(tmp_path):
    drawn = np.pad(np.full((20, 20), 255, np.uint8), 22)
    kept = {"a/x1.png", "a/x1_flipped.png", "b/x2.png", "seg/seg_1.png"}
    for number, name in enumerate(sorted(kept)):
        save(tmp_path / name, texture(number))
    for name in ("a/x1_lesion.png", "b/x2_superpixels.png", "b/x2_1stHO.png", "gt/x1.png"):
        save(tmp_path / name, drawn)
    assert {name for (name,) in said(tmp_path)} == kept
    assert sum(not why_skipped(path, tmp_path) for path in walk(tmp_path)) == len(kept)


def names(form, patient):
    """Three images of each of 12 patients. `n` runs through the set, and `k` starts again in each class."""
    for n in range(36):
        own, label = patient(n), CLASSES[patient(n) % 2]
        word = "abcdefghijklmnopqrstuvwxyz"[own % 26] * 4
        values = {"p": own, "n": n, "k": n // 2, "j": n % 3, "eye": "LRM"[n % 3], "label": label, "c": own % 2}
        yield f"{label}/{form.format(**values, word=word, hash=hashlib.sha1(str(own).encode()).hexdigest()[:12])}.png"


@pytest.mark.parametrize("in_table", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        *("{p:08}_{j:03}", "{p}_{eye}", "{p}{eye}", "{p}.{eye}", "CNV-{p}-{j}", "SOB_B-14-{p}AB-40-{j}", "{hash}_{j}"),
        *("img{n}_P{p}", "20200105_{p}_{j}", "{word}_{j}", "{p}_{eye}/{n}", "{word}/{n}"),
    ],
)
def test_ids_in_names_come_with_their_pattern(tmp_path, form, in_table):
    lay(tmp_path, paths := list(names(form, lambda n: 9994 + n // 3)))
    if in_table:
        write(tmp_path / "t.csv", "path,label", *(f"{path},{path.partition('/')[0]}" for path in paths))
    if form == "{word}/{n}" and not in_table:
        ids = [dict(said(tmp_path, "group"))[path] for path in paths]
    else:
        pattern = pasted(tmp_path, "patient ids").group_pattern
        ids = [re.search(pattern, path)[1] for path in paths]
        assert len(listed(tmp_path, group_pattern="").entries) == 36
    assert len(set(ids)) == 12 and all(len(set(ids[n : n + 3])) == 1 for n in range(0, 36, 3))


@pytest.mark.parametrize(
    "form", ["person{p}_virus_{n}", "p{p:03}_{j}", "{n}_sub-{p}", "Case {p} ({j})", "TCGA-A1-{p:04}-{j}"]
)
def test_names_that_state_the_patient_are_kept_together(tmp_path, form):
    groups = dict(said(lay(tmp_path, paths := list(names(form, lambda n: n // 3))), "group"))
    assert len(set(groups.values())) == 12 and all(
        groups[path] == groups[paths[n - n % 3]] for n, path in enumerate(paths)
    )


def test_a_patient_whose_images_are_all_in_different_classes_and_sides(tmp_path):
    paths = [
        f"{['train', 'test'][eye]}/{CLASSES[(n + eye) % 2]}/{n}_{'LR'[eye]}.png" for n in range(9) for eye in (0, 1)
    ]
    assert re.search(pasted(lay(tmp_path, paths)).group_pattern, "test/benign/7_R.png")[1] == "7"


@pytest.mark.parametrize(
    "form",
    [
        *("{label}_{n:03}", "{k}_{label}", "{k}_{c}", "{c}_{k}", "class{c}_img_{k}", "{label} ({k})", "p{k}", "{hash}"),
        *("{k:05}_{j:03}x{c}", "2020-01-1{j}_{n}", "IMG_2020010{j}_{n}", "slice_{k}_{c}", "p5{c}_{k}", "{c}{j} ({n})"),
    ],
)
def test_running_numbers_and_class_prefixes_are_not_patients(tmp_path, form):
    listing = listed(lay(tmp_path, names(form, lambda n: n)))
    assert len(listing.entries) == 36 and not any(entry.group for entry in listing.entries) and not listing.findings


@needs_shared
@pytest.mark.parametrize("name", ["blood-cells", "capsule-endoscopy", "lung-ct", "lung-histology/images"])
def test_real_sets_without_patients_need_no_setting(name):
    listing = listed(SHARED / name)
    assert all(entry.label and not entry.group for entry in listing.entries) and not listing.findings
