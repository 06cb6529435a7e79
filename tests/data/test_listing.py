import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import openpyxl
import pytest
from helpers import fill, ingested, save, texture

from meddistill.config.ingest import Ingest
from meddistill.data import medmnist
from meddistill.data.scan import list_files, scan
from meddistill.errors import UserError

CLEAN = "path,label,group\na/1.png,01,007\nb/é.png,NA,1.10\nc.png,,8\n"
ROWS = [("a/1.png", "01", "007"), ("b/é.png", "NA", "1.10"), ("c.png", "", "8")]


def said(path, *fields, layout=None):
    root = path if path.is_dir() else path.parent
    entries = [entry for entry in list_files(path, Ingest(layout=layout)).entries if not entry.skipped]
    return [(entry.path.removeprefix(f"{root}/"), *(getattr(entry, field) for field in fields)) for entry in entries]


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
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert said(tmp_path / "t.csv", "label", "group") == ROWS


def test_a_workbook_reads_as_excel_shows_it(tmp_path):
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
        (b"path,class,diagnosis\na.png,x,y\n", "could each be the label"),
    ],
)
def test_an_unclear_table_names_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        list_files(tmp_path / "t.csv", Ingest())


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
        (["unlabelled", "a", "b"], ("", "", "", "")),
    ],
)
def test_folder_layouts(tmp_path, folders, expected):
    found = said(fill(tmp_path, folders, each=1), "label", "group", "domain", "split")
    assert (f"{folders[0]}/i0.png", *expected) in found


def test_unclear_folders_ask_for_a_layout(tmp_path):
    fill(tmp_path, ["lung/aca", "lung/scc", "colon/benign"], each=1)
    with pytest.raises(UserError, match=r"ingest\.layout"):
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


def test_a_folders_own_table_is_used(table):
    assert list_files(table.parent, Ingest()) == list_files(table, Ingest())


def test_an_edit_that_keeps_size_and_time_is_noticed(tmp_path):
    import os

    path = save(tmp_path / "in/a/x.bmp", texture(0))
    before, stamp = scan(str(tmp_path / "in"), Ingest(), tmp_path / "out", tmp_path / "out"), path.stat().st_mtime_ns
    os.utime(save(path, texture(1)), ns=(stamp, stamp))
    assert scan(str(tmp_path / "in"), Ingest(), tmp_path / "out", tmp_path / "out") != before


def test_medmnist_by_name_from_a_local_server(tmp_path, monkeypatch):
    arrays = {}
    for index, split in enumerate(("train", "val", "test")):
        arrays[f"{split}_images"] = np.stack([texture([index, number], 28)[..., 0] for number in range(4)])
        arrays[f"{split}_labels"] = np.array([[0], [1], [0], [1]], np.uint8)
    np.savez_compressed(archive := tmp_path / "pneumoniamnist.npz", **arrays)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("MEDDISTILL_MEDMNIST_URL", f"http://127.0.0.1:{server.server_port}")
    try:
        with pytest.raises(UserError, match="checksum"):
            ingested("medmnist:pneumoniamnist", tmp_path / "work")
        assert not list((tmp_path / "work" / "downloads").iterdir())
        sets = medmnist.catalogue()
        sets["pneumoniamnist"]["md5"] = hashlib.md5(archive.read_bytes()).hexdigest()
        monkeypatch.setattr(medmnist, "catalogue", lambda: sets)
        rows = ingested("medmnist:PneumoniaMNIST", tmp_path / "work").manifest
    finally:
        server.shutdown()
    assert rows.groupby(["split", "label"]).size().tolist() == [2] * 6
    assert set(rows["label"]) == {"normal", "pneumonia"}
