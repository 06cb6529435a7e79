import json
import os
import signal

from helpers import call, query, set_params, stage_processes, stages_run, started, wait_for, weights

from meddistill.files import read_json

TEACHER = "{model: cnn, epochs: 1, min_steps: 0, lr: %g}"


def test_three_teachers_side_by_side_then_a_worse_candidate(study):
    before = weights(study)
    worse = "students.compact={epochs: 1, min_steps: 0, lr: 1.0e-9, sweep: {space: {alpha: [0.2, 0.8]}}}"
    set_params(study, worse, *(f"teachers.t{number}={TEACHER % (number * 1e-8)}" for number in (1, 2, 3)))
    ran = stages_run(call("meddistill", "run", "--jobs", 3, cwd=study))
    assert {"train_teacher@t1", "train_teacher@t2", "train_teacher@t3", "register"} <= set(ran)
    assert not {"train_teacher@first", "soft_labels@best"} & set(ran) and len(ran) == len(set(ran))
    assert set(json.loads(call("dvc", "status", "--json", cwd=study))) == {"scan"}
    assert len(weights(study)) == len(before) + 3
    assert query(study, "select count(*) from tags where key = 'mlflow.parentRunId'") == [(2,)]

    decision = read_json(study / "reports/register.json")
    assert (decision["version"], decision["champion"], decision["promoted"]) == ("2", "1", False)
    assert "no other champion" in call("meddistill", "rollback", cwd=study, ok=False)


def test_a_killed_flow_leaves_no_process_behind(study, tmp_path):
    set_params(study, "teachers.first.epochs=5000")
    process = started("meddistill", "run", cwd=study, log=tmp_path / "log")
    try:
        wait_for(lambda: stage_processes(study, "train_teacher"))
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    wait_for(lambda: not stage_processes(study), within_s=10)


def test_bad_data_is_not_retried(study):
    set_params(study, "data=/no/such/folder")
    output = call("meddistill", "run", cwd=study, ok=False)
    assert stages_run(output) == ["scan"] and "/no/such/folder does not exist" in output
