"""A study that the released code makes must open and run."""

import io
import shutil
import subprocess
import tarfile

import pandas as pd
import pytest
from helpers import QUICK, ROOT, call, query, stages_run
from ruamel.yaml import YAML

from meddistill.files import digest, read_json

FORMAT_1 = "ee96f8a"


@pytest.fixture
def released(tmp_path):
    """An environment in which the commands run the released code."""
    archive = subprocess.run(["git", "archive", FORMAT_1], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {FORMAT_1}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(code := tmp_path / "released", filter="data")
    for package in ("stages", "flows", "recipes"):
        (code / package).rename(code / "meddistill" / package)
    return {"PYTHONPATH": str(code)}


def test_a_released_study_keeps_its_split_its_champion_and_its_answers(released, table, tmp_path):
    study, images = tmp_path / "study", table.parent / "cyst"
    settings = [f"--set={one}" for one in [*QUICK, "ingest.find_copies=false"]]
    call("meddistill", "init", study, "--data", table, *settings, env=released)
    call("dvc", "repro", cwd=study, env=released)
    bundle = shutil.copytree(study / "models/student", tmp_path / "bundle")
    assert read_json(bundle / "model.json")["format"] == 1
    answers = call("meddistill", "predict", bundle, images, env=released)
    sides = pd.read_csv(study / "data/manifest.csv")[["path", "split"]]
    with (study / "dvc.yaml").open("a") as file:
        file.write("# The user's own note.\n")

    assert "an upgrade moves no champion" in call("dvc", "repro", cwd=study)
    assert pd.read_csv(study / "data/manifest.csv")[["path", "split"]].equals(sides)
    assert query(study, "select alias, version from registered_model_aliases") == [("champion", 1)]
    for model in (bundle, "models:/meddistill@champion"):
        assert call("meddistill", "predict", model, images, cwd=study) == answers
    assert YAML(typ="safe").load(study / "dvc.yaml") == YAML(typ="safe").load(ROOT / "dvc.yaml")
    assert "own note" in (study / "dvc.yaml").read_text()
    for path in [*study.glob("data/splits/*"), *study.glob("history/*.json")]:
        assert digest("patient", "p001") not in path.read_text()
    assert set(stages_run(call("dvc", "repro", cwd=study))) <= {"scan", "preprocess", "register"}
    assert read_json(study / "reports/register.json")["champion"] == "1"
