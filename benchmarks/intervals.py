"""How often the 95% intervals hold the truth, on simulated patients.

python benchmarks/intervals.py
"""

import argparse
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from meddistill.evaluation.intervals import difference_interval, interval
from meddistill.evaluation.metrics import Ratios, Tally
from meddistill.evaluation.predictions import Predictions
from meddistill.serving.calibration import log_softmax


class Population(NamedTuple):
    shares: tuple[float, ...]
    signal: float
    shared: float
    """The share of the noise that a patient's images have in common."""
    images: int
    """A patient has from 1 to this many."""


POPULATIONS = [
    Population(*values) for values in product([(0.5, 0.5), (0.6, 0.3, 0.1)], [1.2, 2.5], [0.2, 0.8], [20])
] + [Population((0.5, 0.5), 1.8, 0, 1), Population((0.7, 0.1, 0.1, 0.05, 0.05), 2, 0.6, 3)]


def figures(population: Population, patients: int, random: np.random.Generator) -> dict[str, tuple[Ratios, ...]]:
    """Of a model, and of its lead over a weaker one, on a sample that holds every class."""
    classes = len(population.shares)
    while len(set(diagnoses := random.choice(classes, patients, p=population.shares))) < classes:
        pass
    groups = np.arange(patients).repeat(random.integers(1, population.images + 1, patients))

    def noise() -> np.ndarray:
        common, own = random.normal(size=(patients, classes))[groups], random.normal(size=(len(groups), classes))
        return population.shared**0.5 * common + (1 - population.shared) ** 0.5 * own

    logits = population.signal * np.eye(classes)[diagnoses[groups]] + noise()
    model, weaker = (
        Tally(Predictions(log_softmax(own), diagnoses[groups], groups)) for own in (logits, logits + 0.7 * noise())
    )
    found = {name: (model.overall(name),) for name in ("accuracy", "balanced_accuracy", "macro_f1", "auroc")}
    found |= {f"a class's {name}": (model.against_the_rest(name, [1]),) for name in ("recall", "precision", "auroc")}
    return found | {"a paired lead": (model.overall("balanced_accuracy"), weaker.overall("balanced_accuracy"))}


def coverage(population: Population, patients: int, samples: int) -> pd.Series:
    random = np.random.default_rng(patients)
    truth = {
        name: parts[0].value - sum(part.value for part in parts[1:])
        for name, parts in figures(population, 20_000, random).items()
    }
    held = [
        {
            name: low <= truth[name] <= high
            for name, parts in figures(population, patients, random).items()
            for low, high in [difference_interval(*parts) if len(parts) > 1 else interval(*parts)]
        }
        for _ in range(samples)
    ]
    return pd.DataFrame(held).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=400)
    samples = parser.parse_args().samples
    table = {}
    for patients in (6, 14, 60, 200):
        found = pd.DataFrame([coverage(population, patients, samples) for population in POPULATIONS])
        table[patients] = found.mean().map("{:.3f}".format) + found.min().map(" ({:.2f})".format)
    print("Mean coverage over the populations, and the lowest, by number of patients:", pd.DataFrame(table), sep="\n")
