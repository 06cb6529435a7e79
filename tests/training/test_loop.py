from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from helpers import answers, source
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from meddistill.config.training import Augment, Control, Student, Teacher, Training
from meddistill.training.batches import Shuffled, load
from meddistill.training.checkpoint import snapshot
from meddistill.training.loop import Course, Watch, best_epoch, fit
from meddistill.training.soft_labels import Tutor, fill_bank
from meddistill.training.stepper import Stepper
from meddistill.training.student import train_control, train_student
from meddistill.training.sweep import search
from meddistill.training.teacher import train_teacher

SHORT = {"epochs": 3, "min_steps": 0}


def same(first, second):
    return all(torch.equal(value, second[name]) for name, value in first.items())


@given(st.integers(1, 70), st.integers(1, 9))
def test_every_batch_is_full_and_every_image_is_drawn(images, views):
    steps = list(Shuffled(np.arange(images), Training(**SHORT), 0, views).epoch(1))
    assert {len(step.rows) for step in steps} == {32}
    assert set(np.concatenate([step.rows for step in steps])) == set(range(images))
    assert all(step.views.max() < views and len(set(step.views % 4 == 0)) == 1 for step in steps)


@pytest.mark.parametrize("images", [5, 33])
def test_batch_norm_survives_an_awkward_count(job, images):
    class Few(type(job)):
        def open_rows(self, domains):
            return super().open_rows(domains)[:images]

    assert len(train_control(Few(job.data), Control(size=32, **SHORT)).curves) == 3


def test_epochs_differ_and_workers_change_nothing(job):
    views, plan = (
        replace(job, augment=Augment(rotate_deg=20)).views,
        Shuffled(np.arange(1), Training(epochs=2, min_steps=4), 0),
    )
    steps = [*plan.epoch(0), *plan.epoch(1)]
    here = [batch.pixels.cpu() for batch in load(views, steps)]
    assert len({image.numpy().tobytes() for pixels in here for image in pixels}) == 4 * 32
    loader = torch.utils.data.DataLoader(
        steps, batch_size=None, num_workers=2, collate_fn=lambda step: views.render(*step).pixels
    )
    assert all(np.array_equal(a, b) for a, b in zip(here, loader, strict=True))


@pytest.mark.parametrize("views", [None, 4])
def test_a_student_learns_from_the_bank_alone_and_leaves_the_teacher_be(job, trained, views):
    before = snapshot(trained.model.train())
    bank = fill_bank(job, [Tutor("teacher", trained.model, 1.0)], source(views=views))
    student = train_student(job, Student(alpha=0, epochs=2, min_steps=200), bank)
    assert student.record["val"]["accuracy"] > 0.9
    assert same(before, snapshot(trained.model))


@pytest.mark.parametrize(("settings", "kept"), [({}, 3), ({"schedule": "constant"}, 0), ({"patience": 9}, 0)])
def test_a_lucky_early_epoch_is_kept_only_where_training_may_end_early(settings, kept):
    curves = [{"val_score": score} for score in (0.9, 0.5, 0.7, 0.8, 0.6)]
    assert best_epoch(curves, Training(epochs=5, **settings)) == kept


@pytest.mark.parametrize(("errors", "kept"), [([0, 0, 0, 1], 4), ([0, 0, 0, 12], 3), ([0, 12, 12, 0], 4)])
def test_the_last_epoch_gives_way_only_to_one_that_is_clearly_better(job, errors, kept):
    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))
            self.register_buffer("steps", torch.zeros((), dtype=int))

        def forward(self, batch):
            self.steps += 1
            return {"labels": self.weight}

    task, settings = Counting(), Training(epochs=4, min_steps=0)
    course = Course(Shuffled(np.arange(1), settings, 0), None, settings, 0)
    fit(Stepper(task, settings), course, Watch("", lambda: answers(errors[task.steps - 1]), "accuracy"))
    assert task.steps == kept


def test_a_control_has_its_students_tuning(job):
    space = {"alpha": [0.1, 0.5], "lr": [0.01, 0.001]}
    student = Student(finetune_epochs=2, pseudo_weight=0.5, sweep={"space": space, "trials": 3}, **SHORT)
    assert student.control().sweep.grid() == [{"lr": 0.01}, {"lr": 0.001}]
    assert Student(sweep={"space": {"alpha": [0.1, 0.5]}}).control() == Student().control()
    curves = train_control(job, student.control()).curves
    assert len(curves) == 3 + 2 and "train_loss_pseudo_labels" in curves[0]


def test_the_logged_label_loss_means_the_same_for_a_student_and_its_control(job, trained):
    student = Student(alpha=0.1, epochs=1, min_steps=0, lr=1e-9)
    bank = fill_bank(job, [Tutor("teacher", trained.model, 1.0)], source())
    own, control = train_student(job, student, bank), train_control(job, student.control())
    assert own.curves[0]["train_loss_labels"] == pytest.approx(control.curves[0]["train_loss_labels"], rel=0.01)


def test_a_probe_changes_only_its_head(job):
    settings = Teacher(model="compact", mode="probe", **SHORT)
    fresh, probed = snapshot(job.build(settings)), snapshot(train_teacher(job, settings).model)
    assert {name for name in fresh if not torch.equal(fresh[name], probed[name])} == {"head.weight", "head.bias"}


def test_a_late_teacher_keeps_its_early_layers(job, tmp_path):
    save_file(timm.create_model("resnet10t").state_dict(), tmp_path / "own.safetensors")
    settings = Teacher(model="resnet10t", pretrained=str(tmp_path / "own.safetensors"), mode="late", **SHORT)
    fresh, tuned = (
        dict(model.named_parameters()) for model in (job.build(settings), train_teacher(job, settings).model)
    )
    kept = {name.split(".")[2] for name in fresh if torch.equal(fresh[name], tuned[name].cpu())}
    assert kept == {"conv1", "bn1", "layer1", "layer2"}


def test_an_adversarial_teacher_never_reads_the_targets_labels(job_on_north):
    settings = Teacher(model="compact", domains=["south"], adversarial_weight=0.5, **SHORT)
    first = train_teacher(job_on_north, settings)
    data, rows = job_on_north.data, job_on_north.data.select("train", ["north"])
    labels = data.labels
    try:
        data.labels = labels.copy()
        data.labels[rows] = (labels[rows] + 1) % 3
        second = train_teacher(job_on_north, settings)
    finally:
        data.labels = labels
    assert "train_loss_domain" in first.curves[0] and same(snapshot(first.model), snapshot(second.model))


class Stop(Exception):
    pass


@pytest.mark.parametrize("fault", ["none", "damaged", "other settings"])
def test_a_resumed_fit_gives_the_same_model(job, tmp_path, monkeypatch, capsys, fault):
    monkeypatch.setattr("meddistill.training.loop.CHECKPOINT_EVERY_S", 0)
    settings, seen = Control(model="cnn", **SHORT), []

    def stop_after_two(row):
        seen.append(row)
        if len(seen) == 2:
            raise Stop

    with pytest.raises(Stop):
        broken = settings.model_copy(update={"lr": 0.1}) if fault == "other settings" else settings
        train_control(replace(job, on_epoch=stop_after_two, checkpoints=tmp_path), broken)
    if fault == "damaged":
        (path,) = tmp_path.rglob("*.safetensors")
        path.write_bytes(path.read_bytes()[:-4] + b"oops")
    resumed, whole = train_control(replace(job, checkpoints=tmp_path), settings), train_control(job, settings)
    assert ("resuming after epoch 2" in capsys.readouterr().out) == (fault == "none")
    assert resumed.curves[-1]["val_loss"] == whole.curves[-1]["val_loss"]
    assert same(snapshot(resumed.model), snapshot(whole.model))


def test_two_processes_match_one(job):
    # CCT has neither BatchNorm nor dropout, so only rounding can differ.
    settings = Control(model="cct", size=32, optimizer="adamw", lr=3e-4, **SHORT)
    one, two = (train_control(job, settings.model_copy(update={"processes": count})) for count in (1, 2))
    start, one, two = (
        torch.nn.utils.parameters_to_vector([w.contiguous().cpu() for w in model.parameters()])
        for model in (job.build(settings), one.model, two.model)
    )
    assert (one - two).norm() < 0.1 * (one - start).norm()


@pytest.mark.parametrize(
    "sweep",
    [
        {"space": {"lr": [3e-3, 2e-3, 1e-3, 1e-9]}},
        {"space": {"lr": {"low": 1e-4, "high": 1e-2, "log": True}}, "trials": 2},
    ],
)
def test_a_sweep_keeps_its_best_trial_and_prunes_a_hopeless_one(job, trained, sweep):
    bank = fill_bank(job, [Tutor("teacher", trained.model, 1.0)], source())
    student = Student(sweep=sweep, epochs=4, min_steps=80)
    trained, settings, trials = search(
        student,
        student.sweep,
        0,
        lambda _, own, report: train_student(replace(job, on_epoch=report), own, bank),
    )
    (chosen,) = (trial for trial in trials if trial["chosen"])
    assert trained.record["val"]["score"] == chosen["score"] == max(trial["score"] for trial in trials)
    assert settings.lr == chosen["values"]["lr"]
    assert [trial["pruned"] for trial in trials] == [trial["values"]["lr"] == 1e-9 for trial in trials]
