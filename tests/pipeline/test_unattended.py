"""The long checks of running unattended: `make test-slow`."""

import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
from helpers import (
    ENV,
    call,
    commit,
    free_port,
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

from meddistill.servers import running

pytestmark = pytest.mark.slow
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounts and namespaces need root")
# Each stage dies as it is about to finish a file with this in its path, having done part of its work.
KILLED_AT = {
    "scan": "files.json",
    "ingest": "manifest.csv",
    "preprocess": "rows.csv",
    "train_teacher": "weights.safetensors",
    "select_teacher": "ranking/best",
    "soft_labels": "bank.json",
    "distill": "curves.csv",
    "train_control": "fresh",
    "evaluate": "exported/controls",
    "explain": "report.html",
    "register": "register.json",
}


@contextmanager
def background(*words, cwd, log):
    process = started(*words, cwd=cwd, log=log)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def champion_answering(study, image, log):
    """Ask a server twice a second throughout the block, and fail if it ever does not answer."""
    port, statuses, done = free_port(), [], threading.Event()

    def ask():
        while not done.wait(0.5):
            try:
                statuses.append(client.post("/api/predict", files={"file": image.read_bytes()}).status_code)
            except httpx.HTTPError as error:
                statuses.append(error)

    with (
        background("meddistill", "serve", "models:/meddistill@champion", "--port", port, cwd=study, log=log),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30) as client,
    ):
        wait_for(lambda: "Open http" in log.read_text())
        time.sleep(1)
        (asker := threading.Thread(target=ask)).start()
        try:
            yield
        finally:
            done.set()
            asker.join()
    print(f"The champion gave {len(statuses)} answers.")
    assert set(statuses) == {200}


def wipe_results(study):
    for name in ("data", "models", "reports", ".cache", ".dvc/cache"):
        shutil.rmtree(study / name)
    (study / "dvc.lock").unlink()


def test_faults_in_every_stage_end_in_the_undisturbed_model(study, table, tmp_path):
    expected, shipped = weights(study), (study / "models/student/model.onnx").read_bytes()
    images = shutil.copytree(table.parent, tmp_path / "images")
    set_params(study, f"data={images}")
    wipe_results(study)
    with champion_answering(study, table.parent / "cyst/p001_0.png", tmp_path / "serve.log"):
        for stage in KILLED_AT:
            env = {"PYTHONPATH": str(Path(__file__).with_name("killer")), "KILL": f"{stage} {KILLED_AT[stage]}"}
            assert f"Killed at {KILLED_AT[stage]}" in call("dvc", "repro", cwd=study, env=env, ok=False), stage
            if stage == "distill":
                for path in study.glob(".cache/checkpoints/*/*/*/*.safetensors"):
                    path.write_bytes(path.read_bytes()[:-4] + b"oops")
            if stage == "ingest":
                call("dvc", "repro", "ingest", cwd=study)
                (gone := images / "cyst/p001_0.png").rename(tmp_path / "aside")
                assert "changed during the run" in call(
                    "dvc", "repro", "--single-item", "preprocess", cwd=study, ok=False
                )
                (tmp_path / "aside").rename(gone)
        racing = [started("dvc", "repro", cwd=study, log=tmp_path / f"race{number}") for number in range(2)]
        assert 0 in [process.wait() for process in racing]
        call("dvc", "repro", cwd=study)
    assert weights(study) == expected and (study / "models/student/model.onnx").read_bytes() == shipped
    assert not query(study, "select * from runs where status = 'RUNNING'")


@needs_root
def test_a_full_disk_loses_nothing(finished, table, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=80m", "tmpfs", disk]).returncode:
        pytest.skip("this machine can't mount a small disk")
    try:
        study = shutil.copytree(finished, disk / "study")
        wipe_results(study)
        with champion_answering(study, table.parent / "cyst/p001_0.png", tmp_path / "serve.log"):
            for room in (3_000_000, 2_500_000):  # It runs out in ingest, and later in a training stage.
                (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - room))
                assert subprocess.run(["dvc", "repro"], cwd=study, env=ENV).returncode
                (disk / "filler").unlink()
                call("dvc", "repro", "preprocess", cwd=study)
            call("dvc", "repro", cwd=study)
        assert weights(study) == weights(finished)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_nights_on_a_real_prefect_server(study, table, tmp_path):
    images, port = shutil.copytree(table.parent, tmp_path / "images"), free_port()
    set_params(study, f"data={images}")
    api = httpx.Client(base_url=f"http://127.0.0.1:{port}/api", timeout=30)

    def runs(state):
        return api.post("/flow_runs/filter", json={"flow_runs": {"state": {"type": {"any_": [state]}}}}).json()

    with background(
        "meddistill", "schedule", "--cron", "* * * * *", "--port", port, cwd=study, log=(log := tmp_path / "log")
    ):
        wait_for(lambda: "Finished in state Completed" in log.read_text() and runs("COMPLETED"), 300, 2)
        assert query(study, "select count(*) from runs") == [(3,)], "an idle night trained something"
        assert "/runs/" in api.post("/artifacts/filter", json={}).json()[0]["data"]
        assert {"scan", "distill@compact"} <= {task["name"] for task in api.post("/task_runs/filter", json={}).json()}

        save(images / "cyst/new.png", texture(1))
        with (images / "labels.csv").open("a") as file:
            file.write("cyst/new.png,cyst,p999,north\n")
        wait_for(lambda: query(study, "select * from model_versions where version = 2"), 400, 2)
        wait_for(lambda: not runs("RUNNING"), 60, 1)

        set_params(study, "teachers.first.epochs=5000")
        wait_for(lambda: stage_processes(study, "train_teacher"), 200, 1)
        (run,) = runs("RUNNING")
        api.post(f"/flow_runs/{run['id']}/set_state", json={"state": {"type": "CANCELLING"}}).raise_for_status()
        wait_for(lambda: not stage_processes(study), 60)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_schedule_that_is_restarted_during_a_run_goes_on(study, tmp_path, stop):
    params, port = (study / "params.yaml").read_text(), free_port()
    words = ["meddistill", "schedule", "--cron", "* * * * *", "--port", port]
    api = httpx.Client(base_url=f"http://127.0.0.1:{port}/api", timeout=30)

    def states():
        return [run["state_type"] for run in api.post("/flow_runs/filter", json={}).json()]

    set_params(study, "teachers.first.epochs=5000")
    with background(*words, cwd=study, log=tmp_path / "first") as schedule:
        wait_for(lambda: stage_processes(study, "train_teacher"), 300, 1)
        wait_for(lambda: "CANCELLED" in states(), 120, 1)  # The run that would overlap.
        family = psutil.Process(schedule.pid).children(recursive=True)
        schedule.send_signal(stop)
        schedule.wait(20)
        assert not psutil.wait_procs(family, 15)[1]
    (study / "params.yaml").write_text(params)
    with background(*words, cwd=study, log=(log := tmp_path / "second")):
        wait_for(lambda: "is being served" in log.read_text(), 200, 1)
        wait_for(lambda: "COMPLETED" in states(), 300, 2)
        assert "CRASHED" in states()


def test_two_studies_of_one_name_keep_their_own_deployments(study, tmp_path):
    studies, port = [study, shutil.copytree(study, tmp_path / "other")], free_port()
    env = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    with ExitStack() as stack:
        for number, own in enumerate(studies):
            words = ["meddistill", "schedule", "--cron", "0 2 1 1 *", "--port", port]
            shared = [f"{key}={value}" for key, value in env.items() if number]
            stack.enter_context(background("env", *shared, *words, cwd=own, log=(log := tmp_path / f"log{number}")))
            wait_for(lambda: "is being served" in log.read_text(), 200, 1)
        found = httpx.post(f"{env['PREFECT_API_URL']}/deployments/filter", json={}).json()
    assert {one["parameters"]["root"] for one in found if not one["paused"]} == set(map(str, studies))


def test_dask_gives_the_local_result_although_a_worker_is_killed(study, tmp_path):
    pytest.importorskip("prefect_dask")
    set_params(study, "students.compact.sweep.space.alpha=[0.2, 0.8]", "teachers.second={model: cnn, min_steps: 100}")
    local = shutil.copytree(study, tmp_path / "local")
    call("dvc", "repro", "distill", cwd=local)
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        stack.enter_context(background("dask", "scheduler", "--port", port, *quiet, cwd=tmp_path, log=tmp_path / "s"))
        workers = [
            stack.enter_context(
                background(
                    "dask", "worker", address, "--nthreads", 2, "--no-nanny", *quiet, cwd=tmp_path, log=tmp_path / name
                )
            )
            for name in ("w1", "w2")
        ]
        flow = stack.enter_context(
            background("meddistill", "run", "--dask", address, cwd=study, log=(log := tmp_path / "log"))
        )
        stage, *_ = wait_for(lambda: stage_processes(study, "train_teacher"), 200)
        next(worker for worker in workers if worker.pid in [parent.pid for parent in stage.parents()]).kill()
        assert flow.wait(600) == 0, log.read_text()
    assert weights(study) == weights(local)
    assert sum((tmp_path / name).read_text().count("resuming after epoch 3") for name in ("w1", "w2")) == 2


def test_a_study_restored_from_git_and_dvc_logs_to_a_remote_server_without_training(study, tmp_path):
    call("dvc", "remote", "add", "--default", "store", tmp_path / "remote", cwd=study)
    call("dvc", "push", cwd=study)
    commit(study)
    call("git", "clone", "--quiet", study, clone := tmp_path / "clone")
    call("dvc", "pull", cwd=clone)
    port = free_port()
    server = ["mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    server += [
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/server.db",
        "--artifacts-destination",
        str(tmp_path / "files"),
    ]
    with running(server, port, "/health"):
        env = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}
        assert stages_run(call("dvc", "repro", cwd=clone, env=env)) == ["scan", "evaluate", "explain", "register"]
        assert "confidence" in call(
            "meddistill", "predict", "models:/meddistill@champion", clone / "reports/heatmaps", env=env
        )
    assert not (clone / "mlruns/mlflow.db").exists()


OFFLINE = """
set -e
ip link set lo up
meddistill run
meddistill ui --no-browser &
meddistill serve models:/meddistill@champion &
meddistill schedule --cron '* * * * *' > schedule.log 2>&1 &
trap 'kill $(jobs -p)' EXIT
for address in 5000/ 8000/ 4200/api/health; do
    curl -sSf -o /dev/null --retry 100 --retry-delay 1 --retry-connrefused 127.0.0.1:$address 2>/dev/null
done
for _ in $(seq 200); do grep -q "Flow run.* Finished in state Completed" schedule.log && exit 0; sleep 1; done
exit 1
"""


@needs_root
@pytest.mark.skipif(not all(map(shutil.which, ["strace", "ip", "curl"])), reason="it needs strace, ip and curl")
def test_nothing_tries_an_address_beyond_loopback(table, tmp_path):
    study = init(tmp_path / "study", table, "teachers.first={model: mobilenetv3_small_100.lamb_in1k, min_steps: 0}")
    call("dvc", "repro", "scan", cwd=study)  # Fetches the weights.
    shutil.rmtree(study / ".cache")
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "signal=none",
        "-e",
        "trace=connect,sendto,sendmsg,bind",
        "-s",
        0,
    ]
    call("unshare", "--net", *trace, "-o", tmp_path / "trace", "bash", "-c", OFFLINE, cwd=study)
    lines = [line for line in (tmp_path / "trace").read_text().splitlines() if "sa_family=AF_INET" in line]
    assert lines and not [
        line for line in lines if "htons(53)" in line or ('"127.0.0.1"' not in line and '"::1"' not in line)
    ]
