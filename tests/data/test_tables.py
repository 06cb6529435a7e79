import shlex

import openpyxl
import pandas as pd
import pytest
from helpers import SHARED, needs_shared
from hypothesis import given
from hypothesis import strategies as st
from trees import lay, listed, pasted, said, write

from meddistill.config.ingest import Ingest
from meddistill.config.paste import flags
from meddistill.data.chosen import choose
from meddistill.data.extras import with_table_columns
from meddistill.data.listing import Entry, Listing
from meddistill.data.source import list_files
from meddistill.errors import UserError
from meddistill.scaffold import compose

CLEAN = "path,label,group\na/1.png,01,007\nb/é.png,NA,1.10\nc.png,,8\n"
ROWS = [("a/1.png", "01", "007"), ("b/é.png", "NA", "1.10"), ("c.png", "", "8")]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("path,label,group", "File Name,LABEL ,Patient ID"),
        "Export of 3 May, ward 2\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + CLEAN,
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    lay(tmp_path, [row[0] for row in ROWS])
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert said(tmp_path / "t.csv", "label", "group") == ROWS


def test_a_workbook_reads_as_excel_shows_it(tmp_path):
    lay(tmp_path, [row[0] for row in ROWS])
    book = openpyxl.Workbook()
    sheet = book.create_sheet("labels")
    for row in [["Cohort"], [], ["Path", "Label", "Group"], ["a/1.png", "01", 7], list(ROWS[1]), ["c.png", None, 8.0]]:
        sheet.append(row)
    sheet["C4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert said(tmp_path / "t.xlsx", "label", "group") == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "UTF-8"),
        (b"a/1.png,x\n", "no header"),
        (b"path,label\na.png,x,y\n,z\n", "(?s)row 2 has more cells.*row 3 has no path"),
        (b"path,label,split\na.png,x,holdout\n", "holdout"),
        (b'path,label\na.png,"x\nb.png,y\n', "unclosed quote"),
        (b"path,class,diagnosis\na.png,x,y\n", "could each be the label"),
    ],
)
def test_an_unclear_table_names_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        list_files(tmp_path / "t.csv", Ingest())


def test_a_folders_own_table_is_used(table):
    assert list_files(table.parent, Ingest()) == list_files(table, Ingest())


@pytest.mark.parametrize("name", ["metadata.csv", "meta/all.tsv", "ids.txt"])
def test_a_table_of_bare_ids_is_not_passed_over_for_an_archives_parts(tmp_path, name):
    lay(tmp_path, paths := [f"images_part_{1 + n // 12}/IM_{n:04}.jpg" for n in range(24)])
    rows = [f"L{n // 2},IM_{n:04},{['mel', 'nv'][n // 2 % 2]},{40 + n}" for n in range(24)]
    write(tmp_path / name, "lesion_id,image_id,dx,age", *rows)
    settings = pasted(tmp_path, f"(?s){name}.*dx: mel, nv")
    assert settings.columns == {"path": "image_id", "label": "dx", "group": "lesion_id"}
    expected = [(path, ["mel", "nv"][n // 2 % 2], f"L{n // 2}") for n, path in enumerate(paths)]
    assert said(tmp_path, "label", "group", settings=settings) == expected
    assert said(tmp_path / name, "label", settings=settings)[-1][-1] == "nv"
    assert name.rpartition("/")[2] in listed(tmp_path, layout="label").findings[0]


def test_a_competitions_test_list_and_sample_submission_are_no_labels(tmp_path):
    ids = [f"c{n:03}f" for n in range(20)]
    lay(tmp_path, [f"{'train' if n < 16 else 'test'}_images/{own}.png" for n, own in enumerate(ids)])
    write(tmp_path / "train.csv", "id_code,diagnosis", *(f"{own},{n % 2}" for n, own in enumerate(ids[:16])))
    write(tmp_path / "test.csv", "id_code", *ids[16:])
    write(tmp_path / "sample_submission.csv", "id_code,diagnosis", *(f"{own},0" for own in ids[16:]))
    listing = list_files(tmp_path, pasted(tmp_path, "train.csv"))
    assert [entry.label for entry in listing.entries] == list("01" * 8)
    assert "test.csv" in listing.findings[0] and listing.findings[1].startswith("4 images")


def test_a_table_for_each_side_with_paths_from_another_root_and_uncertain_labels(tmp_path):
    paths = [f"{'train' if n < 12 else 'valid'}/patient{n // 2:05}/study{n % 2}/view1.jpg" for n in range(16)]
    rows = [f"Set-v1.0/{path},{'MF'[n % 2]},{['1.0', '0.0', '-1.0', ''][n % 4]}" for n, path in enumerate(paths)]
    write(lay(tmp_path, paths) / "train.csv", "Path,Sex,Edema", *rows[:12])
    write(tmp_path / "valid.csv", "Path,Sex,Edema", *rows[12:])
    expected = [
        (path, ["1.0", "0.0", "", ""][n % 4], f"patient{n // 2:05}", "train" if n < 12 else "val")
        for n, path in enumerate(paths)
    ]
    for settings in (pasted(tmp_path, "not known"), Ingest(columns={"label": "Edema"}, unknown=["-1"])):
        assert said(tmp_path, "label", "group", "split", settings=settings) == expected


@pytest.mark.parametrize(
    ("header", "row"),
    [("", "im/a{n}.png {label}"), (",y", "a{n},{label}"), (",id,y", "{row},a{n},{label}")],
)
def test_columns_without_names_go_by_number(tmp_path, header, row):
    lay(tmp_path, [f"im/a{n}.png" for n in range(8)])
    write(tmp_path / "list.txt", header, *(row.format(n=n, row=n, label=n % 2) for n in range(8)))
    assert said(tmp_path, "label", settings=pasted(tmp_path)) == [(f"im/a{n}.png", str(n % 2)) for n in range(8)]


def test_a_table_of_patients_beside_class_folders(tmp_path):
    lay(tmp_path, paths := [f"{'ab'[n // 6]}/x{n:02}.png" for n in range(12)])
    write(tmp_path / "info.csv", "scan,mrn", *(f"x{n:02},{n // 2}" for n in range(12)))
    expected = [(path, path[0], str(n // 2)) for n, path in enumerate(paths)]
    assert said(tmp_path, "label", "group", settings=pasted(tmp_path)) == expected


def test_a_row_may_name_a_folder(tmp_path):
    lay(tmp_path, paths := [f"train/{n // 2:05}/FLAIR/{n}.png" for n in range(24)])
    write(tmp_path / "labels.csv", "Brain21ID,value", *(f"{n:05},{n % 2}" for n in range(12)))
    expected = {(path, str(n // 2 % 2), f"train/{n // 2:05}") for n, path in enumerate(paths)}
    assert set(said(tmp_path, "label", "group", settings=pasted(tmp_path))) == expected


def test_tables_that_name_no_image_are_left_alone(tmp_path):
    lay(tmp_path, [f"{'ab'[n % 2]}/{n}.png" for n in range(24)])
    write(tmp_path / "log.csv", "epoch,loss", *(f"{n},0.{n}" for n in range(12)))
    write(tmp_path / "classes.txt", "a", "b")
    assert listed(tmp_path).reading == "folders as label. Classes: a, b"


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_column_of_lesions_is_not_left_unused(tmp_path, elsewhere):
    lay(tmp_path, [f"{n}.png" for n in range(12)])
    rows = [f"{n}.png,{n % 2},L{n // 2}" for n in range(12)]
    if elsewhere:
        write(tmp_path / "labels.csv", "path,label", *(row.rpartition(",")[0] for row in rows))
        write(tmp_path / "meta.csv", "name,x,lesion_id", *rows)
        with pytest.raises(UserError, match=r"`lesion_id` in meta\.csv"):
            listed(tmp_path)
    else:
        write(tmp_path / "labels.csv", "path,label,lesion_id", *rows)
        assert pasted(tmp_path).columns == {"group": "lesion_id"}
        assert not any(entry.group for entry in listed(tmp_path, columns={"group": None}).entries)


@pytest.mark.parametrize(
    ("cell", "meant"),
    [
        ("Ab_1", "x/deep/Ab_1.png"),
        ("AB_1.PNG", "x/deep/Ab_1.png"),
        ("Ab_1.dcm", "x/deep/Ab_1.png"),
        ("deep/Ab_1", "x/deep/Ab_1.png"),
        ("D:\\export\\Ab_1.png", "x/deep/Ab_1.png"),
        ("/mnt/old/y/2.png", "y/2.png"),
        ("42", "x/0042.png"),
        ("1.2.840.5", "x/1.2.840.5.png"),
        ("7", "x/7.png"),
        ("y/0042.png", "y/0042.png"),  # Missing, and not the file in x.
    ],
)
def test_a_cell_finds_its_file(tmp_path, cell, meant):
    lay(tmp_path, ["x/deep/Ab_1.png", "x/2.png", "y/2.png", "x/0042.png", "x/1.2.840.5.png", "x/7.png", "masks/7.png"])
    write(tmp_path / "t.csv", "path,label", f"{cell},a", "x/2.png,b")
    assert said(tmp_path)[0] == (meant,)


def test_a_name_that_two_files_have_is_settled_only_by_its_own_row(tmp_path):
    write(lay(tmp_path, ["a/1.png", "b/1.png"]) / "t.csv", "path,label", "1.png,b", "1.png,a")
    assert said(tmp_path, "label") == [("b/1.png", "b"), ("a/1.png", "a")]
    write(tmp_path / "t.csv", "path,label", "1.png,c")
    with pytest.raises(UserError, match=r"could be a/1\.png, b/1\.png"):
        listed(tmp_path)


def test_missing_images_take_a_few_lines(tmp_path):
    write(tmp_path / "t.csv", "path,label", *(f"s{n},{n % 2}" for n in range(500)))
    with pytest.raises(UserError, match=f"(?s)500 of the 500.*under {tmp_path}") as error:
        listed(tmp_path)
    assert str(error.value).count("\n") < 5
    assert pasted(lay(tmp_path, ["s1.png"]), "499 of the 500").skip_unreadable


def chosen(labels, **settings):
    entries = [Entry(str(number), label) for number, label in enumerate(labels)]
    return [entry.label for entry in choose(entries, Ingest(**settings)) if not entry.skipped]


@pytest.mark.parametrize(
    "twins", [("Mel", "mel"), ("1", "1.0"), ("01", "1"), ("No Finding", "no_finding"), ("yes", "TRUE"), ("G 2", "g2")]
)
def test_two_spellings_do_not_become_two_classes(twins):
    labels = [twins[0], *twins, "old"]
    with pytest.raises(UserError, match="spelling") as error:
        chosen(labels, label_map={"old": "new"})
    assert chosen(labels, **error.value.settings) == [twins[0]] * 3 + ["new"]
    assert chosen(labels, label_map={twin: twin for twin in twins}) == labels


def test_only_what_looks_the_same_is_merged():
    assert set(chosen(["é b", "é b", "e\u0301\u00a0 b\u200b"])) == {"é b"}
    distinct = ["HER2+", "HER2-", "1", "-1", "10", "1.1", "11", "1-1", "3+4", "4+3", "a, b"]
    assert chosen(distinct) == distinct


@pytest.mark.parametrize("several", ["Edema|Mass", "Edema, Mass", "Mass;Edema"])
def test_several_findings_are_no_class(several):
    with pytest.raises(UserError, match="several findings") as error:
        chosen(labels := ["Edema", several, "Mass"])
    assert chosen(labels, **error.value.settings) == ["Edema", "Mass"]
    assert chosen(labels, label_map={several: "Mass"}) == ["Edema", "Mass", "Mass"]
    with pytest.raises(UserError, match="several findings"):
        compose(None, None, ["ingest.columns={label: [Edema, Mass]}"])


def test_the_other_columns_reach_the_manifest_as_text(tmp_path):
    rows = ["a.png,x,007,9,=1+1", "b.png,y,-,8,", "b.png,y,-,7,"]
    write(lay(tmp_path, ["a.png", "b.png"]) / "t.csv", "path,label,age,width,@note", *rows)
    listed(tmp_path, unknown=["-"]).save(tmp_path / "files.json")
    assert (listing := Listing.load(tmp_path / "files.json")) == listed(tmp_path, unknown=["-"])
    manifest = pd.DataFrame({"path": [str(tmp_path / name) for name in ("b.png", "a.png", "a.png")], "width": 64})
    assert with_table_columns(manifest, listing).drop(columns="path").to_dict("list") == {
        "width": [64] * 3,
        "age": ["", "007", "007"],
        "table_width": ["8", "9", "9"],
        "'@note": ["", "=1+1", "=1+1"],
    }


@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1, max_size=8))
def test_any_name_survives_being_pasted(name):
    settings = {"columns": {"label": name, "group": None}, "unknown": [name], "label_map": {name: None}}
    assert compose(None, None, shlex.split(flags(**settings))[1::2]).ingest == Ingest(**settings)


@needs_shared
@pytest.mark.parametrize(
    ("name", "label", "classes"),
    [("skin-lesions", "dx", 7), ("fundus", "DME", 2), ("chest-xray", "Finding Labels", 15)],
)
def test_published_tables_need_one_paste(name, label, classes):
    settings = pasted(SHARED / name)
    entries = [entry for entry in choose(list_files(SHARED / name, settings).entries, settings) if not entry.skipped]
    assert settings.columns["label"] == label and len({entry.label for entry in entries}) == classes
    assert settings.group_pattern or all(entry.group for entry in entries)
