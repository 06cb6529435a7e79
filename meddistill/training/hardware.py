"""The fastest way that this machine has to run a model."""

import ctypes
import platform
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

import cv2
import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@cache
def device() -> torch.device:
    cv2.setNumThreads(0)  # Its pool would fight torch's for the cores.
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands large blocks back at once, and every step faults its activations in anew.
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**30)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


@cache
def has_bf16() -> bool:
    """Emulated bf16 is slower than fp32."""
    if device().type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def autocast(enabled: bool = True) -> AbstractContextManager[object]:
    return torch.autocast(device().type, torch.bfloat16, enabled=enabled and has_bf16())


class _Fp32InTraining(nn.Conv2d):
    """oneDNN has no fast bf16 gradient for wide or strided depthwise kernels. This halves EfficientNet's step."""

    def forward(self, x: Tensor) -> Tensor:
        if not (torch.is_grad_enabled() and self.weight.requires_grad):
            return super().forward(x)
        with autocast(enabled=False):
            return super().forward(x.float()).to(x.dtype)


def place(module: Module) -> Module:
    if device().type == "cpu":
        for part in module.modules():
            if type(part) is nn.Conv2d and part.groups > 1 and (part.stride[0] > 1 or part.kernel_size[0] > 3):
                part.__class__ = _Fp32InTraining
    return module.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
