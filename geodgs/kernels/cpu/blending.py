"""Alpha blending and its gradients. Threads take tiles; a splat visits only its own pixels.

A splat's alpha is opacity * 2^-(u² + v²), with u = p dy + q dx and v = r dx. It is walked in
strips eight pixels wide, down which dx, and so v, is constant.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from geodgs.kernels import ALPHA_MAX, ALPHA_MIN, CHANNELS, TRANSMITTANCE_MIN
from geodgs.kernels.cpu import simd
from geodgs.kernels.cpu.binning import TILE, Bins
from geodgs.kernels.cpu.simd import LANES
from geodgs.kernels.cpu.threads import thread_count

# A tile's state is (TILE, _PLANES, _STRIDE). A strip may overhang the tile; transmittance is zero
# there. Planes: transmittance, four channels, and (backward) what later splats add to the loss.
_PLANES, _STRIDE = CHANNELS + 2, TILE + LANES
_ROW = _PLANES * _STRIDE
_BEHIND = (CHANNELS + 1) * _STRIDE

# A splat's record fills one cache line: x, y, p, q, r, log2 opacity, four channels, its box.
_RECORD = 16
_GRADIENTS = 6 + CHANNELS
_LOG2_ALPHA_MIN = np.float32(math.log2(ALPHA_MIN))
_HALF, _ZERO = np.float32(0.5), np.float32(0)
_SPLATS_PER_CHECK = 64  # how often a tile looks whether it has become opaque

_OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy", "fastmath": {"contract", "nsz"}}
_helper = njit(forceinline=True, _nrt=False, **_OPTIONS)
_tile_kernel = njit(_nrt=False, **_OPTIONS)


@_helper
def _strip_rows(records: np.ndarray, i: int, x: int, top: int, bottom: int) -> tuple[int, int]:
    """The rows of the strip at x in which the splat can exceed ALPHA_MIN."""
    p, q, r = records[i, 2], records[i, 3], records[i, 4]
    dx_left = np.float32(x) + _HALF - records[i, 0]
    dx_right = dx_left + np.float32(LANES - 1)
    v = r * max(dx_left, -dx_right, _ZERO)
    reach = np.sqrt(max(records[i, 5] - _LOG2_ALPHA_MIN - v * v, _ZERO))
    middle = records[i, 1] + _HALF
    first = middle - (reach + max(q * dx_left, q * dx_right)) / p
    last = middle + (reach - min(q * dx_left, q * dx_right)) / p
    low, high = max(np.float32(top), records[i, 12]), min(np.float32(bottom), records[i, 13])
    return int(min(max(low, first), high)), int(max(min(high, last), low))


@_helper
def _strip_start(records: np.ndarray, i: int, x: int, y: int) -> tuple[Any, Any, Any, Any]:
    """dx, dy and u in the strip's first row, and log2 alpha where u is zero."""
    dx = simd.lane_numbers() + (np.float32(x) + _HALF - records[i, 0])
    dy = simd.broadcast(np.float32(y) + _HALF - records[i, 1])
    v = dx * records[i, 4]
    return dx, dy, dy * records[i, 2] + dx * records[i, 3], records[i, 5] - v * v


@_helper
def _alpha(u: Any, peak: Any, transmittance: Any) -> Any:
    exponent = peak - u * u
    alpha = simd.if_less(_LOG2_ALPHA_MIN, exponent, simd.minimum(simd.exp2(exponent), ALPHA_MAX))
    return simd.if_less(TRANSMITTANCE_MIN, transmittance, alpha)


@_helper
def _is_opaque(state: np.ndarray) -> bool:
    for y in range(TILE):
        open_pixels = simd.broadcast(0)
        for x in range(0, TILE, LANES):
            open_pixels += simd.if_less(TRANSMITTANCE_MIN, simd.load(state, y * _ROW + x), 1)
        if simd.total(open_pixels) > 0:
            return False
    return True


@_helper
def _open_tile(state: np.ndarray, tile: int, width: int, height: int) -> tuple[int, int, int, int]:
    """Clears the state, and returns the tile's left, right, top and bottom."""
    columns = (width + TILE - 1) // TILE
    left, top = tile % columns * TILE, tile // columns * TILE
    right, bottom = min(left + TILE, width), min(top + TILE, height)
    for at in range(0, TILE * _ROW, LANES):
        simd.store(state, at, simd.broadcast(0))
    for y in range(bottom - top):
        for x in range(right - left):
            state[y, 0, x] = 1
    return left, right, top, bottom


@_tile_kernel
def _forward_tile(
    records: np.ndarray,
    splats: np.ndarray,
    tile: int,
    state: np.ndarray,
    image: np.ndarray,
    seen: np.ndarray,
) -> None:
    left, right, top, bottom = _open_tile(state, tile, image.shape[2], image.shape[1])
    for pair in range(len(splats)):
        if pair % _SPLATS_PER_CHECK == _SPLATS_PER_CHECK - 1 and _is_opaque(state):
            break
        simd.prefetch(records, splats[min(pair + 4, len(splats) - 1)] * _RECORD)
        i = splats[pair]
        p = records[i, 2]
        c0, c1, c2, c3 = records[i, 6], records[i, 7], records[i, 8], records[i, 9]
        weights = simd.broadcast(0)
        for x in range(max(left, int(records[i, 10])), min(right, int(records[i, 11])), LANES):
            first, last = _strip_rows(records, i, x, top, bottom)
            _, _, u, peak = _strip_start(records, i, x, first)
            for y in range(first - top, last - top):
                at = y * _ROW + x - left
                transmittance = simd.load(state, at)
                weight = transmittance * _alpha(u, peak, transmittance)
                simd.store(state, at, transmittance - weight)
                for plane, value in (1, c0), (2, c1), (3, c2), (4, c3):
                    offset = at + plane * _STRIDE
                    simd.store(state, offset, simd.load(state, offset) + weight * value)
                weights += weight
                u += p
        seen[pair] = simd.total(weights) > 0
    channels = len(image) - 1
    for y in range(bottom - top):
        for channel in range(channels):
            row = image[channel, top + y, left:right]
            for x in range(right - left):
                row[x] = state[y, 1 + channel, x]
        row = image[channels, top + y, left:right]
        for x in range(right - left):
            row[x] = np.float32(1) - state[y, 0, x]


@_tile_kernel
def _backward_tile(
    records: np.ndarray,
    splats: np.ndarray,
    tile: int,
    state: np.ndarray,
    image: np.ndarray,
    grad_image: np.ndarray,
    seen: np.ndarray,
    sums: np.ndarray,
) -> None:
    left, right, top, bottom = _open_tile(state, tile, image.shape[2], image.shape[1])
    channels = len(image) - 1
    for y in range(bottom - top):
        for channel in range(channels + 1):
            values = image[channel, top + y, left:right]
            grads = grad_image[channel, top + y, left:right]
            # Alpha is one minus the final transmittance, which is what splats scale.
            offset = np.float32(channel == channels)
            for x in range(right - left):
                state[y, CHANNELS + 1, x] += grads[x] * (values[x] - offset)
            if channel < channels:
                for x in range(right - left):
                    state[y, 1 + channel, x] = grads[x]
    zero = simd.broadcast(0)
    for pair in range(len(splats)):
        simd.prefetch(records, splats[min(pair + 4, len(splats) - 1)] * _RECORD)
        if not seen[pair]:
            continue
        i = splats[pair]
        p, q, r = records[i, 2], records[i, 3], records[i, 4]
        c0, c1, c2, c3 = records[i, 6], records[i, 7], records[i, 8], records[i, 9]
        d0 = d1 = d2 = d3 = zero
        s_all = s_u_all = s_u_dy = s_u_dx = s_dx = s_dx_dx = zero  # s: the gradient of log alpha
        for x in range(max(left, int(records[i, 10])), min(right, int(records[i, 11])), LANES):
            first, last = _strip_rows(records, i, x, top, bottom)
            dx, dy, u, peak = _strip_start(records, i, x, first)
            s_strip = s_u_strip = zero
            for y in range(first - top, last - top):
                at = y * _ROW + x - left
                transmittance = simd.load(state, at)
                alpha = _alpha(u, peak, transmittance)
                weight = transmittance * alpha
                g0, g1 = simd.load(state, at + _STRIDE), simd.load(state, at + 2 * _STRIDE)
                g2, g3 = simd.load(state, at + 3 * _STRIDE), simd.load(state, at + 4 * _STRIDE)
                d0, d1, d2, d3 = (
                    d0 + weight * g0,
                    d1 + weight * g1,
                    d2 + weight * g2,
                    d3 + weight * g3,
                )
                own = weight * (g0 * c0 + g1 * c1 + g2 * c2 + g3 * c3)
                behind = simd.load(state, at + _BEHIND) - own
                simd.store(state, at, transmittance - weight)
                simd.store(state, at + _BEHIND, behind)
                s = simd.if_less(alpha, ALPHA_MAX, own - behind * (alpha / (1 - alpha)))
                s_strip += s
                s_u_strip += s * u
                s_u_dy += s * u * dy
                u += p
                dy += 1
            s_all += s_strip
            s_u_all += s_u_strip
            s_u_dx += s_u_strip * dx
            s_dx += s_strip * dx
            s_dx_dx += s_strip * dx * dx
        k = np.float32(2 * math.log(2))
        sums[pair, 0] = k * simd.total(s_u_all * q + s_dx * (r * r))
        sums[pair, 1] = k * p * simd.total(s_u_all)
        sums[pair, 2] = -k * simd.total(s_u_dy)
        sums[pair, 3] = -k * simd.total(s_u_dx)
        sums[pair, 4] = -k * r * simd.total(s_dx_dx)
        sums[pair, 5] = _HALF * k * simd.total(s_all)
        sums[pair, 6], sums[pair, 7] = simd.total(d0), simd.total(d1)
        sums[pair, 8], sums[pair, 9] = simd.total(d2), simd.total(d3)


@_helper
def _dealt(turn: int, thread: int, threads: int) -> int:
    """Deals tiles back and forth, so that no thread always gets the busiest of a round."""
    return turn * threads + (thread if turn % 2 == 0 else threads - 1 - thread)


@njit(parallel=True, **_OPTIONS)
def _pack(ellipses: np.ndarray, channels: np.ndarray, boxes: np.ndarray, out: np.ndarray) -> None:
    for i in prange(len(out)):
        for k in range(6):
            out[i, k] = ellipses[k, i]
        for k in range(CHANNELS):
            out[i, 6 + k] = channels[k, i] if k < len(channels) else _ZERO
        for k in range(4):
            out[i, 10 + k] = boxes[i, k]


@njit(parallel=True, **_OPTIONS)
def _forward(
    records: np.ndarray,
    starts: np.ndarray,
    splats: np.ndarray,
    order: np.ndarray,
    states: np.ndarray,
    image: np.ndarray,
    seen: np.ndarray,
) -> None:
    for thread in prange(len(states)):
        for turn in range(len(order) // len(states) + 1):
            rank = _dealt(turn, np.int64(thread), len(states))
            if rank < len(order):
                tile = order[rank]
                a, b = starts[tile], starts[tile + 1]
                _forward_tile(records, splats[a:b], tile, states[thread], image, seen[a:b])


@njit(parallel=True, **_OPTIONS)
def _backward(
    records: np.ndarray,
    starts: np.ndarray,
    splats: np.ndarray,
    order: np.ndarray,
    states: np.ndarray,
    image: np.ndarray,
    grad_image: np.ndarray,
    seen: np.ndarray,
    sums: np.ndarray,
) -> None:
    for thread in prange(len(states)):
        for turn in range(len(order) // len(states) + 1):
            rank = _dealt(turn, np.int64(thread), len(states))
            if rank < len(order) and starts[order[rank]] < starts[order[rank] + 1]:
                tile, state = order[rank], states[thread]
                a, b = starts[tile], starts[tile + 1]
                _backward_tile(
                    records, splats[a:b], tile, state, image, grad_image, seen[a:b], sums[a:b]
                )


@njit(**_OPTIONS)
def _sum_pairs(splats: np.ndarray, seen: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    """In a fixed order, so that gradients do not depend on the number of threads."""
    for pair in range(len(splats)):
        if seen[pair]:
            i = splats[pair]
            for k in range(_GRADIENTS):
                out[i, k] += sums[pair, k]


def _empty(*shape: int) -> np.ndarray:
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()  # aligned to cache lines


def _schedule(bins: Bins) -> tuple[np.ndarray, ...]:
    states = _empty(thread_count(), TILE, _PLANES, _STRIDE)
    return bins.tile_starts, bins.pair_splats, bins.tile_order, states


def blend_forward(bins: Bins, ellipses: Tensor, channels: Tensor) -> tuple[Tensor, Any]:
    schedule = _schedule(bins)
    records = _empty(ellipses.shape[1], _RECORD)
    _pack(ellipses.numpy(), channels.numpy(), bins.boxes, records)
    image = _empty(len(channels) + 1, bins.height, bins.width)
    seen = np.zeros(len(bins.pair_splats), np.bool_)
    _forward(records, *schedule, image, seen)
    return torch.from_numpy(image), (records, seen)


def blend_backward(bins: Bins, saved: Any, image: Tensor, grad_image: Tensor) -> Tensor:
    records, seen = saved
    sums = _empty(len(seen), _GRADIENTS)
    _backward(records, *_schedule(bins), image.numpy(), grad_image.numpy(), seen, sums)
    gradients = np.zeros((len(records), _GRADIENTS), np.float32)
    _sum_pairs(bins.pair_splats, seen, sums, gradients)
    return torch.from_numpy(np.ascontiguousarray(gradients.T))
