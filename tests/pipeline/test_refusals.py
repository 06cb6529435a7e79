"""Each fault gives one message, no traceback and a failing exit status, which `call` checks."""

import pytest
from helpers import call, fill, init, set_params, weights


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--data", "absent"], "does not exist"),
        (["--set", "seeed=1"], "did you mean `seed`"),
        (["--recipe", "emtkd", "--data", "images"], "two domains or more"),
        (["--recipe", "emtkd"], "set target_domain. The data has north, south"),
        (["--recipe", "dcsnet"], "benign_classes"),
    ],
)
def test_init_refuses_before_it_writes(tmp_path, words, cause):
    fill(tmp_path / "images", ["a", "b"], each=1)
    assert cause in call("meddistill", "init", "study", *words, cwd=tmp_path, ok=False)
    assert not (tmp_path / "study").exists()


def test_init_leaves_an_existing_study_alone(finished):
    assert "already holds" in call("meddistill", "init", finished, ok=False)


def test_an_unreadable_image_stops_the_run_and_damages_nothing(study, tmp_path):
    (fill(tmp_path / "images", ["a", "b"]) / "a/bad.png").write_text("no picture")
    before, manifest = weights(study), (study / "data/manifest.csv").read_bytes()
    set_params(study, f"data={tmp_path / 'images'}")
    output = call("dvc", "repro", cwd=study, ok=False)
    assert output.count("Error: ") == 1 and "a/bad.png: not a PNG" in output
    assert weights(study) == before and (study / "data/manifest.csv").read_bytes() == manifest
    assert (study / "models/student/model.onnx").exists()


def test_weights_that_cant_be_downloaded_stop_the_first_stage(table, tmp_path):
    study = init(tmp_path / "study", table, "teachers.first.model=resnet18.a1_in1k")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    output = call("dvc", "repro", cwd=study, ok=False, env=offline)
    assert "`resnet18.a1_in1k` can't be downloaded" in output and not (study / "models").exists()


def test_a_missing_weights_file_stops_the_first_stage(table, tmp_path):
    study = init(tmp_path / "study", table, "students.compact.pretrained=absent.safetensors")
    assert "absent.safetensors is not" in call("dvc", "repro", cwd=study, ok=False) and not (study / "models").exists()


def test_audit_writes_nothing_among_the_images_or_over_a_users_table(tmp_path):
    images = fill(tmp_path / "images", ["a", "b"], each=1)
    (tmp_path / "manifest.csv").write_text("path,label\n")
    before = sorted(tmp_path.rglob("*"))
    assert "among the images" in call("meddistill", "audit", images, "--out", images / "audit", ok=False)
    assert "not an earlier result" in call("meddistill", "audit", images, "--out", tmp_path, ok=False)
    assert sorted(tmp_path.rglob("*")) == before
