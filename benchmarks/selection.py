"""What each choice on validation data loses against hindsight, in points of test balanced accuracy.

python benchmarks/selection.py DATA_FOLDER RESULTS_FOLDER

The models' logits are kept in RESULTS_FOLDER, so a run can be resumed.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from prepared import prepare

from meddistill.config.params import Params
from meddistill.config.training import Teacher
from meddistill.data.dataset import Dataset
from meddistill.evaluation.calibration import calibrate, predictions_on
from meddistill.evaluation.metrics import headline
from meddistill.evaluation.predictions import Predictions
from meddistill.evaluation.ranking import worth_combining
from meddistill.evaluation.selection import clearly_better, validation_score
from meddistill.models.classifier import Classifier
from meddistill.scaffold import compose
from meddistill.training.job import Job
from meddistill.training.loop import Watch
from meddistill.training.soft_labels import Tutor, fill_bank
from meddistill.training.student import train_control, train_student
from meddistill.training.teacher import train_teacher

METRIC = "balanced_accuracy"
# Small images make it quick, and a large test side makes hindsight sharp.
COMMON = ["preprocess.size=96", "ingest.test_share=0.35", "ingest.ignore_split=true"]
CT_CLASSES = {
    "adenocarcinoma_left.lower.lobe_T2_N0_M0_Ib": "adenocarcinoma",
    "large.cell.carcinoma_left.hilum_T2_N2_M0_IIIa": "large.cell.carcinoma",
    "squamous.cell.carcinoma_left.hilum_T1_N2_M0_IIIa": "squamous.cell.carcinoma",
}
FEW_LABELS = ["ingest.domains=[barcelona]", "preprocess.labels_per_class=10", "ingest.val_share=0.025"]
SETS = {
    "few-labels": ("blood-cells/labels.csv", FEW_LABELS),
    "blood-cells": ("blood-cells/labels.csv", []),
    "lung-ct": ("lung-ct", [f"ingest.label_map={CT_CLASSES}"]),
    "cardiac-mri": ("cardiac-mri/labels.csv", []),
    "capsule-endoscopy": ("capsule-endoscopy", []),
    "pneumoniamnist": ("pneumoniamnist.npz", ["preprocess.size=64", "ingest.find_copies=false"]),
}
SHOWN = ("teacher efficientnet", "teacher edgenext", "student both", "control")
WEAK = Teacher(model="compact", mode="probe", min_steps=60)


@dataclass(frozen=True)
class Recording(Job):
    """Notes the held-out logits of every epoch."""

    epochs: list[np.ndarray] = field(default_factory=list)

    def watch(self, model: Classifier, rows: np.ndarray, *configuration: object) -> Watch:
        def note(row: dict[str, float]) -> None:
            self.epochs.append(self.logits(model, held_out(self.data)))

        return replace(super().watch(model, rows, *configuration), on_epoch=note)


def held_out(data: Dataset) -> np.ndarray:
    return np.concatenate([data.scored("val"), data.scored("test")])


def train_all(job: Job, params: Params) -> dict[str, np.ndarray]:
    """Held-out logits of the teachers, of a student of each and of both, and of the control."""
    (source,), (student,), rows = params.sources.values(), params.students.values(), held_out(job.data)
    teachers = {name: train_teacher(job, settings) for name, settings in (params.teachers | {"weak": WEAK}).items()}
    tutors = {name: Tutor(name, own.model, own.record["temperature"]) for name, own in teachers.items()}
    logits = {f"teacher {name}": job.logits(own.model, rows) / own.temperature for name, own in tutors.items()}
    teams = {name: [tutor] for name, tutor in tutors.items()} | {"both": [tutors[name] for name in params.teachers]}
    for name, team in teams.items():
        logits[f"student {name}"] = job.logits(train_student(job, student, fill_bank(job, team, source)).model, rows)
    recording = Recording(job.data, job.augment, job.metric, job.seed)
    logits["control"] = job.logits(train_control(recording, student.control()).model, rows)
    return logits | {f"epoch {number}": own for number, own in enumerate(recording.epochs, start=1) if number >= 10}


def score(logits: dict[str, np.ndarray], data: Dataset) -> tuple[dict[str, Predictions], dict[str, float]]:
    """Each model's validation predictions and test figure."""
    rows, count = data.scored("val"), len(data.scored("val"))
    val: dict[str, Predictions] = {}
    test = {}
    for name, own in logits.items():
        calibration = calibrate(own[:count], data, rows)
        val[name] = predictions_on(own[:count], data, rows, calibration)
        test[name] = headline(predictions_on(own[count:], data, data.scored("test"), calibration))[METRIC]
    return val, test


def losses(logits: dict[str, np.ndarray], data: Dataset) -> dict[tuple[str, str], float]:
    """For each choice and rule, the best candidate's test figure less the chosen one's."""
    (val, test), count = score(logits, data), len(data.scored("val"))

    def by_count(name: str) -> tuple[float, float]:
        return headline(val[name])[METRIC], -headline(val[name])["loss"]

    def by_score(name: str) -> float:
        return validation_score(val[name], METRIC)

    def unless_beaten(holder: str, challenger: str) -> str:
        return challenger if clearly_better(val[challenger], val[holder], METRIC) else holder

    def top_student(key: Callable) -> str:
        return max(teachers, key=key).replace("teacher", "student")

    teachers = sorted((name for name in logits if name.startswith("teacher e")), key=by_score, reverse=True)
    team = worth_combining({name: logits[name][:count] for name in teachers}, data, METRIC)
    student = "student both" if len(team) > 1 else top_student(by_score)
    epochs = [name for name in logits if name.startswith("epoch")]
    choices = {
        "teachers": (
            ["student both", *(name.replace("teacher", "student") for name in teachers)],
            [student, top_student(by_count), "student both"],
        ),
        "epoch": (
            epochs,
            [unless_beaten(epochs[-1], max(epochs, key=by_score)), max(epochs, key=by_count), epochs[-1]],
        ),
    }
    students = {"the pick": student} | {
        f"the pick, after {name} alone": name.replace("teacher", "student")
        for name in logits
        if name.startswith("teacher")
    }
    for title, own in students.items():
        choices[title] = ([own, "control"], [unless_beaten(own, "control"), max(own, "control", key=by_count), own])
    return {
        (choice, rule): 100 * (max(map(test.__getitem__, candidates)) - test[name])
        for choice, (candidates, chosen) in choices.items()
        for rule, name in zip(("our rule", "the best count", "always the favourite"), chosen, strict=True)
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    options = parser.parse_args()
    found, figures = [], {}
    for seed, (name, (path, settings)) in product(range(options.splits), SETS.items()):
        folder = options.results / f"{name}-{seed}"
        if not (folder / "logits.npz").exists():
            params = compose(
                str(options.data / path), None, [*COMMON, *settings, f"seed={seed}", f"ingest.seed={seed}"]
            )
            np.savez(folder / "logits.npz", **train_all(prepare(params, folder, options.results / name), params))
        logits, data = dict(np.load(folder / "logits.npz")), Dataset(folder / "dataset")
        found.append(losses(logits, data))
        figures[name, seed] = score({key: logits[key] for key in SHOWN}, data)[1]
    by_set = pd.DataFrame(figures).T.groupby(level=0)
    print((by_set.mean().map("{:.3f}".format) + by_set.std().map(" ± {:.3f}".format)).to_string())
    table = pd.DataFrame(found, columns=pd.MultiIndex.from_tuples(found[0]))
    cells = (
        table.mean().map("{:.2f}".format) + table.sem().map(" ± {:.2f}".format) + table.max().map(" ({:.1f})".format)
    )
    print(f"Over {len(found)} runs: the mean, its standard error, and the worst", cells.unstack().to_string(), sep="\n")
