"""A compact convolutional transformer (Hassani et al. 2021), which timm lacks."""

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from meddistill.models.body import Body
from meddistill.models.students import Norm

WIDTH = 128


class _Cct(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        stride = 2 if size > 64 else 1
        self.tokenizer = nn.Sequential(
            *(nn.Conv2d(3, 64, 3, stride, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
            *(nn.Conv2d(64, WIDTH, 3, 2 if size > 128 else 1, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        )
        self.side = self.tokenizer(torch.zeros(1, 3, size, size)).shape[-1]
        self.positions = nn.Parameter(0.02 * torch.randn(1, self.side**2, WIDTH))
        self.blocks = nn.Sequential(*(Block(WIDTH, 2, mlp_ratio=2) for _ in range(2)), nn.LayerNorm(WIDTH))
        self.attention = nn.Linear(WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.blocks(self.tokenizer(x).flatten(2).transpose(1, 2) + self.positions)
        # Scaled so that the head's mean over positions is attention pooling.
        weighted = tokens * self.attention(tokens).softmax(1) * self.side**2
        return weighted.transpose(1, 2).reshape(-1, WIDTH, self.side, self.side)


def cct(size: int, norm: Norm) -> Body:
    return Body(_Cct(size), any_size=False)
