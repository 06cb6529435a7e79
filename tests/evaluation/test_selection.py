import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import answers, source

from meddistill.config.data import Intensity, Preprocess
from meddistill.config.params import Explain, Params
from meddistill.config.training import SelectTeacher, Student, Teacher
from meddistill.data.dataset import Dataset, build_dataset
from meddistill.evaluation.bundling import add_novelty, make_bundle, try_int8
from meddistill.evaluation.contest import Entrant, hold_contest, pick
from meddistill.evaluation.promotion import judge
from meddistill.evaluation.ranking import rank_teachers, worth_combining
from meddistill.evaluation.report import report
from meddistill.files import read_json
from meddistill.serving.bundle import Card, bundle_digest
from meddistill.serving.predictor import Predictor
from meddistill.training.job import Job
from meddistill.training.soft_labels import Tutor, fill_bank
from meddistill.training.student import train_control, train_student
from meddistill.training.teacher import train_teacher

METRIC = "balanced_accuracy"
SPENT = {
    "epsilon": 8.0,
    "delta": 1e-5,
    "unit": "patient",
    "protected": "north",
    "not_covered": "",
    "given": "the split",
}


@pytest.mark.parametrize(
    ("student", "control", "shipped"),
    [
        (answers(1, confidence=0.9), answers(1, confidence=0.95), "student"),
        (answers(0, confidence=0.98), answers(0, confidence=0.999), "student"),
        (answers(3), answers(2, first_error=10), "student"),
        (answers(1), answers(0), "student"),
        (answers(8), answers(2), "control"),
        (answers(60, images=1000), answers(45, images=1000), "control"),
    ],
)
def test_a_control_ships_only_if_it_is_clearly_better(student, control, shipped):
    finalists = [Entrant(role, "x", {}, None, None, True) for role in ("control", "student")]
    assert pick(finalists, {"students/x": student, "controls/x": control}, METRIC).role == shipped


def test_ranking_counts_cancers_called_benign():
    records = {
        "accurate": {"val": {"accuracy": 0.9, "score": 0.9}, "val_confusion": [[10, 0], [2, 8]], "parameters": 9},
        "careful": {"val": {"accuracy": 0.8, "score": 0.8}, "val_confusion": [[6, 4], [0, 10]], "parameters": 5},
    }
    several = SelectTeacher(criteria=["accuracy", "missed_cancers", "parameters"], benign_classes=["benign"])
    ranking = rank_teachers(records, several, ["benign", "cancer"])
    assert [(row["name"], row["missed_cancers"]) for row in ranking] == [("careful", 0), ("accurate", 2)]
    assert rank_teachers(records, SelectTeacher(), ["benign", "cancer"])[0]["name"] == "accurate"


def test_teachers_that_are_alike_are_combined_and_a_poor_one_is_left_out(job):
    truth, random = np.eye(3)[job.data.labels[job.data.scored("val")]], np.random.default_rng(0)
    logits = {name: 3 * truth + random.normal(size=truth.shape) for name in ("first", "second")}
    logits["poor"] = 5 * random.normal(size=truth.shape)
    logits["untrained"] = 0.01 * random.normal(size=truth.shape)
    assert worth_combining(logits, job.data, METRIC) == ["first", "second"]


@pytest.mark.parametrize("max_drop", [0.005, -1])
def test_int8_ships_only_within_its_limit(job, trained, tmp_path, max_drop):
    exact = make_bundle(trained.model, "compact", job.data, tmp_path)
    size = (tmp_path / "model.onnx").stat().st_size
    finding = try_int8(tmp_path, job.data, exact, METRIC, max_drop)
    smaller = (tmp_path / "model.onnx").stat().st_size < size / 3
    assert finding["shipped"] == smaller == (Card.load(tmp_path).precision == "int8") == (max_drop > 0)


def test_promotion(bundle, manifest):
    good, worse, other, loose, tight = (Predictor(bundle) for _ in range(5))
    worse.card.preprocessing = tight.card.preprocessing = worse.card.preprocessing.model_copy(update={"crop": 0.1})
    other.card.classes = ["a", "b", "c"]
    loose.card.privacy, tight.card.privacy = SPENT, SPENT | {"epsilon": 1.0}
    pairs = [(good, good), (good, worse), (worse, good), (other, good)]
    assert [judge(*pair, manifest, set(), Params()).promoted for pair in pairs] == [True, True, False, False]
    for champion, epsilon, promoted in [(good, 1, True), (loose, 1, True), (loose, 8, False)]:
        asked = Params(target_domain="north", privacy={"epsilon": epsilon})
        assert judge(tight, champion, manifest, set(), asked).promoted == promoted


def test_promotion_leaves_out_the_patients_that_the_champion_trained_on(bundle, manifest):
    model, val = Predictor(bundle), manifest[manifest["split"] == "val"]
    assert "leaving out 6 that" in judge(model, model, manifest, {val["key"].iloc[0]}, Params()).reason
    for trained_on in (set(val["key"]), None):
        promoted, reason = judge(model, model, manifest, trained_on, Params())
        assert not promoted and "can't be compared" in reason


def test_a_target_with_no_training_image_gets_its_bundle(manifest, bundle, tmp_path):
    external = manifest[(manifest["domain"] == "south") | (manifest["split"] != "train")]
    build_dataset(external, tmp_path / "set", Preprocess(), Intensity(), "north")
    add_novelty(folder := shutil.copytree(bundle, tmp_path / "bundle"), Dataset(tmp_path / "set"), private=False)
    assert Card.load(folder).novelty["features"] != Card.load(bundle).novelty["features"]


def contest(manifest, folder):
    """Everything from the manifest to the shipped bundle."""
    build_dataset(manifest, folder / "set", Preprocess(), Intensity())
    job, settings = Job(Dataset(folder / "set")), Student(epochs=2, min_steps=30)
    teacher = train_teacher(job, Teacher(model="compact", min_steps=30, lr=0.003))
    bank = fill_bank(job, [Tutor("teachers/x", teacher.model, 1.0)], source())
    models = {"teacher": teacher, "student": train_student(job, settings, bank)}
    models["student"].record["control"] = "controls/x"
    entrants = []
    for role, trained in (models | {"control": train_control(job, settings.control())}).items():
        trained.save(folder / role)
        record = read_json(folder / role / "record.json")
        entrants.append(Entrant(role, "x", record, folder / role, folder / f"{role}s/x", role != "teacher"))
    return hold_contest(entrants, job.data, METRIC, 0.005), entrants


@pytest.fixture(scope="module")
def held(manifest, tmp_path_factory):
    return (folder := tmp_path_factory.mktemp("contest")), *contest(manifest, folder)


def test_permuting_the_test_labels_changes_no_bundle(manifest, held, tmp_path):
    permuted, test = manifest.copy(), manifest["split"] == "test"
    permuted.loc[test, "label"] = np.random.default_rng(0).permutation(manifest.loc[test, "label"])
    (_, first, entrants), (second, others) = held, contest(permuted, tmp_path)
    assert first["best"] == second["best"]
    assert [bundle_digest(one.bundle) for one in entrants] == [bundle_digest(one.bundle) for one in others]
    assert first["models"]["students/x"]["test"]["overall"] != second["models"]["students/x"]["test"]["overall"]


def test_a_teacher_keeps_the_validation_figures_that_ranked_it(held):
    _, evaluation, (teacher, *_) = held
    assert evaluation["models"]["teachers/x"]["val"] == teacher.record["val"]


def test_the_report_claims_nothing_for_distillation_where_only_the_student_had_private_data(manifest, held, tmp_path):
    folder, _, (teacher, student, control) = held
    data, student = Dataset(folder / "set"), replace(student, record=student.record | {"privacy": SPENT})
    entrants = [replace(one, bundle=tmp_path / one.key) for one in (teacher, student, control)]
    evaluation = hold_contest(entrants, data, METRIC, None)
    ranking = rank_teachers({"x": teacher.record}, SelectTeacher(), data.classes)
    # Whole classes on one side, so the sides differ in make-up too.
    lopsided = manifest.assign(group=manifest["key"], split=manifest["split"].mask(manifest["label"] == "cyst", "test"))
    page = report(evaluation, ranking, data, lopsided, tmp_path, Explain(shap_evals=0), tmp_path / "maps", False)
    assert "can't say whether distillation helped" in page and "On test data, distillation" not in page
    assert "holds given the split" in page and "not a fair sample" in page and "ingest.seed" in page
