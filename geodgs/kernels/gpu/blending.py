# mypy: allow-untyped-defs
"""Alpha blending and its gradients: a warp for each tile, several pixels for each lane.

Each splat costs one reduction and one atomic instruction a tile. The next splat's record is
fetched while the present one is blended. `project` defines the ellipse (x, y, p, q, r, opacity).
"""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from geodgs import kernels
from geodgs.kernels.gpu import runtime
from geodgs.kernels.gpu.binning import Bins

_RECORD = tl.constexpr(16)  # floats: the ellipse, the channels, and padding to one cache line
_ALPHA_MAX = tl.constexpr(kernels.ALPHA_MAX)
_LOG2_ALPHA_MIN = tl.constexpr(math.log2(kernels.ALPHA_MIN))
_TRANSMITTANCE_MIN = tl.constexpr(kernels.TRANSMITTANCE_MIN)
_LN2 = tl.constexpr(math.log(2))
_SPLATS_PER_CHECK = tl.constexpr(16)  # how often a tile looks whether it has become opaque
_SIZES = ["width", "height"]


@triton.jit
def _tile_pixels(width, height, TILE: tl.constexpr):
    """Each pixel's centre, its offset in a plane, and whether it is in the image."""
    columns = (width + TILE - 1) // TILE
    lane = tl.arange(0, TILE * TILE)
    x = tl.program_id(0) % columns * TILE + lane % TILE
    y = tl.program_id(0) // columns * TILE + lane // TILE
    inside = (x < width) & (y < height)
    return x.to(tl.float32) + 0.5, y.to(tl.float32) + 0.5, y * width + x, inside


@triton.jit
def _fetch(records, pair_splats, pair, end):
    splat = tl.load(pair_splats + pair, mask=pair < end, other=0)
    at = records + splat * _RECORD
    ellipse = tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3), tl.load(at + 4)
    colour = tl.load(at + 6), tl.load(at + 7), tl.load(at + 8), tl.load(at + 9)
    return splat, ellipse, tl.load(at + 5), colour


@triton.jit
def _alpha(x, y, ellipse, log2_opacity, transmittance):
    dx, dy = x - ellipse[0], y - ellipse[1]
    u, v = ellipse[2] * dy + ellipse[3] * dx, ellipse[4] * dx
    exponent = log2_opacity - v * v - u * u
    counts = (exponent > _LOG2_ALPHA_MIN) & (transmittance > _TRANSMITTANCE_MIN)
    return tl.where(counts, tl.minimum(tl.exp2(exponent), _ALPHA_MAX), 0.0), dx, dy, u, v


@triton.jit(do_not_specialize=_SIZES)
def _forward(
    records,
    tile_starts,
    pair_splats,
    image,
    width,
    height,
    PLANES: tl.constexpr,
    TILE: tl.constexpr,
):
    x, y, pixel, inside = _tile_pixels(width, height, TILE)
    pair, end = tl.load(tile_starts + tl.program_id(0)), tl.load(tile_starts + tl.program_id(0) + 1)
    transmittance = inside.to(tl.float32)
    sum0 = tl.zeros((TILE * TILE,), tl.float32)
    sum1, sum2, sum3 = sum0, sum0, sum0
    coming = _fetch(records, pair_splats, pair, end)
    while pair < end:
        _splat, ellipse, log2_opacity, colour = coming
        pair += 1
        coming = _fetch(records, pair_splats, pair, end)
        alpha, _dx, _dy, _u, _v = _alpha(x, y, ellipse, log2_opacity, transmittance)
        weight = transmittance * alpha
        transmittance -= weight
        sum0, sum1 = sum0 + weight * colour[0], sum1 + weight * colour[1]
        sum2, sum3 = sum2 + weight * colour[2], sum3 + weight * colour[3]
        if pair % _SPLATS_PER_CHECK == 0:
            end = tl.where(tl.max(transmittance) > _TRANSMITTANCE_MIN, end, pair)
    sums = sum0, sum1, sum2, sum3
    for plane in tl.static_range(PLANES):
        tl.store(image + plane * width * height + pixel, sums[plane], mask=inside)
    tl.store(image + PLANES * width * height + pixel, 1 - transmittance, mask=inside)


@triton.jit
def _plane(image, plane: tl.constexpr, size, pixel, inside, PLANES: tl.constexpr):
    if plane < PLANES:
        values = tl.load(image + plane * size + pixel, mask=inside, other=0.0)
    else:
        values = tl.zeros(pixel.shape, tl.float32)
    return values


@triton.jit(do_not_specialize=_SIZES)
def _backward(
    records,
    tile_starts,
    pair_splats,
    image,
    grad_image,
    gradients,
    width,
    height,
    PLANES: tl.constexpr,
    TILE: tl.constexpr,
):
    x, y, pixel, inside = _tile_pixels(width, height, TILE)
    pair, end = tl.load(tile_starts + tl.program_id(0)), tl.load(tile_starts + tl.program_id(0) + 1)
    size = width * height
    g0 = _plane(grad_image, 0, size, pixel, inside, PLANES)
    g1 = _plane(grad_image, 1, size, pixel, inside, PLANES)
    g2 = _plane(grad_image, 2, size, pixel, inside, PLANES)
    g3 = _plane(grad_image, 3, size, pixel, inside, PLANES)
    # What the splats still to come add to the loss. Alpha is one minus the last transmittance.
    behind = _plane(image, PLANES, size, pixel, inside, PLANES + 1) - 1
    behind *= _plane(grad_image, PLANES, size, pixel, inside, PLANES + 1)
    grads = g0, g1, g2, g3
    for plane in tl.static_range(PLANES):
        behind += grads[plane] * _plane(image, plane, size, pixel, inside, PLANES)
    transmittance = inside.to(tl.float32)
    field = tl.arange(0, _RECORD)
    coming = _fetch(records, pair_splats, pair, end)
    while pair < end:
        splat, ellipse, log2_opacity, colour = coming
        pair += 1
        coming = _fetch(records, pair_splats, pair, end)
        alpha, dx, dy, u, v = _alpha(x, y, ellipse, log2_opacity, transmittance)
        weight = transmittance * alpha
        if tl.max(weight) > 0:
            transmittance -= weight
            own = weight * (g0 * colour[0] + g1 * colour[1] + g2 * colour[2] + g3 * colour[3])
            behind -= own
            # The gradient of the exponent, and through it those of u and v.
            s = tl.where(alpha < _ALPHA_MAX, _LN2 * (own - behind * alpha / (1 - alpha)), 0.0)
            du, dv = -2 * s * u, -2 * s * v
            terms = (
                -du * ellipse[3] - dv * ellipse[4],
                -du * ellipse[2],
                du * dy,
                du * dx,
                dv * dx,
                s,
                weight * g0,
                weight * g1,
                weight * g2,
                weight * g3,
            )
            totals = tl.zeros((_RECORD,), tl.float32)
            for k in tl.static_range(6 + PLANES):
                totals = tl.where(field == k, tl.sum(terms[k]), totals)
            at = gradients + splat * _RECORD + field
            tl.atomic_add(at, totals, mask=field < 6 + PLANES, sem="relaxed")
        if pair % _SPLATS_PER_CHECK == 0:
            end = tl.where(tl.max(transmittance) > _TRANSMITTANCE_MIN, end, pair)


def _launch(kernel: Any, bins: Bins, records: Tensor, image: Tensor, *more: Tensor) -> None:
    # An empty tensor has no address to pass, and without pairs no tile reads the list.
    pair_splats = bins.pair_splats if len(bins.pair_splats) else bins.tile_starts
    arguments = records, bins.tile_starts, pair_splats, image, *more, bins.width, bins.height
    tiles = len(bins.tile_starts) - 1
    runtime.launch(kernel, tiles, *arguments, warps=1, PLANES=len(image) - 1, TILE=bins.tile)


def blend_forward(bins: Bins, ellipses: Tensor, channels: Tensor) -> tuple[Tensor, Any]:
    count = ellipses.shape[1]
    records = ellipses.new_zeros((count + 1, _RECORD.value))  # never empty: tiles fetch ahead
    records[:count, :6] = ellipses.T
    records[:count, 6 : 6 + len(channels)] = channels.T
    image = ellipses.new_empty((len(channels) + 1, bins.height, bins.width))
    _launch(_forward, bins, records, image)
    return image, records


def blend_backward(bins: Bins, records: Tensor, image: Tensor, grad_image: Tensor) -> Tensor:
    gradients = records.new_zeros(records.shape)
    _launch(_backward, bins, records, image, grad_image, gradients)
    return gradients[:-1, : 6 + kernels.CHANNELS].T.contiguous().mul_(bins.is_whole)
