"""Muon (Jordan et al. 2024).

torch's own takes no convolution kernels, and always computes in bf16, which not every processor has.
"""

from typing import Any

import torch
from torch import Tensor

from meddistill.training.hardware import has_bf16

MOMENTUM = 0.95
# The published quintic iteration, which pushes every singular value towards 1.
COEFFICIENTS, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
# Gives the update the size of AdamW's, so that one learning rate serves both.
ADAM_RMS = 0.2


class Muon(torch.optim.AdamW):
    """AdamW, except that groups marked `orthogonal` step along their orthogonalized momentum."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"] if group.get("orthogonal") else ():
                if weight.grad is None:
                    continue
                if "momentum" not in (state := self.state[weight]):
                    # `step` is what AdamW expects of any state that it loads.
                    state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
                ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                matrix = ahead.movedim(1, -1).flatten(1)  # No copy for a channels-last kernel.
                rate = group["lr"] * ADAM_RMS * max(matrix.shape) ** 0.5
                target = weight.mul_(1 - group["lr"] * group["weight_decay"]).movedim(1, -1)
                target.sub_(orthogonalize(matrix).reshape(target.shape), alpha=rate)
                weight.grad = None  # So that AdamW passes it by.
        super().step()


def orthogonalize(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    a, b, c = COEFFICIENTS
    x = (matrix / (matrix.norm() + 1e-12)).to(torch.bfloat16 if has_bf16() else torch.float32)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.float()
