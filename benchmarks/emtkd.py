"""EMTKD with its baselines and ablations, as one table of test balanced accuracy on each target domain.

python benchmarks/emtkd.py labels.csv bccd jiangxi --labels 5
"""

import argparse
import os
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from prepared import prepare

from meddistill.config.training import Privacy, Teacher, Training
from meddistill.evaluation.calibration import calibrate, predictions_on
from meddistill.evaluation.metrics import headline
from meddistill.evaluation.predictions import Predictions
from meddistill.scaffold import compose
from meddistill.training.bank import Bank
from meddistill.training.job import Job
from meddistill.training.soft_labels import Tutor, fill_bank
from meddistill.training.student import train_control, train_student
from meddistill.training.teacher import train_teacher
from meddistill.training.trained import Trained


def on_test(job: Job, trained: Trained) -> Predictions:
    rows, calibration = job.data.scored("test"), calibrate(trained.val_logits, job.data, job.data.scored("val"))
    return predictions_on(job.logits(trained.model, rows), job.data, rows, calibration)


def experiment(options: argparse.Namespace, caches: Path, target: str, seed: int) -> dict[str, float]:
    """The seed draws the split, the labelled images and the training."""
    settings = [f"target_domain={target}", f"preprocess.labels_per_class={options.labels}"]
    params = compose(options.data, "emtkd", [*settings, f"seed={seed}", f"ingest.seed={seed}", *options.set])
    (expert,), (source,), (student,) = params.teachers.values(), params.sources.values(), params.students.values()
    memo = caches / str(os.getpid())
    with TemporaryDirectory() as scratch:
        job = prepare(params, Path(scratch), memo)
        private = replace(prepare(params, Path(scratch), memo, private=True), privacy=Privacy(epsilon=8))
        sizes = job.data.rows["domain"].value_counts().drop(target)

        def teachers(job: Job, **changes: object) -> list[Trained]:
            also = [name for name in expert.domains if name == "target" and not job.privacy]
            own = [expert.model_copy(update={"domains": [name, *also], **changes}) for name in sizes.index]
            return [train_teacher(job, teacher) for teacher in own]

        def bank(job: Job, trained: list[Trained], **changes: object) -> Bank:
            tutors = [Tutor("", teacher.model, teacher.record["temperature"]) for teacher in trained]
            return fill_bank(job, tutors, source.model_copy(update=changes))

        def distil(job: Job, bank: Bank, **changes: object) -> Trained:
            return train_student(job, student.model_copy(update=changes), bank)

        adapted, plain = cache(lambda: teachers(job)), cache(lambda: teachers(job, adversarial_weight=0))
        full, control = cache(lambda: bank(job, adapted())), student.control()
        dann = Teacher.model_validate(
            control.model_dump(include=set(Training.model_fields))
            | {"domains": [], "lr": control.peak_lr, "adversarial_weight": expert.adversarial_weight}
        )
        rows: dict[str, Callable[[], Trained]] = {
            "no teacher, the target's labels": lambda: train_control(
                job, control.model_copy(update={"domains": ["target"]})
            ),
            "no teacher, all labels": lambda: train_control(job, control),
            "baseline: one teacher alone (not distilled)": lambda: plain()[0],
            "baseline: equal-weight teachers": lambda: distil(
                job, bank(job, plain(), weights="equal", attention=False), pseudo_weight=0
            ),
            "baseline: DANN, on the student's network": lambda: train_teacher(job, dann),
            "full method, without privacy": lambda: distil(job, full()),
            "  without adaptive weights": lambda: distil(job, bank(job, adapted(), weights="equal")),
            "  without domain adaptation": lambda: distil(job, bank(job, plain())),
            "  without pseudo-labels": lambda: distil(job, full(), pseudo_weight=0),
            "no teacher and no protected image": lambda: train_control(private, control),
            "full method, with privacy at ε = 8": lambda: distil(private, bank(private, teachers(private))),
        }
        scores = {
            name: headline(on_test(private if name in list(rows)[-2:] else job, train()))
            for name, train in rows.items()
            if re.search(options.rows, name)
        }
    print(target, seed, [round(score["balanced_accuracy"], 3) for score in scores.values()], flush=True)
    return {name: score["balanced_accuracy"] for name, score in scores.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("targets", nargs="+")
    parser.add_argument("--labels", type=int, default=5, help="labelled target images a class")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", default="", help="a regular expression: train only the rows that it finds")
    parser.add_argument("--jobs", type=int, default=1, help="experiments at once")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    cases = list(product(options.targets, range(options.seeds)))
    with TemporaryDirectory() as caches, ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        results = pd.DataFrame(pool.map(partial(experiment, options, Path(caches)), *zip(*cases, strict=True)))
    by_target = results.groupby([target for target, _ in cases])
    print("| mean ± standard deviation |", " | ".join(options.targets), "|\n|---" + "|---" * len(options.targets) + "|")
    for name in results:
        cells = [
            f"{by_target.mean()[name][target]:.3f} ± {by_target.std()[name][target]:.3f}" for target in options.targets
        ]
        print("|", name, "|", " | ".join(cells), "|")
