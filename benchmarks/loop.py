"""The training loop against the bare step on ready tensors, with the store in memory and out of it.

python benchmarks/loop.py STUDY
"""

import os
import sys
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from meddistill import study
from meddistill.config.training import Student
from meddistill.data.dataset import Dataset
from meddistill.training.bank import Bank
from meddistill.training.batches import load
from meddistill.training.job import Job
from meddistill.training.loop import Watch, fit
from meddistill.training.stepper import Stepper
from meddistill.training.tasks import Distillation
from meddistill.training.views import WHOLE_EVERY

ROUNDS = 7


def evict() -> None:
    """An epoch reads each image once, so after this all its reads go to the disk."""
    for path in (study.DATASET / "pixels").iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


if __name__ == "__main__":
    os.chdir(Path(sys.argv[1]))
    job, settings = Job(Dataset(study.DATASET)), Student(epochs=1, min_steps=0)
    bank = Bank.load(study.BANKS / settings.source)
    stepper = Stepper(Distillation(job.build(settings), job.data, bank, settings), settings)
    course = job.course(job.data.select("train"), settings, bank.view_count)
    ready = list(load(job.views, islice(course.plan.epoch(0), WHOLE_EVERY)))
    seconds = []
    for seed in range(ROUNDS):
        evict()
        cold, warm = (fit(stepper, replace(course, seed=seed), Watch("Timing"))[0]["epoch_s"] for _ in range(2))
        started = time.perf_counter()
        for batch in islice(cycle(ready), course.plan.steps):
            stepper(batch, settings.peak_lr)
        seconds.append((time.perf_counter() - started, warm, cold))
    bare, *others = np.transpose(seconds)
    print(f"bare step: {course.plan.steps * settings.batch_size / np.median(bare):,.0f} images a second")
    for name, own in zip(("store in memory", "every image read from disk"), others, strict=True):
        print("loop, {}: {:.0%} of it ({:.0%} to {:.0%})".format(name, *np.quantile(bare / own, [0.5, 0, 1])))
