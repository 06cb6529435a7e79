"""Expected values are worked out with plain arithmetic."""

from math import exp, log

import pytest
import torch

from meddistill.config.training import Student
from meddistill.models.classifier import Output
from meddistill.training import losses
from meddistill.training.aggregation import teacher_weights
from meddistill.training.bank import Bank
from meddistill.training.batches import Batch
from meddistill.training.muon import orthogonalize
from meddistill.training.privacy import LabelsFirst
from meddistill.training.tasks import Distillation, total_loss


@pytest.mark.parametrize("classes", [2, 9])
def test_soft_loss_sums_over_classes_and_has_t_squared(classes):
    # At T = 2 the teacher gives its first class three times the odds of each other one. The student is uniform.
    teacher = torch.tensor([[2 * log(3)] + [0.0] * (classes - 1)])
    first, other = 3 / (classes + 2), 1 / (classes + 2)
    expected = 4 * (first * log(first * classes) + (classes - 1) * other * log(other * classes))
    assert losses.soft_loss(torch.zeros(1, classes), teacher, 2).item() == pytest.approx(expected, rel=1e-5)


def test_distillation_with_and_without_a_label(job):
    class Uniform(torch.nn.Module):
        def feature_map(self, pixels):
            return torch.zeros(2, 1, 1, 1)

        def classify(self, found):
            return Output(torch.zeros(2, 3), torch.zeros(2, 1))

    bank = Bank(torch.tensor([2 * log(2), 0, 0]).expand(2, 1, 3), torch.zeros(2, 1, 1), [], mapped=False)
    task = Distillation(Uniform(), job.data, bank, Student(alpha=0.3, temperature=2, feature_weight=0))
    task.labels, task.class_weights = torch.tensor([1, -1]), torch.tensor([1.0, 2.0, 1.0])
    soft = 0.7 * 4 * (0.5 * log(1.5) + 0.5 * log(0.75))
    batch = Batch(None, None, torch.arange(2), torch.zeros(2, dtype=int))
    assert total_loss(task, task(batch)).tolist() == pytest.approx([0.3 * 2 * log(3) + soft, soft], rel=1e-5)
    task.__class__ = LabelsFirst
    assert total_loss(task, task(batch)).tolist() == pytest.approx([2 * log(3), soft], rel=1e-5)


def test_feature_loss():
    assert losses.feature_loss(torch.tensor([[1.0, 2.0]]), torch.tensor([[0.0, 4.0]])).item() == 2.5


def test_pseudo_labels_need_confidence_and_no_label():
    logits = torch.tensor([[log(9), 0], [log(3), 0], [log(9), 0]])
    assert losses.pseudo_loss(logits, torch.tensor([-1, -1, 1]), 0.8).tolist() == pytest.approx([-log(0.9), 0, 0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_loss_holds_at_logits_of_100(dtype):
    logits = torch.tensor([[100.0, -100.0]], dtype=dtype, requires_grad=True)
    found = [
        losses.label_loss(logits, torch.tensor([1])),
        losses.soft_loss(logits, -logits.detach(), 1),
        losses.pseudo_loss(logits, torch.tensor([-1]), 0.9),
        losses.feature_loss(logits, -logits.detach()),
    ]
    assert [loss.item() for loss in found] == pytest.approx([200, 200, 0, 40_000])
    sum(found).backward()
    assert logits.grad.isfinite().all()


def test_reversal_turns_the_gradient_alone():
    x = torch.tensor([3.0], requires_grad=True)
    (y := losses.reverse_gradient(x) ** 2).backward()
    assert (y.item(), x.grad.item()) == (9, -6)


def test_adaptive_weights():
    logits = torch.tensor([[log(9), 0], [0, log(1.5)]])  # Confidences of 0.9 and 0.6.
    first = exp(9) / (exp(9) + exp(6))
    assert teacher_weights(logits, 0.1).tolist() == pytest.approx([first, 1 - first], rel=1e-4)
    assert teacher_weights(logits, float("inf")).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("shape", [(24, 48), (48, 24)])
def test_orthogonalize_approaches_the_polar_factor(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.cosine_similarity(orthogonalize(matrix).flatten(), (u @ v).flatten(), 0) > 0.97
