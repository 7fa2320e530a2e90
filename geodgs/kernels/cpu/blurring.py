"""The separable filter behind SSIM, for which torch's depthwise convolution is slow on a CPU."""

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor
from torch.nn import functional

from geodgs.kernels.cpu import simd
from geodgs.kernels.cpu.simd import LANES
from geodgs.kernels.cpu.threads import thread_count


@njit(cache=True, _nrt=False)
def _blur_plane(
    plane: np.ndarray, taps: tuple[np.float32, ...], line: np.ndarray, out: np.ndarray
) -> None:
    """`line` holds one row between margins of zeros. A row's last two vectors overlap."""
    height, width = plane.shape
    size, margin = len(taps), len(taps) // 2
    for y in range(height):
        first, last = max(margin - y, 0), min(height + margin - y, size)
        for start in range(0, width, LANES):
            x, total = min(start, width - LANES), simd.broadcast(0)
            at = (y - margin) * width + x
            if last - first == size:  # a fixed count unrolls
                for k in range(size):
                    total += simd.load(plane, at + k * width) * taps[k]
            else:
                for k in range(first, last):
                    total += simd.load(plane, at + k * width) * taps[k]
            simd.store(line, x + margin, total)
        for start in range(0, width, LANES):
            x, total = min(start, width - LANES), simd.broadcast(0)
            for k in range(size):
                total += simd.load(line, x + k) * taps[k]
            simd.store(out, y * width + x, total)


@njit(parallel=True, cache=True)
def _blur(
    planes: np.ndarray, taps: tuple[np.float32, ...], lines: np.ndarray, out: np.ndarray
) -> None:
    for i in prange(len(planes)):
        _blur_plane(planes[i], taps, lines[i], out[i])


def blur(planes: Tensor, taps: tuple[float, ...]) -> Tensor:
    count, _, width = planes.shape
    if width < LANES:
        return blur(functional.pad(planes, (0, LANES)), taps)[..., :width].contiguous()
    thread_count()
    out, lines = torch.empty_like(planes), np.zeros((count, width + 4 * len(taps)), np.float32)
    _blur(planes.numpy(), tuple(map(np.float32, taps)), lines, out.numpy())
    return out
