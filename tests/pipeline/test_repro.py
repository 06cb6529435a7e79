import io
import json
import os
import shutil
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ROOT,
    call,
    fill,
    init,
    query,
    save,
    set_params,
    stage_processes,
    stages_run,
    started,
    texture,
    wait_for,
    weights,
)

from meddistill.files import read_json

PYFUNC = """
import sys, meddistill, mlflow
mlflow.set_tracking_uri("sqlite:///mlruns/mlflow.db")
mlflow.pyfunc.load_model("models:/meddistill@champion").predict(sys.argv[1:]).to_csv("mlflow.csv")
"""


def outdated(study):
    """What the next run would start with."""
    call("dvc", "repro", "scan", cwd=study)
    return set(json.loads(call("dvc", "status", "--json", cwd=study))) - {"scan"}


def test_the_shipped_file_gives_the_reported_figures_through_every_door(study):
    metrics = read_json(study / "reports/metrics.json")
    best = (metrics["students"] | metrics["controls"])[metrics["best"]]
    test = pd.read_csv(study / "data/manifest.csv").query("split == 'test'")
    shares = []
    for model in ("models/student", "models:/meddistill@champion"):
        answers = pd.read_csv(io.StringIO(call("meddistill", "predict", model, *test["path"], cwd=study)))
        shares.append(answers.filter(like="p_").to_numpy())
    call(sys.executable, "-c", PYFUNC, *test["path"], cwd=study)
    assert np.array_equal(*shares)
    np.testing.assert_allclose(pd.read_csv(study / "mlflow.csv").filter(like="p_"), shares[0], atol=1e-6)
    assert (answers["label"].to_numpy() == test["label"]).mean() == best["accuracy"] > 0.8
    true = [answers[f"p_{label}"][index] for index, label in enumerate(test["label"])]
    evaluation = read_json(study / "reports/evaluation.json")
    assert -np.log(true).mean() == pytest.approx(
        evaluation["models"][evaluation["best"]]["test"]["overall"]["loss"], abs=1e-5
    )
    assert not [place for (place,) in query(study, "select artifact_uri from runs") if "moved%20here" not in place]


def test_mlflow_has_one_comparable_run_a_model_and_no_patient_data(finished, table):
    assert sorted(query(finished, "select value from tags where key = 'role'")) == [
        ("control",),
        ("student",),
        ("teacher",),
    ]
    keys = query(
        finished, "select count(*) from latest_metrics where key like 'val_%' or key like 'test_%' group by key"
    )
    assert len(keys) > 10 and set(keys) == {(3,)}
    assert query(finished, "select count(*) from logged_models") == [(3,)]
    for path in filter(lambda path: path.is_file(), (finished / "mlruns").rglob("*")):
        assert path.suffix not in (".pkl", ".png", ".csv")
        assert not any(secret.encode() in path.read_bytes() for secret in (str(table.parent), "p001_", "p002_"))


def test_a_second_run_does_nothing_and_dvc_shows_the_results(study):
    assert stages_run(call("dvc", "repro", cwd=study)) == ["scan"]
    assert "students.compact.balanced_accuracy" in call("dvc", "metrics", "show", cwd=study)
    call("dvc", "plots", "show", cwd=study)
    assert (study / "dvc_plots/index.html").read_text().count("vegaEmbed(") == 4


def test_a_change_outdates_exactly_what_depends_on_it(study):
    params = (study / "params.yaml").read_text()
    for assignment, expected in {
        "preprocess.size=48": {"preprocess"},
        "teachers.first.lr=0.01": {"train_teacher@first", "select_teacher", "evaluate"},
        "students.compact.temperature=9": {"distill@compact", "evaluate"},
        "students.compact.epochs=9": {"distill@compact", "train_control@compact", "evaluate"},
    }.items():
        set_params(study, assignment)
        assert outdated(study) == expected
        (study / "params.yaml").write_text(params)


def test_a_changed_or_added_image_is_noticed_and_a_touched_one_is_not(tmp_path):
    study = init(tmp_path / "study", images := fill(tmp_path / "images", ["a", "b"]))

    def listing():
        call("dvc", "repro", "scan", cwd=study)
        return (study / "data/scan/files.json").read_text()

    first = listing()
    (images / "a/i0.png").touch()
    assert listing() == first
    save(images / "a/i0.png", texture(77))
    assert (second := listing()) != first
    save(images / "a/new.png", texture(78))
    assert listing() != second


def test_an_upgrade_changes_the_fingerprints_of_the_stages_that_it_touches(tmp_path):
    package = shutil.copytree(
        ROOT / "meddistill", tmp_path / "meddistill", ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copytree(ROOT / "stages", package / "stages")
    code = "from meddistill.fingerprint import fingerprint as f\n"
    code += "print(f('meddistill.stages.ingest'), f('meddistill.stages.distill'))"
    before = call(sys.executable, "-c", code, cwd=tmp_path).split()
    with (package / "training/losses.py").open("a") as file:
        file.write("changed = True\n")
    after = call(sys.executable, "-c", code, cwd=tmp_path).split()
    assert before[0] == after[0] and before[1] != after[1]


def test_a_killed_stage_resumes_to_the_same_model_and_its_run_is_marked(study, tmp_path):
    undisturbed = weights(study)
    process = started("dvc", "repro", "--force", "--single-item", "distill@compact", cwd=study, log=tmp_path / "log")
    wait_for(lambda: query(study, "select * from runs join metrics using (run_uuid) where status = 'RUNNING'"))
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    wait_for(lambda: not stage_processes(study))
    assert "confidence" in call(
        "meddistill", "predict", "models:/meddistill@champion", study / "reports/heatmaps", cwd=study
    )
    call("dvc", "repro", "--no-run-cache", "--force", "--single-item", "distill@compact", cwd=study)
    assert weights(study) == undisturbed
    assert query(study, "select count(*) from runs where status = 'KILLED'") == [(1,)]
