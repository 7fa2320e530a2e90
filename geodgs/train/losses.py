"""L1 and D-SSIM, and the pull of the subject's outline."""

from typing import Literal

import torch
from torch import Tensor

from geodgs.geometry.rotations import dot
from geodgs.kernels.fused import Rows, fused
from geodgs.render import Rendering, ssim
from geodgs.render.shading import straight_srgb

_OUTLINE_GAUSSIANS = 768  # sampled at each step
_OUTLINE_SLACK = 0.09  # of the subject's radius: gaps this small come from the sampling itself
_SOLID_LOGIT = -1.5
_MASK_WEIGHT = 0.1
_MOVER_COST = 0.05

# The kernels blend a fourth channel for nothing, and three uses take turns in it:
# subject: 1 for the subject's Gaussians, which should match the mask, the truth's fifth plane.
# movers: 1 for other moving Gaussians, which pay for each pixel, so that needless ones fade.
# probe: zeros, whose gradient is each Gaussian's share of the error.
Fourth = Literal["subject", "movers", "probe"] | None


@fused
def _compare(
    blended: Rows,
    truth: Rows,
    background: Rows,
    gain: Rows,
    *,
    linear: bool,
    fourth: Fourth,
    grey: bool,
    squared_weight: float,
) -> list[Rows]:
    alpha = blended[-1]
    colour = [c * alpha for c in straight_srgb(blended, linear)] if linear else blended[:3]
    x = [g * c + (1 - alpha) * b for g, c, b in zip(gain, colour, background, strict=True)]
    y = [c + (1 - truth[3]) * b for c, b in zip(truth[:3], background, strict=True)]
    errors = [(a - b).abs() for a, b in zip(x, y, strict=True)]
    if squared_weight:  # only the gradient changes, so that the reported loss stays comparable
        squares = [squared_weight * error * error for error in errors]
        errors = [s + (e - s).detach() for s, e in zip(squares, errors, strict=True)]
    if fourth == "subject":
        errors.append(_MASK_WEIGHT * (blended[3] - truth[4]).abs())
    elif fourth == "movers":
        errors.append(_MOVER_COST * blended[3])
    elif fourth == "probe":
        errors.append(blended[3] * sum(errors[1:], errors[0]).detach())
    if grey:
        x, y = ([(r + g + b) / 3] for r, g, b in (x, y))
    return [ssim.moments(x, y), [sum(errors[1:], errors[0])]]


@fused
def _mix(means: Rows, absolute_error: Rows, *, ssim_weight: float) -> list[Rows]:
    dissimilarity = 1 - dot(*ssim.similarity(means)) / (len(means) // 4)
    return [[(1 - ssim_weight) / 3 * absolute_error[0] + ssim_weight * dissimilarity]]


def photometric_error(
    rendering: Rendering,
    truth: Tensor,
    background: Tensor,
    gain: Tensor,
    ssim_weight: float,
    fourth: Fourth = None,
    grey_ssim: bool = False,
    squared_weight: float = 0,
) -> Tensor:
    """The sum over pixels, against premultiplied RGBA, with both on the same background colour."""
    linear = rendering.look.blending == "linear"
    planes = rendering.blended.flatten(1), truth.flatten(1)
    moments, error = _compare(
        *planes,
        background,
        gain,
        linear=linear,
        fourth=fourth,
        grey=grey_ssim,
        squared_weight=squared_weight,
    )
    means = ssim.local_means(moments.view(-1, *truth.shape[1:]))
    return _mix(means.flatten(1), error, ssim_weight=ssim_weight)[0].sum()


def outline_error(
    position: Tensor, opacity_logit: Tensor, world_to_camera: Tensor, inside: Tensor, step: int
) -> Tensor:
    """The two-way distance between the Gaussians and (n, 2) slopes `inside` the subject.

    Pixels only pull on the splats that touch them, so a fast limb that is out of place would fade
    away. This pulls from any distance.
    """
    stride = max(position.shape[1] // _OUTLINE_GAUSSIANS, 1)
    chosen, inside = slice(step % stride, None, stride), inside[step % 4 :: 4]
    local = torch.addmm(world_to_camera[:, 3:], world_to_camera[:, :3], position[:, chosen])
    slopes = (local[:2] / local[2:].clamp_min(0.2)).T
    with torch.no_grad():
        scores = torch.addmm(inside.square().sum(1), slopes, inside.T, alpha=-2)
        nearest_inside = scores.min(1).indices
        scores += (slopes.square().sum(1) + (opacity_logit[0, chosen] < _SOLID_LOGIT))[:, None]
        nearest_gaussian = scores.min(0).indices
        slack = _OUTLINE_SLACK * inside.var(0).sum().sqrt()
    gaps = slopes - inside[nearest_inside], slopes.index_select(0, nearest_gaussian) - inside
    first, second = ((gap.norm(dim=1) - slack).clamp_min(0).mean() for gap in gaps)
    return first + second
