from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import source
from safetensors.torch import save_file
from sklearn.neighbors import NearestCentroid

from meddistill.config.training import Augment, Privacy, Training
from meddistill.data.dataset import UNLABELLED
from meddistill.training.bank import Bank
from meddistill.training.batches import Step, load
from meddistill.training.hardware import autocast, device
from meddistill.training.propagation import propagate
from meddistill.training.soft_labels import Tutor, fill_bank


def rendered(job, rows, views):
    (batch,) = load(job.views, [Step(np.array(rows), np.array(views))])
    return batch


def hiding(job, rows):
    data = copy(job.data)
    data.labels = data.labels.copy()
    data.labels[rows] = UNLABELLED
    return replace(job, data=data)


def test_views_without_an_affine_move_are_exact_turns_and_windows(job):
    image = job.data.store[0]
    turns = [np.rot90(side, count) for side in (image, image[::-1]) for count in range(4)]
    job = replace(job, augment=Augment(flips="all", rotate_deg=0, scale=0))
    wholes = job.views.render(np.zeros(64, int), 4 * np.arange(64)).pixels
    assert {view.tobytes() for view in wholes} == {turn.tobytes() for turn in turns}
    (window,) = job.views.render(np.zeros(1, int), np.ones(1, int)).pixels
    cuts = [np.lib.stride_tricks.sliding_window_view(turn, window.shape) for turn in turns]
    assert len(window) < len(image) and any((cut == window).all((3, 4, 5)).any() for cut in cuts)


@pytest.mark.parametrize("views", [[0, 4, 8, 12], [1, 2, 3, 5]])
def test_a_map_follows_the_view(job, views):
    """With the image itself as the map, the bank must show what the student is shown."""
    job = replace(job, augment=Augment(flips="all", rotate_deg=40, scale=0.2, shift_px=4))
    image = torch.from_numpy(job.data.store[0]).float().flatten(0, 1)[None]
    batch = rendered(job, [0] * 4, views)
    seen = Bank(image, image, [], mapped=True).to(device())(batch, batch.pixels.shape[1])
    assert (seen.features - batch.pixels).abs().mean() < 0.5 < (batch.pixels[0] - batch.pixels[1].float()).abs().mean()
    torch.testing.assert_close(seen.logits, batch.pixels.float().mean((1, 2)), atol=0.5, rtol=0)


def test_a_map_averages_to_the_live_logits(job, trained):
    bank, rows = fill_bank(job, [Tutor("", trained.model, 1.0)], source()), job.data.select("train")
    np.testing.assert_allclose(bank.logits[rows].mean(1), job.logits(trained.model, rows), atol=0.1, rtol=0.02)
    assert bank.logits[rows].std(1).mean() > 0.1, "the cells are all alike"


def test_numbered_views_hold_the_live_logits_in_a_later_epoch(job, trained):
    bank = fill_bank(job, [Tutor("", trained.model, 1.0)], source(views=6)).to(device())
    for step in job.course(job.data.select("train"), Training(min_steps=0), bank.view_count).plan.epoch(2):
        batch = rendered(job, step.rows, step.views)
        with torch.no_grad(), autocast():
            live = trained.model.eval()(batch.pixels).logits.float()
        torch.testing.assert_close(bank(batch).logits, live, atol=0.1, rtol=0.02)
    assert bank.logits[job.data.select("train")].std(1).mean() > 0.1, "the views would not have told"


def test_a_bank_of_release_0_1_opens(tmp_path):
    logits = torch.arange(24.0).view(2, 4, 3)
    save_file({"logits": logits, "features": logits.half()}, tmp_path / "bank.safetensors")
    (tmp_path / "bank.json").write_text('{"teachers": ["teachers/a"], "views": 4}')
    bank = Bank.load(tmp_path)
    assert (bank.view_count, bank.teachers) == (4, ["teachers/a"]) and torch.equal(bank.logits, logits)


@pytest.mark.parametrize("combining", [{"weights": "confidence"}, {"attention": True}, {"attention": True, "views": 2}])
def test_combining_follows_the_teacher_that_knows(job, trained, combining):
    tutors = [Tutor("good", trained.model, 1.0), Tutor("untrained", job.build(Training()), 1.0)]
    bank, rows = fill_bank(job, tutors, source(**combining)), job.data.select("train")
    labels, features = job.data.labels[rows], bank.features[rows].float().mean(1)
    assert (bank.logits[rows].mean(1).argmax(1).numpy() == labels).mean() > 0.95
    assert NearestCentroid().fit(features, labels).score(features, labels) > 0.9


def test_lookalikes_correct_a_wrong_guess_and_leave_labels_be(job):
    truth, train = torch.from_numpy(job.data.labels), job.data.select("train")
    hidden, wrong = train[10:], train[10::8]
    noise = torch.randn(len(truth), 1, 3, generator=torch.Generator().manual_seed(0))
    logits = 3 * torch.eye(3)[truth, None]
    features = logits + 0.3 * noise
    logits[wrong] = logits[wrong].roll(1, 2)
    shift = propagate(hiding(job, hidden).data, logits, features)
    assert torch.equal((logits[:, 0] + shift).argmax(1)[train], truth[train]) and not shift[train[:10]].any()


@pytest.mark.parametrize("privacy", [None, Privacy(epsilon=8)])
def test_only_under_privacy_is_a_target_free_of_other_images(job_on_north, trained, privacy):
    rows = job_on_north.data.select("train", ["target"])
    job = replace(hiding(job_on_north, rows), privacy=privacy)
    banked = fill_bank(job, [Tutor("", trained.model, 1.0)], source()).logits[rows].mean(1)
    assert np.allclose(banked, job.logits(trained.model, rows), atol=0.1, rtol=0.02) == bool(privacy)
