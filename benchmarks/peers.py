"""meddistill against timm and torchdistill: one set, teacher, student, number of epochs and machine.

python benchmarks/peers.py lung-histology/labels.csv
"""

import argparse
import resource
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context, set_start_method
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from rivals import RIVALS, Files, Rival, fine_tune

from meddistill.config.data import Intensity, Preprocess
from meddistill.config.training import Source, Student, Sweep, Teacher
from meddistill.data.dataset import Dataset, build_dataset
from meddistill.data.ingest import ingest
from meddistill.data.ledger import open_ledger
from meddistill.data.scan import scan
from meddistill.models.classifier import Classifier
from meddistill.scaffold import compose
from meddistill.training.job import Job
from meddistill.training.soft_labels import Tutor, fill_bank
from meddistill.training.student import train_student
from meddistill.training.sweep import search
from meddistill.training.teacher import train_teacher
from meddistill.training.trained import Trained, load_model

TEACHER = Teacher(model="resnet50.a1_in1k", lr=1e-3, mode="late", epochs=1, min_steps=60)
SWEEP = Sweep(space={"temperature": [1, 2, 4, 8, 16], "alpha": [0.1, 0.5]})
# A slow peer is timed for two epochs on this many images.
PART = 64
# A first model in a hurry. The table's groups stand in for the copy finder.
QUICK = [
    "ingest.find_copies=false",
    "preprocess.size=112",
    "teachers={edgenext: {model: edgenext_xx_small.in1k, lr: 0.0025, optimizer: muon, epochs: 1}}",
    "students.compact={epochs: 3, min_steps: 0}",
]


class Result(NamedTuple):
    seconds: float
    accuracy: float = np.nan
    """NaN where the time is extrapolated."""


@dataclass(frozen=True)
class Arena:
    """The rows that everyone trains on and is scored on, and the teacher."""

    folder: Path
    manifest: pd.DataFrame
    seed: int = 0

    @property
    def job(self) -> Job:
        return Job(Dataset(self.folder / "whole"), seed=self.seed)

    def files(self, count: int | None = None) -> Files:
        rows, data = self.manifest.query("split == 'train'")[:count], self.job.data
        return Files(list(rows["path"]), [data.classes.index(label) for label in rows["label"]], data.store.size)


def accuracy(job: Job, model: Classifier) -> float:
    rows = job.data.select("test")
    return float((job.logits(model, rows).argmax(1) == job.data.labels[rows]).mean())


def ours(arena: Arena, student: Student) -> Result:
    """From the image files, so with the store and the bank. It also validates each epoch, which no peer does."""
    teacher = load_model(arena.folder / "teacher")
    with TemporaryDirectory() as scratch:
        started = time.perf_counter()
        build_dataset(arena.manifest.query("split != 'test'"), Path(scratch), Preprocess(), Intensity())
        job = Job(Dataset(Path(scratch)), seed=arena.seed)
        bank = fill_bank(job, [Tutor("", teacher, 1)], Source.model_validate({"from": ""}))

        def trial(number: int, settings: Student, report: Callable) -> Trained:
            return train_student(replace(job, on_epoch=report), settings, bank)

        if student.sweep:
            trained = search(student, student.sweep, job.seed, trial)[0]
        else:
            trained = train_student(job, student, bank)
        return Result(time.perf_counter() - started, accuracy(arena.job, trained.model))


def theirs(arena: Arena, student: Student, rival: Rival) -> list[Result]:
    """One setting, and the sweep, whose other settings are extrapolated from the epochs after the first."""
    whole = rival.cached and rival.fast
    job, files = arena.job, arena.files(None if whole else PART)
    model, settings = job.build(student), student if whole else student.model_copy(update={"epochs": 2})
    with TemporaryDirectory() as cache:
        first, *rest = rival.fit(load_model(arena.folder / "teacher"), model, files, settings, Path(cache))
    first = first if rival.cached else min(first, *rest)  # Or its warm-up would be extrapolated too.
    scale = len(arena.files()) / len(files)
    one, swept = (scale * (first + np.mean(rest) * (count * student.epochs - 1)) for count in (1, len(SWEEP.grid())))
    return [Result(one, accuracy(job, model) if whole else np.nan), Result(swept)]


def ours_from_files(arena: Arena, data: Path) -> Result:
    with TemporaryDirectory() as study:
        options = [f"--set={setting}" for setting in (*QUICK, f"seed={arena.seed}")]
        started = time.perf_counter()
        subprocess.run(["meddistill", "init", study, "--data", data, *options], check=True, capture_output=True)
        subprocess.run(["dvc", "repro", "distill"], cwd=study, check=True, capture_output=True)
        seconds = time.perf_counter() - started
        job = Job(Dataset(Path(study) / "data/dataset"))
        return Result(seconds, accuracy(job, load_model(Path(study) / "models/students/compact")))


def paper_from_files(arena: Arena) -> Result:
    """A lower bound: one of the paper's teachers for as few epochs as its patience allows, and no student."""
    teacher, job = compose(None, "dcsnet", []).teachers["resnet50"], arena.job
    seconds = fine_tune(job.build(teacher), arena.files(PART), teacher.lr)
    return Result(seconds / PART * len(job.data.select("train")) * (teacher.patience + 1))


def _measured(work: Callable, *arguments: object) -> tuple[object, float]:
    set_start_method("fork", force=True)  # As a user's loader workers start on Linux.
    result = work(*arguments)
    return result, max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def apart(work: Callable, *arguments: object) -> tuple[object, float]:
    """What `work` gives in a process of its own, and the GiB that its largest process took."""
    context = get_context("forkserver")
    context.set_forkserver_preload(["peers"])
    with ProcessPoolExecutor(1, context) as pool:
        result, kib = pool.submit(_measured, work, *arguments).result()
    return result, kib / 2**20


def prepare(data: Path, folder: Path, images: int) -> Arena:
    params = compose(str(data), None, ["ingest.find_copies=false"])
    listing = scan(params.data, params.ingest, folder, folder)
    with open_ledger(folder / "history", folder / "splits") as ledger:
        manifest = ingest(listing, params.ingest, params.intensity, ledger, folder).manifest
    build_dataset(manifest, folder / "whole", params.preprocess, params.intensity)
    nth_of_group = manifest.groupby("group").cumcount().sample(frac=1, random_state=0)
    arena = Arena(folder, manifest.loc[nth_of_group.nsmallest(images).index])
    train_teacher(arena.job, TEACHER).save(folder / "teacher")
    return arena


def contest(arena: Arena, data: Path, epochs: int) -> pd.DataFrame:
    rows = []

    def note(work: str, tool: object, result: Result, gib: float) -> None:
        rows.append({"work": work, "tool": str(tool), **result._asdict(), "gib": gib, "seed": arena.seed})
        print(rows[-1], flush=True)

    for model in ("dcsnet", "compact"):
        student, work = Student(model=model, epochs=epochs, min_steps=0), f"ResNet-50 to {model}"
        note(work, "meddistill", *apart(ours, arena, student))
        if model == "compact":
            note("sweep", "meddistill", *apart(ours, arena, student.model_copy(update={"sweep": SWEEP})))
        for rival in RIVALS:
            (one, swept), gib = apart(theirs, arena, student, rival)
            note(work, rival, one, gib)
            if model == "compact":
                note("sweep", rival, swept, gib)
    note("from files", "meddistill", *apart(ours_from_files, arena, data))
    note("from files", "the DCSNet paper's teacher on timm, fastest", *apart(paper_from_files, arena))
    table = pd.DataFrame(rows)
    own = table.query("tool == 'meddistill'").set_index("work")["seconds"]
    return table.assign(ratio=table["seconds"] / table["work"].map(own))


def spread(values: pd.Series, digits: int) -> str:
    low, middle, high = (f"{value:.{digits}f}" for value in values.quantile([0, 0.5, 1]))
    return "extrapolated" if values.isna().all() else f"{middle} ({low} to {high})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--images", type=int, default=340, help="three in four of them are trained on")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        arena, _ = apart(prepare, options.data.resolve(), Path(scratch), options.images)
        runs = [contest(replace(arena, seed=n), options.data.resolve(), options.epochs) for n in range(options.runs)]
    print("| work | tool | seconds | times ours | test accuracy | GiB |\n|---|---|---|---|---|---|")
    for work, tools in pd.concat(runs).groupby("work", sort=False):
        for tool, own in tools.groupby("tool", sort=False):
            figures = spread(own["seconds"], 0), spread(own["ratio"], 1), spread(own["accuracy"], 3)
            print("|", " | ".join([work, tool, *figures, f"{own['gib'].max():.1f}"]), "|")
