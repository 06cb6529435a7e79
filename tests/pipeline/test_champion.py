"""Decisions that must outlast reruns, checkouts and experiments."""

import json
import shutil
import sys

import pandas as pd
from helpers import call, commit, free_port, init, query, set_params, stages_run, started, wait_for

from meddistill.files import read_json

REGISTRY = "from meddistill.tracking.store import connect; connect().{}"


def champion(study):
    return str(query(study, "select version from registered_model_aliases where alias = 'champion'")[0][0])


def decided(study, *words):
    """The candidate and the champion after a run, whose report must agree with the registry."""
    call("dvc", "repro", *words, cwd=study)
    decision = read_json(study / "reports/register.json")
    assert decision["champion"] == champion(study)
    return decision["version"], decision["champion"]


def test_the_champion_through_an_experiment_a_rollback_and_a_return_to_old_params(study):
    commit(study)
    first = (study / "params.yaml").read_text()
    output = call("dvc", "exp", "run", "--temp", "--name", "hot", "-S", "students.compact.temperature=3", cwd=study)
    assert stages_run(output) == ["scan", "distill@compact", "evaluate", "explain", "register"]
    assert ("3.0",) in query(study, "select value from params where key = 'temperature'")
    assert champion(study) == "1"
    call("dvc", "exp", "apply", "hot", cwd=study)
    assert decided(study) == ("2", "2")
    second = (study / "params.yaml").read_text()

    assert "version 1" in call("meddistill", "rollback", cwd=study)
    assert decided(study) == ("2", "1") and "rolled back" in (study / "reports/register.json").read_text()
    (study / "params.yaml").write_text(first)
    assert decided(study) == ("1", "1")
    call("meddistill", "promote", 2, cwd=study)
    (study / "params.yaml").write_text(second)
    assert decided(study) == ("2", "2")

    call(sys.executable, "-c", REGISTRY.format("set_registered_model_alias('meddistill', 'champion', 1)"), cwd=study)
    assert decided(study, "--force", "--single-item", "register") == ("2", "1")


def test_no_checkout_or_deletion_moves_an_image(study, table, tmp_path):
    images = shutil.copytree(table.parent, tmp_path / "images")
    rows, new = pd.read_csv(table), tmp_path / "new.csv"
    set_params(study, f"data={images}", "ingest.seed=1", "ingest.find_copies=false")

    def sides(patients):
        rows[: 6 * patients].to_csv(new, index=False)
        shutil.copy(new, images / "labels.csv")
        call("dvc", "repro", "ingest", cwd=study)
        return pd.read_csv(study / "data/manifest.csv", index_col="key")["split"]

    sides(12)
    commit(study)
    before = sides(30)
    call("git", "checkout", "HEAD", "--", ".", cwd=study)
    call("dvc", "checkout", "--force", cwd=study)
    shutil.rmtree(study / "data/splits")
    assert sides(48)[before.index].equals(before)


def test_after_a_fresh_split_the_champion_is_not_scored_on_its_training_images(study):
    before = pd.read_csv(study / "data/manifest.csv", index_col="key")["split"]
    set_params(study, "ingest.seed=1", "ingest.val_share=0.6")
    call("dvc", "repro", "ingest", cwd=study)
    after = pd.read_csv(study / "data/manifest.csv", index_col="key")["split"]
    call(sys.executable, "-c", REGISTRY.format("create_model_version('meddistill', 'unused')"), cwd=study)
    card = read_json(study / "models/student/model.json")
    (study / "models/student/model.json").write_text(json.dumps(card | {"name": "another"}))
    output = call(sys.executable, "-m", "meddistill.stages.register", cwd=study)
    assert f"leaving out {((before == 'train') & (after == 'val')).sum()} that the champion trained on" in output


def test_deleting_a_version_does_not_lower_the_privacy_total(study):
    card = read_json(study / "models/student/model.json")
    for release in ("a", "b"):
        spent = {"epsilon": 2.0, "delta": 1e-5, "release": release, "protected": "", "unit": ""}
        (study / "models/student/model.json").write_text(json.dumps(card | {"privacy": spent}))
        call(sys.executable, "-m", "meddistill.stages.register", cwd=study)
        if release == "a":
            call(sys.executable, "-c", REGISTRY.format("delete_model_version('meddistill', 2)"), cwd=study)
    assert read_json(study / "reports/register.json")["privacy_total"] == {"epsilon": 4, "delta": 2e-5, "releases": 2}


def test_a_renamed_study_logs_under_its_new_name_and_ui_opens_before_that(study, tmp_path):
    set_params(study, "name=renamed")
    ui = started("meddistill", "ui", "--no-browser", "--port", free_port(), cwd=study, log=(log := tmp_path / "log"))
    try:
        wait_for(lambda: log.read_text().strip())
    finally:
        ui.terminate()
        ui.wait()
    assert "shows the earlier `meddistill`" in log.read_text()
    call("dvc", "repro", "evaluate", cwd=study)
    runs = query(study, "select count(*) from runs join experiments e using (experiment_id) where e.name = 'renamed'")
    assert runs == [(3,)]


def test_two_studies_on_one_server_cant_share_a_name(study, table, tmp_path):
    env = {"MLFLOW_TRACKING_URI": f"sqlite:///{shutil.copy(study / 'mlruns/mlflow.db', tmp_path / 'server.db')}"}
    call("dvc", "repro", "scan", cwd=study, env=env)
    assert "belongs to another study" in call("dvc", "repro", cwd=init(tmp_path / "other", table), env=env, ok=False)
