import hashlib
import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from helpers import ingested, save, texture

from meddistill.config.ingest import Ingest
from meddistill.data import medmnist
from meddistill.data.scan import scan
from meddistill.errors import UserError


def test_an_edit_that_keeps_size_and_time_is_noticed(tmp_path):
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
