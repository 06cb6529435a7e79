from dataclasses import replace
from math import comb, exp, log

import numpy as np
import pytest
import torch
from helpers import source

from meddistill.config.data import Intensity, Preprocess
from meddistill.config.params import PRIVATE_STUDENTS
from meddistill.config.training import Control, Privacy, Student, Teacher, Training
from meddistill.data.dataset import Dataset, build_dataset
from meddistill.errors import UserError
from meddistill.training.batches import Step, load
from meddistill.training.privacy import NOBODY, Poisson, PrivateStepper, noise_for
from meddistill.training.soft_labels import Tutor, fill_bank
from meddistill.training.student import train_control, train_student
from meddistill.training.tasks import Supervised
from meddistill.training.teacher import train_teacher

CLIP = 0.01


@pytest.fixture(scope="module")
def private(job_on_north):
    return replace(job_on_north, privacy=Privacy(epsilon=4, epochs=3, batch_size=4))


def summed_gradient(job, rows, name="compact", noise=0.0):
    """What the optimizer is given for one batch, times the expected batch size."""
    plan = Poisson(job.data.select("train"), job.data.groups, 4, 1)
    task = Supervised(job.build(Training(model=name), group_norm=True), job.data)
    task.model.dropout.p = 0  # Or two batches would differ by more than a patient.
    stepper = PrivateStepper(task, Training(), job.data.groups, CLIP, noise, plan)
    stepper(*load(job.views, [Step(np.array(rows), np.zeros(len(rows), int))]), 1e-3)
    return 4 * torch.cat([weight.grad.flatten() for weight in task.parameters()])


@pytest.mark.parametrize("name", PRIVATE_STUDENTS)
def test_one_patients_effect_is_bounded_however_many_slices(private, name):
    groups = private.data.groups
    others, patient = np.flatnonzero((groups == 0) | (groups == 1)).tolist(), np.flatnonzero(groups == 2).tolist()
    without = summed_gradient(private, others, name)
    for slices in (patient[:1], patient * 5):
        assert 0.9 * CLIP < (summed_gradient(private, others + slices, name) - without).norm() <= 1.001 * CLIP


@pytest.mark.parametrize("name", PRIVATE_STUDENTS)
def test_every_layer_gets_autograds_gradient_and_a_step_follows_it(private, name):
    data = private.data
    rows = np.unique(data.groups, return_index=True)[1][:4]
    (batch,) = load(private.views, [Step(rows, np.zeros(4, int))])
    task, plain = (Supervised(private.build(Training(model=name), group_norm=True), data) for _ in range(2))
    task.model.dropout.p = plain.model.dropout.p = 0
    plain(batch)["labels"].mean().backward()

    plan = Poisson(data.select("train"), data.groups, 4, 1)
    PrivateStepper(task, Training(weight_decay=0), data.groups, 1e9, 0.0, plan)(batch, 1e-3)
    for (layer, after), before in zip(task.named_parameters(), plain.parameters(), strict=True):
        assert (after.grad - before.grad).norm() < 0.01 * before.grad.norm(), layer
        # Adam's first step is the gradient's sign.
        assert torch.cosine_similarity((before - after).flatten(), before.grad.sign().flatten(), 0) > 0.95, layer


def test_the_smallest_epsilon_is_reached_and_an_impossible_budget_is_refused():
    assert 30 < noise_for(Privacy(epsilon=0.1), 0.1, 100) < 40
    with pytest.raises(UserError, match="Raise one of them"):
        noise_for(Privacy(epsilon=0.1, delta=1e-200), 0.1, 100)


def test_nothing_published_about_the_data_depends_on_a_protected_label(manifest, tmp_path):
    def published(rows):
        build_dataset(rows, tmp_path, Preprocess(), Intensity(), "north", private=True)
        data = Dataset(tmp_path)
        return data.hash, data.costs, data.class_shares.tolist(), data.trained_shares.tolist()

    one = manifest.query("domain == 'north' and split == 'train' and label == 'cyst'").index[0]
    assert published(manifest) == published(
        manifest.assign(label=manifest["label"].mask(manifest.index == one, "nodule"))
    )
    assert published(manifest) == published(manifest.drop(one))


def test_published_hashes_cant_be_recomputed_without_the_study(manifest, tmp_path):
    found = set()
    for salt in "ab":
        build_dataset(manifest, tmp_path, Preprocess(), Intensity(), "north", True, split_id="id", salt=salt)
        found |= {Dataset(tmp_path).hash, Dataset(tmp_path).published_split_id}
    assert len(found - {"id"}) == 4


def test_a_dicom_study_is_not_called_a_patient(manifest, tmp_path):
    build_dataset(manifest.assign(patient="", kind="DICOM MR"), tmp_path, Preprocess(), Intensity(), "north", True)
    assert Dataset(tmp_path).unit == "DICOM study"


def test_an_empty_draw_gives_pure_noise_that_the_seed_does_not_repeat(private):
    assert summed_gradient(private, [NOBODY]).norm() == 0
    first, second = (summed_gradient(private, [NOBODY], noise=2.0) for _ in range(2))
    assert first.std().item() == pytest.approx(2 * CLIP, rel=0.02) and not torch.equal(first, second)


def test_groups_are_drawn_at_the_stated_rate_whatever_their_size():
    groups = np.repeat(np.arange(20), [1, 50] * 10)
    plan = Poisson(np.arange(len(groups)), groups, 5, 1)
    steps = [set(groups[step.rows[step.rows != NOBODY]]) for epoch in range(500) for step in plan.epoch(epoch)]
    assert np.abs([np.mean([group in step for step in steps]) - 0.25 for group in range(20)]).max() < 0.06
    assert np.var([len(step) for step in steps]) == pytest.approx(20 * 0.25 * 0.75, rel=0.25)


def test_epsilon_follows_from_the_steps_that_ran(private, trained, monkeypatch):
    steps, update = [], PrivateStepper.update
    monkeypatch.setattr(
        PrivateStepper,
        "update",
        lambda self, batch: steps.append(self.optimizer.noise_multiplier) or update(self, batch),
    )
    bank = fill_bank(private, [Tutor("", trained.model, 1.0)], source())
    announced = []
    private = replace(private, on_spend=lambda spent: announced.append((len(steps), spent)))
    student = train_student(private, Student(epochs=1, min_steps=0, finetune_epochs=1, pseudo_weight=1), bank)

    # Rényi accounting of the sampled Gaussian at whole orders (Mironov et al. 2019), converted as in Balle et al. 2020.
    (sigma,), rate = set(steps), 4 / len(set(private.data.groups[private.data.select("train", ["target"])]))

    def epsilon(order):
        terms = (
            comb(order, k) * (1 - rate) ** (order - k) * rate**k * exp(k * (k - 1) / 2 / sigma**2)
            for k in range(order + 1)
        )
        return (len(steps) * log(sum(terms)) - log(1e-5) - log(order)) / (order - 1) + log(1 - 1 / order)

    stated = student.record["privacy"]
    assert announced == [(0, stated)] and "split" in stated["given"]
    assert stated["steps"] == len(steps) and stated["epsilon"] <= 4
    assert stated["epsilon"] == pytest.approx(min(map(epsilon, range(2, 20))), rel=0.03)
    assert not any(key.startswith("train_loss") for key in student.curves[-1])


@pytest.mark.parametrize("settings", [source(views=2), source(attention=True)])
def test_nothing_outside_the_budget_depends_on_protected_images(private, monkeypatch, settings):
    def outcomes():
        teacher = train_teacher(private, Teacher(model="compact", epochs=1, min_steps=0, adversarial_weight=0.1))
        bank = fill_bank(private, [Tutor("", teacher.model, 1.0)] * 2, settings)
        control, rows = train_control(private, Control(epochs=1, min_steps=0)), private.open_rows([])
        return teacher.model.head.weight, control.model.head.weight, bank.logits[rows], bank.features[rows]

    monkeypatch.setattr("meddistill.training.aggregation.FITTING", Training(epochs=1, min_steps=20))
    before, places = outcomes(), list(private.data.store._places)
    for row in private.data.select("train", ["target"]):
        places[row] = places[0]
    monkeypatch.setattr(private.data.store, "_places", places)
    assert all(map(torch.equal, before, outcomes()))
