"""Losses, each a value per image, so that private training can clip every patient's share."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from meddistill.data.dataset import UNLABELLED


def label_loss(logits: Tensor, labels: Tensor, class_weights: Tensor | None = None) -> Tensor:
    """Cross-entropy times the class's weight; 0 for an unlabelled image."""
    return functional.cross_entropy(logits.float(), labels, class_weights, ignore_index=UNLABELLED, reduction="none")


def soft_loss(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """T² · KL(teacher ‖ student), summed over the classes."""
    student, teacher = ((values.float() / temperature).log_softmax(1) for values in (logits, teacher_logits))
    return temperature**2 * (teacher.exp() * (teacher - student)).sum(1)


def feature_loss(features: Tensor, target: Tensor) -> Tensor:
    """The mean squared difference, so that a weight suits any width and any size of map."""
    return (features.float() - target.float()).square().flatten(1).mean(1)


def pseudo_loss(logits: Tensor, labels: Tensor, threshold: float) -> Tensor:
    """Cross-entropy with the model's own guess, for the unlabelled images that it is sure of."""
    confidence, guess = logits.detach().float().softmax(1).max(1)
    return label_loss(logits, guess.where((labels == UNLABELLED) & (confidence > threshold), UNLABELLED))


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return -gradient


def reverse_gradient(x: Tensor) -> Tensor:
    return _Reversal.apply(x)
