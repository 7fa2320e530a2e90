"""Alpha blending and its gradients. Threads take tiles; a splat visits only its own pixels.

A splat's alpha is opacity * 2^-(u² + v²), with u = p dy + q dx and v = r dx. A tile is 8 by 8
blocks, and a block's 4 by 4 pixels are one vector. The blocks that a splat meets are a set of bits.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import njit, prange
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from geodgs.kernels import ALPHA_MAX, ALPHA_MIN, CHANNELS, TRANSMITTANCE_MIN
from geodgs.kernels.cpu import simd
from geodgs.kernels.cpu.binning import TILE, Bins
from geodgs.kernels.cpu.simd import LANES
from geodgs.kernels.cpu.threads import next_turn, thread_count

# A tile's state is (_BLOCKS, _PLANES, LANES), column by column. Beyond the image, transmittance is
# zero. Planes: transmittance, four channels, and (backward) what later splats add to the loss.
_SIDE = 4
_ACROSS = TILE // _SIDE
_BLOCKS, _PLANES = _ACROSS**2, CHANNELS + 2
_BEHIND = (CHANNELS + 1) * LANES
_CENTRES = np.float32(  # x and y of each block's pixels, from the tile's corner
    np.indices((TILE, TILE))[::-1].reshape(2, *[_ACROSS, _SIDE] * 2).transpose(3, 1, 0, 2, 4) + 0.5
).ravel()

# A splat's record fills one cache line: x, y, p, q, r, log2 opacity, and four channels.
_RECORD = 16
_GRADIENTS = 6 + CHANNELS
_LOG2_ALPHA_MIN = np.float32(math.log2(ALPHA_MIN))
_ZERO = np.float32(0)
_SPLATS_PER_CHECK = 64  # how often a tile looks which blocks have become opaque

_OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy", "fastmath": {"contract", "nsz"}}
_helper = njit(forceinline=True, _nrt=False, **_OPTIONS)
_tile_kernel = njit(_nrt=False, **_OPTIONS)


@_helper
def _ellipse(records: np.ndarray, i: int, left: int, top: int) -> Any:
    """As vectors, with the centre measured from the tile's corner."""
    x, y = records[i, 0] - np.float32(left), records[i, 1] - np.float32(top)
    p, q, r, peak = records[i, 2], records[i, 3], records[i, 4], records[i, 5]
    zero = simd.broadcast(0)
    return zero + x, zero + y, zero + p, zero + q, zero + r, zero + peak


@_helper
def _blocks_met(ellipse: Any) -> int:
    """Where alpha can exceed ALPHA_MIN. Each lane works out one column of blocks."""
    x, y, p, q, r, peak = ellipse
    dx_left = _SIDE * simd.lane_numbers() + 0.5 - x
    dx_right = dx_left + (_SIDE - 1)
    v = r * simd.maximum(simd.maximum(0, dx_left), 0 - dx_right)
    room = peak - _LOG2_ALPHA_MIN - v * v
    reach, step = simd.sqrt(simd.maximum(0, room)), 1 / p
    first = y + 0.5 - step * (reach + simd.maximum(q * dx_left, q * dx_right))
    last = y + 0.5 + step * (reach - simd.minimum(q * dx_left, q * dx_right))
    first = simd.minimum(_ACROSS, simd.maximum(0, first * (1 / _SIDE)))
    last = simd.minimum(_ACROSS, simd.if_less(0, room, (last + (_SIDE - 1)) * (1 / _SIDE)))
    return simd.bit_runs(first, simd.maximum(first, last))


@_helper
def _alpha(ellipse: Any, block: int, transmittance: Any) -> tuple[Any, Any, Any, Any]:
    """And dx, dy and u."""
    x, y, p, q, r, peak = ellipse
    dx = simd.load(_CENTRES, 2 * block * LANES) - x
    dy = simd.load(_CENTRES, (2 * block + 1) * LANES) - y
    u, v = p * dy + q * dx, r * dx
    exponent = peak - v * v - u * u
    alpha = simd.if_less(_LOG2_ALPHA_MIN, exponent, simd.minimum(simd.exp2(exponent), ALPHA_MAX))
    return simd.if_less(TRANSMITTANCE_MIN, transmittance, alpha), dx, dy, u


@_helper
def _open_blocks(state: np.ndarray) -> int:
    blocks = 0
    for block in range(_BLOCKS):
        transmittance = simd.load(state, block * _PLANES * LANES)
        blocks |= int(simd.any_less(TRANSMITTANCE_MIN, transmittance)) << block
    return blocks


@_helper
def _move(state: np.ndarray, plane: int, image: np.ndarray, left: int, top: int, out: bool) -> None:
    """Copies one plane of a tile into its state, or `out` of it."""
    width = min(TILE, image.shape[1] - left)
    for y in range(min(TILE, len(image) - top)):
        row, lane = image[top + y, left:], y % _SIDE * _SIDE
        for column in range(_ACROSS):
            own, pixels = state[column * _ACROSS + y // _SIDE, plane, lane:], row[column * _SIDE :]
            # The same loop twice, since only a constant length makes it one instruction.
            count = width - column * _SIDE
            if count >= _SIDE:
                _copy(pixels if out else own, own if out else pixels, _SIDE)
            else:
                _copy(pixels if out else own, own if out else pixels, count)


@_helper
def _copy(target: np.ndarray, source: np.ndarray, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@_helper
def _open_tile(state: np.ndarray, tile: int, width: int, height: int) -> tuple[int, int]:
    """Clears the state, and returns the tile's left and top."""
    columns = (width + TILE - 1) // TILE
    left, top = tile % columns * TILE, tile // columns * TILE
    for block in range(_BLOCKS):
        x, y = simd.load(_CENTRES, 2 * block * LANES), simd.load(_CENTRES, (2 * block + 1) * LANES)
        inside = simd.if_less(x, width - left, simd.if_less(y, height - top, 1))
        simd.store(state, block * _PLANES * LANES, inside)
        for plane in range(1, _PLANES):
            simd.store(state, (block * _PLANES + plane) * LANES, simd.broadcast(0))
    return left, top


@_tile_kernel
def _forward_tile(
    records: np.ndarray,
    splats: np.ndarray,
    tile: int,
    state: np.ndarray,
    image: np.ndarray,
    met: np.ndarray,
) -> None:
    left, top = _open_tile(state, tile, image.shape[2], image.shape[1])
    # A loop of its own, which has no branch to mispredict.
    for pair in range(len(splats)):
        simd.prefetch(records, splats[min(pair + 8, len(splats) - 1)] * _RECORD)
        met[pair] = _blocks_met(_ellipse(records, splats[pair], left, top))
    open_blocks = 0
    for pair in range(len(splats)):
        if pair % _SPLATS_PER_CHECK == 0:
            open_blocks = _open_blocks(state)
        met[pair] = blocks = met[pair] & open_blocks
        i = splats[pair]
        ellipse = _ellipse(records, i, left, top)
        c0, c1, c2, c3 = records[i, 6], records[i, 7], records[i, 8], records[i, 9]
        while blocks:
            block, blocks = trailing_zeros(blocks), blocks & (blocks - 1)
            at = block * _PLANES * LANES
            transmittance = simd.load(state, at)
            weight = transmittance * _alpha(ellipse, block, transmittance)[0]
            simd.store(state, at, transmittance - weight)
            for plane, value in (1, c0), (2, c1), (3, c2), (4, c3):
                offset = at + plane * LANES
                simd.store(state, offset, simd.load(state, offset) + weight * value)
    for at in range(0, _BLOCKS * _PLANES * LANES, _PLANES * LANES):
        simd.store(state, at, 1 - simd.load(state, at))
    for plane in range(len(image)):
        _move(state, (plane + 1) % len(image), image[plane], left, top, True)


@_tile_kernel
def _backward_tile(
    records: np.ndarray,
    splats: np.ndarray,
    tile: int,
    state: np.ndarray,
    behind_image: np.ndarray,
    grad_image: np.ndarray,
    met: np.ndarray,
    sums: np.ndarray,
) -> None:
    left, top = _open_tile(state, tile, grad_image.shape[2], grad_image.shape[1])
    for channel in range(len(grad_image) - 1):
        _move(state, 1 + channel, grad_image[channel], left, top, False)
    _move(state, CHANNELS + 1, behind_image, left, top, False)
    zero = simd.broadcast(0)
    for pair in range(len(splats)):
        simd.prefetch(records, splats[min(pair + 4, len(splats) - 1)] * _RECORD)
        i, blocks = splats[pair], met[pair]
        if not blocks:
            continue
        ellipse = _ellipse(records, i, left, top)
        c0, c1, c2, c3 = records[i, 6], records[i, 7], records[i, 8], records[i, 9]
        d0 = d1 = d2 = d3 = zero
        s_all = s_u = s_u_dy = s_u_dx = s_dx = s_dx_dx = zero  # s: the gradient of log alpha
        while blocks:
            block, blocks = trailing_zeros(blocks), blocks & (blocks - 1)
            at = block * _PLANES * LANES
            transmittance = simd.load(state, at)
            alpha, dx, dy, u = _alpha(ellipse, block, transmittance)
            weight = transmittance * alpha
            g0, g1 = simd.load(state, at + LANES), simd.load(state, at + 2 * LANES)
            g2, g3 = simd.load(state, at + 3 * LANES), simd.load(state, at + 4 * LANES)
            d0, d1, d2, d3 = d0 + weight * g0, d1 + weight * g1, d2 + weight * g2, d3 + weight * g3
            own = weight * (g0 * c0 + g1 * c1 + g2 * c2 + g3 * c3)
            behind = simd.load(state, at + _BEHIND) - own
            simd.store(state, at, transmittance - weight)
            simd.store(state, at + _BEHIND, behind)
            s = simd.if_less(alpha, ALPHA_MAX, own - behind * (alpha / (1 - alpha)))
            s_all, s_u, s_dx = s_all + s, s_u + s * u, s_dx + s * dx
            s_u_dy, s_u_dx = s_u_dy + s * u * dy, s_u_dx + s * u * dx
            s_dx_dx += s * dx * dx
        terms = s_dx, s_u, s_u_dy, s_u_dx, s_dx_dx, s_all, d0, d1, d2, d3
        simd.store(sums, pair * LANES, simd.totals(terms))


@njit(parallel=True, **_OPTIONS)
def _pack(ellipses: np.ndarray, channels: np.ndarray, out: np.ndarray) -> None:
    for i in prange(len(out)):
        for k in range(6):
            out[i, k] = ellipses[k, i]
        for k in range(CHANNELS):
            out[i, 6 + k] = channels[k, i] if k < len(channels) else _ZERO


@_tile_kernel
def _forward_tiles(
    records: np.ndarray, tiles: Any, state: np.ndarray, image: np.ndarray, met: np.ndarray
) -> None:
    starts, splats, order, turns = tiles
    while True:
        rank = next_turn(turns)
        if rank >= len(order):
            return
        a, b = starts[order[rank]], starts[order[rank] + 1]
        _forward_tile(records, splats[a:b], order[rank], state, image, met[a:b])


@_tile_kernel
def _backward_tiles(records: np.ndarray, tiles: Any, state: np.ndarray, given: Any) -> None:
    (starts, splats, order, turns), (behind, grad_image, met, sums) = tiles, given
    while True:
        rank = next_turn(turns)
        if rank >= len(order):
            return
        tile = order[rank]
        a, b = starts[tile], starts[tile + 1]
        if a < b:
            _backward_tile(
                records, splats[a:b], tile, state, behind, grad_image, met[a:b], sums[a:b]
            )


@njit(parallel=True, **_OPTIONS)
def _forward(
    records: np.ndarray, tiles: Any, states: np.ndarray, image: np.ndarray, met: np.ndarray
) -> None:
    for thread in prange(len(states)):
        _forward_tiles(records, tiles, states[thread], image, met)


@njit(parallel=True, **_OPTIONS)
def _backward(records: np.ndarray, tiles: Any, states: np.ndarray, given: Any) -> None:
    for thread in prange(len(states)):
        _backward_tiles(records, tiles, states[thread], given)


@njit(parallel=True, **_OPTIONS)
def _behind(image: np.ndarray, grad_image: np.ndarray, out: np.ndarray) -> None:
    """What all splats add to the loss. Alpha is one minus the transmittance, which they scale."""
    for y in prange(len(out)):
        for x in range(out.shape[1]):
            out[y, x] = grad_image[-1, y, x] * (image[-1, y, x] - np.float32(1))
        for channel in range(len(image) - 1):
            for x in range(out.shape[1]):
                out[y, x] += grad_image[channel, y, x] * image[channel, y, x]


@njit(**_OPTIONS)
def _sum_pairs(splats: np.ndarray, met: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    """In a fixed order, so that gradients do not depend on the number of threads."""
    for pair in range(len(splats)):
        simd.prefetch(out, splats[min(pair + 16, len(splats) - 1)] * LANES)
        if met[pair]:
            at = splats[pair] * LANES
            simd.store(out, at, simd.load(out, at) + simd.load(sums, pair * LANES))


@njit(parallel=True, **_OPTIONS)
def _gradients(records: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    k = np.float32(2 * math.log(2))
    for i in prange(len(records)):
        p, q, r = records[i, 2], records[i, 3], records[i, 4]
        s_dx, s_u = sums[i, 0], sums[i, 1]
        # A splat that was not drawn may have no finite ellipse.
        is_drawn = s_dx != 0 or s_u != 0 or sums[i, 4] != 0
        out[0, i] = k * (s_u * q + s_dx * r * r) if is_drawn else _ZERO
        out[1, i] = k * p * s_u if is_drawn else _ZERO
        out[2, i], out[3, i] = -k * sums[i, 2], -k * sums[i, 3]
        out[4, i] = -k * r * sums[i, 4] if is_drawn else _ZERO
        out[5, i] = k / np.float32(2) * sums[i, 5]
        for row in range(6, _GRADIENTS):
            out[row, i] = sums[i, row]


def _empty(*shape: int) -> np.ndarray:
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()  # aligned to cache lines


def _schedule(bins: Bins) -> tuple[Any, np.ndarray]:
    states = _empty(thread_count(), _BLOCKS, _PLANES, LANES)
    return (bins.tile_starts, bins.pair_splats, bins.tile_order, np.zeros(1, np.int64)), states


def blend_forward(bins: Bins, ellipses: Tensor, channels: Tensor) -> tuple[Tensor, Any]:
    schedule = _schedule(bins)
    records = _empty(ellipses.shape[1], _RECORD)
    _pack(ellipses.numpy(), channels.numpy(), records)
    image = _empty(len(channels) + 1, bins.height, bins.width)
    met = np.empty(len(bins.pair_splats), np.int64)
    _forward(records, *schedule, image, met)
    return torch.from_numpy(image), (records, met)


def blend_backward(bins: Bins, saved: Any, image: Tensor, grad_image: Tensor) -> Tensor:
    records, met = saved
    schedule, behind = _schedule(bins), _empty(bins.height, bins.width)
    _behind(image.numpy(), grad_image.numpy(), behind)
    by_pair, by_splat = _empty(len(met), LANES), _empty(len(records), LANES)
    _backward(records, *schedule, (behind, grad_image.numpy(), met, by_pair))
    by_splat.fill(0)
    _sum_pairs(bins.pair_splats, met, by_pair, by_splat)
    _gradients(records, by_splat, gradients := _empty(_GRADIENTS, len(records)))
    return torch.from_numpy(gradients)
