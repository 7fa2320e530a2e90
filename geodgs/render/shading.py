"""Spherical harmonics and sRGB, by the conventions of 3DGS files."""

import math

from torch import Tensor

from geodgs.geometry.rotations import dot, normalised, plus
from geodgs.kernels.fused import Rows, fused

SH_DC = 0.5 / math.sqrt(math.pi)


def sh_basis(direction: Rows, count: int) -> Rows:
    """The first `count` real harmonics after the constant one, for a unit direction."""
    x, y, z = direction
    xx, yy, zz = x * x, y * y, z * z
    terms = [  # each with pi times the square of its normalising factor
        (3 / 4, -y),
        (3 / 4, z),
        (3 / 4, -x),
        (15 / 4, x * y),
        (15 / 4, -y * z),
        (5 / 16, 3 * zz - 1),
        (15 / 4, -x * z),
        (15 / 16, xx - yy),
        (35 / 32, y * (yy - 3 * xx)),
        (105 / 4, x * y * z),
        (21 / 32, y * (1 - 5 * zz)),
        (7 / 16, z * (5 * zz - 3)),
        (21 / 32, x * (1 - 5 * zz)),
        (105 / 16, z * (xx - yy)),
        (35 / 32, x * (3 * yy - xx)),
    ]
    return [math.sqrt(factor / math.pi) * term for factor, term in terms[:count]]


def srgb_to_linear(value: Tensor) -> Tensor:
    curve = ((value.clamp_min(0.04045) + 0.055) / 1.055) ** 2.4
    return curve.where(value > 0.04045, value / 12.92)


def linear_to_srgb(value: Tensor) -> Tensor:
    curve = 1.055 * value.clamp_min(0.0031308) ** (1 / 2.4) - 0.055
    return curve.where(value > 0.0031308, value * 12.92)


def straight_srgb(blended: Rows, linear: bool) -> Rows:
    """The colour of an RGBA file, from blended planes: colour first, alpha last."""
    alpha = blended[-1].clamp_min(1e-4)
    return [linear_to_srgb(c / alpha) if linear else c / alpha for c in blended[:3]]


@fused
def shade(
    position: Rows, sh_dc: Rows, sh_rest: Rows, world_to_camera: Rows, *, linear: bool
) -> list[Rows]:
    """Each splat's colour as the camera sees it, in the space where it is blended."""
    colour = [SH_DC * c + 0.5 for c in sh_dc]
    if count := len(sh_rest) // 3:
        from_eye = [dot(world_to_camera[i::4], world_to_camera[3::4]) for i in range(3)]
        basis = sh_basis(normalised(plus(position, from_eye)), count)
        colour = [c + dot(basis, sh_rest[i * count :][:count]) for i, c in enumerate(colour)]
    colour = [c.clamp_min(0) for c in colour]
    return [[srgb_to_linear(c) for c in colour] if linear else colour]
