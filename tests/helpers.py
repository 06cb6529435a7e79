"""Small things that several tests build or run."""

import os
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
from PIL import Image

from meddistill.config.data import Intensity
from meddistill.config.file import check, override, parse, render
from meddistill.config.ingest import Ingest
from meddistill.config.training import Source
from meddistill.data.ingest import ingest
from meddistill.data.ledger import open_ledger
from meddistill.data.scan import scan
from meddistill.evaluation.predictions import Predictions
from meddistill.files import file_digest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the real images in ../shared/data are missing")
ENV = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

# A study that trains in seconds and downloads nothing.
QUICK = [
    "teachers={first: {model: cnn, epochs: 2, min_steps: 60, lr: 0.002}}",
    "students.compact={epochs: 3, min_steps: 120}",
    "explain={per_class: 1, errors: 1, shap_evals: 0}",
]


def texture(seed, side=64):
    noise = np.random.default_rng(seed).uniform(0, 255, (side // 4, side // 4, 3))
    return cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC).clip(0, 255).astype(np.uint8)


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def fill(root, folders, each=6, start=0):
    """Distinct pictures in each folder."""
    for index, folder in enumerate(folders):
        for number in range(each):
            save(root / folder / f"i{start + number}.png", texture([index, start + number]))
    return root


def ingested(origin, work, **settings):
    settings = Ingest(**settings)
    listing = scan(str(origin), settings, work, work / "cache")
    with open_ledger(work / "history", work / "splits") as ledger:
        return ingest(listing, settings, Intensity(), ledger, work / "cache")


def source(**settings):
    return Source.model_validate({"from": "models/ranking", **settings})


def answers(errors, images=40, confidence=0.9, first_error=0):
    """A model's predictions on two equal classes."""
    labels = np.arange(images) % 2
    called = np.where(np.isin(np.arange(images), np.arange(errors) + first_error), 1 - labels, labels)
    return Predictions(np.log(np.where(np.eye(2)[called], confidence, 1 - confidence)), labels, np.arange(images))


def call(*words, cwd=None, ok=True, env=None):
    """Run a command, and give back its exit status and all that it printed."""
    done = subprocess.run(
        list(map(str, words)),
        cwd=cwd,
        env=ENV | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (done.returncode == 0) == ok, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


def init(folder, data, *assignments):
    call("meddistill", "init", folder, "--data", data, *(f"--set={one}" for one in [*QUICK, *assignments]))
    return folder


def commit(study):
    call("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-am", "run", cwd=study)


def stages_run(output):
    return [line.split("'")[1] for line in output.splitlines() if "Running stage '" in line]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, within_s=120, every_s=0.1):
    deadline = time.monotonic() + within_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(every_s)
    return found


def started(*words, cwd, log):
    """Start a command in a process group of its own, with its output in the file `log`."""
    with log.open("w") as file:
        env = ENV | {"PYTHONUNBUFFERED": "1"}
        return subprocess.Popen(
            list(map(str, words)), cwd=cwd, env=env, stdout=file, stderr=file, start_new_session=True
        )


def stage_processes(study, word=""):
    """The stages that are running in `study`, with `word` in their command."""
    processes = psutil.process_iter(["cmdline", "cwd"])
    commands = [
        (process, " ".join(process.info["cmdline"] or [])) for process in processes if process.info["cwd"] == str(study)
    ]
    return [
        process for process, line in commands if f"-m meddistill.stages.{word}" in line and not line.startswith("/bin/")
    ]


def set_params(study, *assignments):
    values = parse((study / "params.yaml").read_text(), "")
    override(values, assignments)
    (study / "params.yaml").write_text(render(check(values, "")))


def query(study, sql):
    with closing(sqlite3.connect(study / "mlruns" / "mlflow.db", timeout=60)) as db:
        return db.execute(sql).fetchall()


def weights(study):
    return {path.parent.relative_to(study): file_digest(path) for path in study.glob("models/*/*/weights.safetensors")}
