"""Small convolutional networks. Each is a function of the input side and a normalization layer."""

from collections.abc import Callable
from itertools import pairwise

from torch import Tensor, nn

from meddistill.models.body import Body

Norm = Callable[[int], nn.Module]


def group_norm(channels: int) -> nn.Module:
    """For private training: BatchNorm would let one image shape the gradient of another."""
    return nn.GroupNorm(8, channels)


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def compact(size: int, norm: Norm) -> Body:
    """A patch stem and three residual stages: about 215,000 parameters."""

    def convolve(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
        layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2 * (kernel % 2), bias=False)
        return [layer, norm(outputs), nn.ReLU()]

    patch = 4 if size > 96 else 2  # Small images would otherwise end as a 2×2 map.
    layers = convolve(3, 24, patch, patch)
    for inputs, outputs in pairwise((24, 32, 64, 96)):
        layers += [*convolve(inputs, outputs, 3, 2), _Residual(*convolve(outputs, outputs, 3, 1))]
    return Body(nn.Sequential(*layers))


class _SamePool(nn.MaxPool2d):
    """2×2 with stride 1, padded at the right and bottom alone, as Keras does."""

    def __init__(self) -> None:
        super().__init__(2, stride=1, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        # Slicing in this order keeps the gradient channels-last.
        return super().forward(x).permute(0, 2, 3, 1)[:, 1:, 1:].permute(0, 3, 1, 2)


def dcsnet(size: int, norm: Norm) -> Body:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((3, 64, 128, 128, 256)):
        # The paper pools last. The result is the same, and this way the activation packs the slice for free.
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), _SamePool(), nn.LeakyReLU(0.2)]
    return Body(nn.Sequential(*layers), any_size=False, flatten=True, dropout=0.25, mean=(0, 0, 0), std=(1, 1, 1))


def _blocks(widths: tuple[int, ...], norm: Norm) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((3, *widths)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), norm(outputs), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers)


def autoeus(size: int, norm: Norm) -> Body:
    return Body(_blocks((16, 32, 64), norm), any_size=False, flatten=True)


def cnn(size: int, norm: Norm) -> Body:
    """The small network at the end of the teaching-assistant chain."""
    return Body(_blocks((32, 64, 128), norm), any_size=False, flatten=True, dropout=0.25)
