"""The separable filter behind SSIM, for which torch's depthwise convolution is slow on a CPU."""

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from geodgs.kernels.cpu.threads import thread_count


@njit(cache=True, fastmath={"contract"}, _nrt=False)
def _blur_plane(
    plane: np.ndarray, taps: tuple[np.float32, ...], scratch: np.ndarray, out: np.ndarray
) -> None:
    """`scratch` is zero, and holds the plane with a margin, then one padded line."""
    height, width = plane.shape
    size, margin, line = len(taps), len(taps) // 2, scratch[-1]
    inner = line[margin:]
    for y in range(height):
        source, across = plane[y], scratch[y + margin]
        for x in range(width):
            inner[x] = source[x]
        for x in range(width):
            total = np.float32(0)
            for k in range(size):
                total += taps[k] * line[x + k]
            across[x] = total
    for y in range(height):
        window, target = scratch[y : y + size], out[y]
        for x in range(width):
            total = np.float32(0)
            for k in range(size):
                total += taps[k] * window[k, x]
            target[x] = total


@njit(parallel=True, cache=True)
def _blur(
    planes: np.ndarray, taps: tuple[np.float32, ...], scratch: np.ndarray, out: np.ndarray
) -> None:
    for thread in prange(len(scratch)):
        for i in range(np.int64(thread), len(planes), len(scratch)):
            _blur_plane(planes[i], taps, scratch[thread], out[i])


def blur(planes: Tensor, taps: tuple[float, ...]) -> Tensor:
    count, height, width = planes.shape
    threads = min(thread_count(), count)
    scratch = np.zeros((threads, height + len(taps), width + len(taps)), np.float32)
    out = torch.empty_like(planes)
    _blur(planes.numpy(), tuple(np.float32(taps)), scratch, out.numpy())
    return out
