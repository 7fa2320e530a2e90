"""Coarse flow by semi-global matching, which finds a thin limb however far it has swung."""

import numpy as np
from numba import njit

import geodgs.kernels.cpu.caching  # noqa: F401

_REACH = 16  # px, to each side
_SIDE = 2 * _REACH + 1
_MOST_COST = np.float32(30)  # for one channel of one pixel
_SLOPE, _JUMP = np.float32(20), np.float32(300)  # for neighbours' flows: each px apart, and at most
_kernel = njit(cache=True, fastmath=True, nogil=True)


@_kernel
def _costs(a: np.ndarray, b: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(pixels, _SIDE, _SIDE). `b` is padded by _REACH, and both by one more pixel."""
    costs = np.zeros((len(pixels), _SIDE, _SIDE), np.float32)
    for i, (y, x) in enumerate(pixels):
        for dy in range(_SIDE):
            out = costs[i, dy]
            for v in range(y, y + 3):
                for u in range(x, x + 3):
                    for plane in range(len(a)):
                        value, row = a[plane, v, u], b[plane, v + dy, u : u + _SIDE]
                        for dx in range(_SIDE):
                            out[dx] += min(abs(row[dx] - value), _MOST_COST)
    return costs


@_kernel
def _spread(path: np.ndarray) -> None:
    """Each entry becomes the least of all, plus _SLOPE for each row between them."""
    for step, rows in (-1, range(1, len(path))), (1, range(len(path) - 2, -1, -1)):
        for y in rows:
            row, other = path[y], path[y + step]
            for x in range(len(row)):
                row[x] = min(row[x], other[x] + _SLOPE)


@_kernel
def _add_paths(
    costs: np.ndarray,
    pixels: np.ndarray,
    order: np.ndarray,
    total: np.ndarray,
) -> None:
    """Along `order`, starting afresh wherever two pixels do not touch."""
    path, turned = np.zeros((_SIDE, _SIDE), np.float32), np.zeros((_SIDE, _SIDE), np.float32)
    last = order[0]
    for i in order:
        if abs(pixels[i, 0] - pixels[last, 0]) + abs(pixels[i, 1] - pixels[last, 1]) != 1:
            path[:] = 0
        _spread(path)
        for y in range(_SIDE):
            for x in range(_SIDE):
                turned[x, y] = path[y, x]
        _spread(turned)
        least = turned.min()
        for y in range(_SIDE):
            for x in range(_SIDE):
                path[y, x] = min(turned[x, y] - least, _JUMP) + costs[i, y, x]
                total[i, y, x] += path[y, x]
        last = i


def match(a: np.ndarray, b: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """(H, W, 2) whole-pixel flow for the pixels `inside`, between (H, W, C) float32 pictures."""
    flow, pixels = np.zeros((*inside.shape, 2), np.float32), np.argwhere(inside)
    if not len(pixels):
        return flow
    planes = (
        np.ascontiguousarray(np.pad(x, ((pad, pad), (pad, pad), (0, 0)), "edge").transpose(2, 0, 1))
        for x, pad in ((a, 1), (b, 1 + _REACH))
    )
    shifts = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1][::-1]
    costs = _costs(*planes, pixels) + np.hypot(*shifts).astype(np.float32)  # ties go to the shorter
    for order in np.arange(len(pixels)), np.lexsort(pixels.T):  # along rows, then down columns
        total = -costs
        for way in order, order[::-1].copy():
            _add_paths(costs, pixels, way, total)
        costs = total / 3
    flow[inside] = shifts.reshape(2, -1).T[costs.reshape(len(pixels), -1).argmin(1)]
    return flow
