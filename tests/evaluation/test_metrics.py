import time
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from helpers import answers
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax
from scipy.stats import binomtest, norm
from sklearn import metrics as theirs

from meddistill.config.data import Intensity, Preprocess
from meddistill.data.dataset import Dataset, build_dataset
from meddistill.evaluation.bundling import make_bundle
from meddistill.evaluation.calibration import calibration_error, fit_calibration
from meddistill.evaluation.intervals import interval
from meddistill.evaluation.metrics import Tally, headline
from meddistill.evaluation.predictions import Predictions
from meddistill.evaluation.scorecard import scorecard
from meddistill.evaluation.scoring import latency_ms
from meddistill.serving.predictor import Predictor


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_metrics_agree_with_scikit_learn(seed, classes):
    random = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(classes), random.integers(classes, size=40)])
    logits = random.normal(size=(8, classes))[random.integers(8, size=len(labels))]  # With ties.
    called, shares = logits.argmax(1), softmax(logits, 1)
    matrices = theirs.multilabel_confusion_matrix(labels, called)
    assert headline(Predictions(log_softmax(logits, 1), labels, np.arange(len(labels)) // 3)) == pytest.approx(
        {
            "accuracy": theirs.accuracy_score(labels, called),
            "balanced_accuracy": theirs.balanced_accuracy_score(labels, called),
            "macro_precision": theirs.precision_score(labels, called, average="macro", zero_division=0),
            "macro_f1": theirs.f1_score(labels, called, average="macro", zero_division=0),
            "macro_specificity": (matrices[:, 0, 0] / matrices[:, 0].sum(1)).mean(),
            "auroc": theirs.roc_auc_score(labels, shares if classes > 2 else shares[:, 1], multi_class="ovr"),
            "loss": theirs.log_loss(labels, shares),
        }
    )


def test_ten_copies_of_each_image_do_not_narrow_the_interval():
    once = answers(20, images=100)
    copied = once[np.arange(100).repeat(10)]
    wilson = binomtest(80, 100).proportion_ci(method="wilson")
    for predictions in (once, copied):
        assert interval(Tally(predictions).overall("accuracy")) == pytest.approx(list(wilson), abs=0.012)


def test_a_faultless_test_side_of_six_patients_is_far_from_certain():
    tally = Tally(answers(0, images=6)[np.arange(6).repeat(6)])
    assert all(interval(tally.overall(metric))[0] < 0.9 for metric in tally.metrics())


@pytest.mark.parametrize("patients", [6, 14, 60])
def test_intervals_hold_the_truth_about_95_times_in_100(patients):
    # Each image's score is its class ± 1, plus noise of variance 1 that is mostly its patient's.
    truth = {"accuracy": norm.cdf(1), "balanced_accuracy": norm.cdf(1), "auroc": norm.cdf(2**0.5)}
    random, held = np.random.default_rng(patients), []
    for _ in range(250):
        groups = np.arange(patients).repeat(random.integers(1, 20, patients))
        scores = 2 * (groups % 2) - 1 + 0.9 * random.normal(size=patients)[groups]
        scores += 0.19**0.5 * random.normal(size=len(groups))
        tally = Tally(Predictions(log_softmax(np.column_stack([-scores, scores]), 1), groups % 2, groups))
        held.append([low <= truth[name] <= high for name in truth for low, high in [interval(tally.overall(name))]])
    assert np.mean(held, 0).min() >= 0.93 and np.mean(held) < 0.99


def test_calibration_undoes_a_temperature_and_the_cost_weights_of_training():
    random, shares = np.random.default_rng(0), np.array([0.67, 0.3, 0.03])
    labels = random.choice(3, 6000, p=shares)
    balanced = 1.5 * (1.5 * np.eye(3)[labels] + random.normal(size=(6000, 3)))  # The classes' log likelihoods.
    # A validation side with equal classes must give the same answer.
    equal = np.concatenate([np.flatnonzero(labels == own)[:170] for own in range(3)])
    for rows in (np.arange(3000), equal):
        fitted = fit_calibration(3 * balanced[rows], labels[rows], shares, np.full(3, 1 / 3))
        found = Predictions(fitted.log_probabilities(3 * balanced), labels, np.arange(6000))
        assert fitted.temperature == pytest.approx(3, rel=0.15)
        assert np.abs(found.probabilities - softmax(balanced + np.log(shares), 1)).mean() < 0.02
        assert found.probabilities.mean(0) == pytest.approx(shares, abs=0.02) and calibration_error(found) < 0.03


def test_a_bundle_gives_real_shares_and_its_costs_give_the_label(manifest, trained, tmp_path):
    rare = manifest[(manifest["label"] == "healthy") | (manifest.groupby("group").cumcount() == 0)]
    build_dataset(rare, tmp_path / "set", Preprocess(), Intensity())
    data, blind = Dataset(tmp_path / "set"), deepcopy(trained.model)
    blind.head.weight.data *= 1e-4
    make_bundle(blind, "blind", data, tmp_path / "bundle")
    found = list(Predictor(tmp_path / "bundle").predict(*rare["path"]))
    assert np.mean([one.probabilities["healthy"] for one in found]) == pytest.approx(0.75, abs=0.05)
    assert [one.label for one in found] == [
        max(data.classes, key=lambda name: one.probabilities[name] * data.costs[data.classes.index(name)])
        for one in found
    ]


def test_the_figure_by_patient_does_not_read_the_labels():
    slices = answers(12)
    assert "by_patient" not in scorecard(replace(slices, groups=np.arange(40) // 4), ["a", "b"], True)
    # Four patients of ten slices. The first two have six wrong, and the others none.
    card = scorecard(replace(slices, groups=np.arange(40) // 20 * 2 + slices.labels), ["a", "b"], True)
    assert (card["overall"]["accuracy"], card["by_patient"]["accuracy"]) == (0.7, 0.5)
    assert card["by_class"]["a"]["intervals"]["auroc"][0] < card["by_class"]["a"]["auroc"]


def test_latency_does_not_count_the_time_that_other_work_takes():
    def interrupted(pixels):
        sum(range(100_000))
        time.sleep(0.05)

    assert 0.1 < latency_ms(interrupted, np.zeros(1), budget_s=0) < 25
