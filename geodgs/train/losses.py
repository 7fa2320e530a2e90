"""L1 and D-SSIM."""

from torch import Tensor

from geodgs import ssim
from geodgs.kernels.fused import Rows, fused
from geodgs.model.rotations import dot
from geodgs.render import Rendering
from geodgs.render.shading import straight_srgb


@fused
def _compare(blended: Rows, truth: Rows, background: Rows, *, linear: bool) -> list[Rows]:
    alpha = blended[-1]
    colour = [c * alpha for c in straight_srgb(blended, linear)] if linear else blended[:3]
    x = [c + (1 - alpha) * b for c, b in zip(colour, background, strict=True)]
    y = [c + (1 - truth[3]) * b for c, b in zip(truth[:3], background, strict=True)]
    errors = [(a - b).abs() for a, b in zip(x, y, strict=True)]
    return [ssim.moments(x, y), [sum(errors[1:], errors[0])]]


@fused
def _mix(means: Rows, absolute_error: Rows, *, ssim_weight: float) -> list[Rows]:
    dissimilarity = 3 - dot(*ssim.similarity(means))
    return [[((1 - ssim_weight) * absolute_error[0] + ssim_weight * dissimilarity) / 3]]


def photometric_error(
    rendering: Rendering, truth: Tensor, background: Tensor, ssim_weight: float
) -> Tensor:
    """The sum over pixels, against premultiplied RGBA, with both on the same background colour."""
    linear = rendering.look.blending == "linear"
    moments, error = _compare(
        rendering.blended.flatten(1), truth.flatten(1), background, linear=linear
    )
    means = ssim.local_means(moments.view(-1, *truth.shape[1:]))
    return _mix(means.flatten(1), error, ssim_weight=ssim_weight)[0].sum()
