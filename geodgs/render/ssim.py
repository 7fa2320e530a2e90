"""The parts of structural similarity that the loss and the metrics share."""

import math
from typing import Any

import torch
from torch import Tensor

from geodgs.kernels import backend_for
from geodgs.kernels.fused import Rows

WINDOW = 11
_BELL = [math.exp(-0.5 * ((i - WINDOW // 2) / 1.5) ** 2) for i in range(WINDOW)]
_TAPS = tuple(value / sum(_BELL) for value in _BELL)


class _Blur(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, planes: Tensor) -> Tensor:
        return backend_for(planes.device).blur(planes.detach().contiguous(), _TAPS)

    backward = forward  # a symmetric filter with zero padding is its own adjoint


def local_means(planes: Tensor) -> Tensor:
    """(C, H, W) planes under the Gaussian window, with zeros outside the image."""
    return _Blur.apply(planes)


def moments(x: Rows, y: Rows) -> Rows:
    """Four rows for each channel, whose local means `similarity` takes."""
    return [row for a, b in zip(x, y, strict=True) for row in (a, b, (a - b) ** 2, a * b)]


def similarity(means: Rows) -> tuple[Rows, Rows]:
    """For each channel, the luminance term and the contrast-structure term."""
    luminance, structure = [], []
    for i in range(0, len(means), 4):
        x, y, squared_difference, product = means[i : i + 4]
        # Written as one minus a difference, which stays exact where the images nearly agree.
        offset = (x - y) ** 2
        luminance.append(1 - offset / (x * x + y * y + 0.01**2))
        variance = squared_difference - offset
        structure.append(1 - variance / (variance + 2 * (product - x * y) + 0.03**2))
    return luminance, structure
