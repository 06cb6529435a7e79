import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as theirs

from meddistill.config.training import SelectTeacher
from meddistill.evaluation import metrics
from meddistill.evaluation.bundling import try_int8
from meddistill.evaluation.calibration import calibration_error, fit_temperature
from meddistill.evaluation.promotion import judge
from meddistill.evaluation.ranking import rank_teachers
from meddistill.evaluation.scoring import run
from meddistill.serving.bundle import Card
from meddistill.serving.predictor import Predictor


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_metrics_agree_with_scikit_learn(seed, classes):
    random = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(classes), random.integers(classes, size=40)])
    logits = random.normal(size=(8, classes))[random.integers(8, size=len(labels))]  # With ties.
    called, shares = logits.argmax(1), softmax(logits, 1)
    matrices = theirs.multilabel_confusion_matrix(labels, called)
    assert metrics.headline(logits, labels) == pytest.approx(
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
    labels = np.arange(100) % 2
    logits = np.eye(2)[np.where(np.arange(100) < 80, labels, 1 - labels)]
    draws = metrics.bootstrap(logits.repeat(10, 0), labels.repeat(10), np.arange(100).repeat(10))
    assert metrics.interval(draws["accuracy"]) == pytest.approx([0.8 - 1.96 * 0.04, 0.8 + 1.96 * 0.04], abs=0.012)


def test_calibration_recovers_a_known_temperature():
    random = np.random.default_rng(0)
    honest = random.normal(0, 2, (5000, 3))
    labels = (honest + random.gumbel(size=honest.shape)).argmax(1)
    assert fit_temperature(3 * honest, labels) == pytest.approx(3, rel=0.08)
    assert calibration_error(honest, labels) < 0.03 < calibration_error(3 * honest, labels)


def test_ranking_counts_cancers_called_benign():
    records = {
        "accurate": {"val": {"accuracy": 0.9, "loss": 0.3}, "val_confusion": [[10, 0], [2, 8]], "parameters": 9},
        "careful": {"val": {"accuracy": 0.8, "loss": 0.3}, "val_confusion": [[6, 4], [0, 10]], "parameters": 5},
    }
    several = SelectTeacher(criteria=["accuracy", "missed_cancers", "parameters"], benign_classes=["benign"])
    ranking = rank_teachers(records, several, "accuracy", ["benign", "cancer"])
    assert [(row["name"], row["missed_cancers"]) for row in ranking] == [("careful", 0), ("accurate", 2)]
    assert rank_teachers(records, SelectTeacher(), "accuracy", ["benign", "cancer"])[0]["name"] == "accurate"


@pytest.mark.parametrize("max_drop", [0.05, -1])
def test_int8_ships_only_within_its_limit_and_the_kept_file_is_scored(job, bundle, tmp_path, max_drop):
    folder, val = shutil.copytree(bundle, tmp_path / "bundle"), job.data.scored("val")
    logits, finding = try_int8(folder, job.data, run(Predictor(bundle).network, job.data, val)[0], "accuracy", max_drop)
    smaller = (folder / "model.onnx").stat().st_size < (bundle / "model.onnx").stat().st_size / 3
    assert finding["shipped"] == smaller == (Card.load(folder).precision == "int8") == (max_drop > 0)
    assert np.array_equal(logits, run(Predictor(folder).network, job.data, val)[0])


def test_only_a_candidate_that_is_no_worse_with_the_same_classes_is_promoted(bundle, manifest):
    good, worse, other = (Predictor(bundle) for _ in range(3))
    worse.card.preprocessing = worse.card.preprocessing.model_copy(update={"crop": 0.1})
    other.card.classes = ["a", "b", "c"]
    pairs = [(good, None), (good, good), (good, worse), (worse, good), (other, good)]
    val = manifest[manifest["split"] == "val"]
    assert [judge(*pair, val, "accuracy")[0] for pair in pairs] == [True, True, True, False, False]
