import csv
import io
import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from dicoms import dicom, series
from helpers import ROOT, call, save, texture

from meddistill.errors import UserError
from meddistill.evaluation.faithfulness import deletion
from meddistill.serving.heatmaps import enlarge
from meddistill.serving.predictor import Predictor
from meddistill.serving.results import drawing, write_csv
from meddistill.serving.shapley import shapley_values


@pytest.fixture(scope="module")
def lesions(table, manifest):
    rows = pd.read_csv(table).dropna()
    return rows[rows["path"].isin(manifest.loc[manifest["split"] != "train", "name"])]


def test_the_maps_peak_on_the_planted_lesion(bundle, table, lesions):
    near = []
    for row, prediction in zip(
        lesions.itertuples(), Predictor(bundle).predict(*table.parent / lesions["path"]), strict=True
    ):
        y, x = np.unravel_index(enlarge(prediction.heat, 64).argmax(), (64, 64))
        near.append(np.hypot(x - row.x, y - row.y) <= row.radius + 8)  # A cell of the map is 16 px wide.
    assert np.mean(near) >= 0.9


def test_shap_adds_up_and_marks_the_lesion_and_deletion_beats_chance(bundle, table, lesions):
    predictor = Predictor(bundle)
    predictions = list(predictor.predict(*table.parent / lesions["path"]))
    for row, prediction in list(zip(lesions.itertuples(), predictions, strict=True))[:2]:
        values = shapley_values(predictor, prediction.pixels, 300)
        assert values.sum() == pytest.approx(0, abs=1e-6)  # Probabilities sum to 1, blurred or not.
        own = values[predictor.card.classes.index(row.label)]
        assert own[int(row.y), int(row.x)] > 2 * np.abs(own).mean()
    curves = deletion(predictor, np.stack([prediction.pixels for prediction in predictions]))
    assert curves["map"][2] < curves["random"][2] - 0.2


def test_strange_images_are_flagged_and_its_own_are_not(bundle, manifest):
    predictor = Predictor(bundle)
    strange = [
        texture(0),
        texture(1)[..., [0, 0, 0]],
        np.zeros((9, 9, 3), np.uint8),
        np.full((64, 64, 3), 200, np.uint8),
    ]
    assert all(predictor.predict_array(image).unfamiliar for image in strange)
    assert (
        np.mean([one.unfamiliar for one in predictor.predict(*manifest.loc[manifest["split"] == "test", "path"])]) < 0.1
    )


def test_a_broken_file_gets_its_own_row_and_names_stay_text(bundle, tmp_path):
    save(tmp_path / "=cmd.png", texture(0))
    (tmp_path / "broken.png").write_text("no picture")
    words = ["meddistill", "predict", bundle, "broken.png", "=cmd.png", "absent.png", "--out=p.csv", "--explain=maps"]
    assert "2 of 3" in call(*words, cwd=tmp_path, ok=False)
    broken, good, absent = csv.DictReader(io.StringIO((tmp_path / "p.csv").read_text()))
    assert list(good)[:7] == ["path", "label", "confidence", "p_cyst", "p_healthy", "p_nodule", "error"]
    assert broken["error"] and absent["error"] and not good["error"] and good["path"] == "'=cmd.png"
    assert good["confidence"] == good[f"p_{good['label']}"] and len(list((tmp_path / "maps").iterdir())) == 1


def test_predictions_never_replace_a_label_table(bundle, table):
    before = table.read_bytes()
    assert "another name" in call("meddistill", "predict", bundle, table.parent, "--out", table, ok=False)
    assert table.read_bytes() == before


def test_predicting_imports_nothing_heavy(bundle, manifest):
    code = (
        "import sys; from meddistill.cli import app; app(sys.argv[1:], standalone_mode=False); "
        "assert not {'torch', 'mlflow', 'dvc', 'prefect', 'pandas', 'scipy'} & set(sys.modules)"
    )
    assert "confidence" in call(sys.executable, "-c", code, "predict", bundle, manifest["path"][0])


def test_a_card_of_format_1_opens_and_a_newer_one_is_refused(bundle, tmp_path):
    folder = shutil.copytree(bundle, tmp_path / "bundle")
    shutil.copy(ROOT / "tests" / "serving" / "format-1.json", folder / "model.json")
    assert list(Predictor(folder).predict_array(texture(0)).probabilities) == ["1", "10", "2"]
    (folder / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="newer"):
        Predictor(folder)


def test_a_series_gets_the_answers_of_its_volume(bundle, tmp_path):
    paths, volume = series(tmp_path / "series", 0)
    dicom(tmp_path / "series" / "report", None, Modality="SR", SOPClassUID="1.2.840.10008.5.1.4.1.1.88.11")
    predictor = Predictor(bundle)
    found, whole = (list(predictor.predict(path)) for path in (paths[0].parent, dicom(tmp_path / "a.dcm", volume)))
    assert [(one.slice, one.probabilities) for one in found] == [(one.slice, one.probabilities) for one in whole]


def test_a_name_that_is_not_utf8_is_written_as_text_that_names_the_file(bundle, tmp_path):
    save(tmp_path / os.fsdecode(b"caf\xe9.png"), texture(0))
    predictor = Predictor(bundle)
    write_csv(drawing(predictor.predict(tmp_path), tmp_path / ".maps"), predictor.card.classes, text := io.StringIO())
    (row,) = csv.DictReader(io.StringIO(text.getvalue()))
    assert row["path"] == f"{tmp_path}/caf\\xe9.png" and next(predictor.predict(row["path"])).label == row["label"]


def test_a_bundle_reads_by_the_rules_that_it_was_trained_with(bundle, tmp_path):
    film = np.tile(np.linspace(0, 4000, 64).astype(np.uint16), (64, 1))
    path = dicom(tmp_path / "a.dcm", film, Modality="DX", PresentationLUTShape="INVERSE")
    old = shutil.copytree(bundle, tmp_path / "old")
    shutil.copy(ROOT / "tests" / "serving" / "format-1.json", old / "model.json")
    left = [next(Predictor(folder).predict(path)).pixels[:, :8].mean() for folder in (old, bundle)]
    assert left[0] < 30 and left[1] > 225
