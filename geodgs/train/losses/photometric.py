"""L1 and D-SSIM, with the loss on one extra channel in the same pass over the pixels."""

from typing import NamedTuple

from torch import Tensor

from geodgs.geometry.rotations import dot
from geodgs.kernels.fused import Rows, fused
from geodgs.render import Rendering, ssim
from geodgs.render.shading import straight_srgb


class ExtraChannel(NamedTuple):
    """A value for each Gaussian, which is blended like a colour and then pays at each pixel."""

    values: Tensor  # (1, N)
    weight: float | None  # None: the pixel's own photometric error, as a constant
    # (2, height, width): what it should be, and how much more it matters that it reaches 1
    target: Tensor | None = None


@fused
def _compare(
    blended: Rows,
    truth: Rows,
    target: Rows,
    background: Rows,
    gain: Rows,
    *,
    linear: bool,
    extra_weight: float | None,
    grey: bool,
    with_ssim: bool,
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
    if extra_weight is None:
        errors.append(blended[3] * sum(errors[1:], errors[0]).detach())
    elif extra_weight and target:
        # The root keeps pulling as the gap closes: the last few percent show a far background.
        leak = target[1] * ((1 - blended[3]).clamp_min(0) + 1e-3).sqrt()
        errors.append(extra_weight * ((blended[3] - target[0]).abs() + leak))
    elif extra_weight:
        errors.append(extra_weight * blended[3])
    total = sum(errors[1:], errors[0])
    if not with_ssim:
        return [[total]]
    if grey:
        x, y = ([(r + g + b) / 3] for r, g, b in (x, y))
    return [[total], ssim.moments(x, y)]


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
    extra: ExtraChannel | None = None,
    grey_ssim: bool = False,
    squared_weight: float = 0,
) -> Tensor:
    """The sum over pixels, against premultiplied RGBA, with both on the same background colour."""
    linear = rendering.look.blending == "linear"
    target = truth[:0] if extra is None or extra.target is None else extra.target
    planes = rendering.blended.flatten(1), truth.flatten(1), target.flatten(1)
    error, *moments = _compare(
        *planes,
        background,
        gain,
        linear=linear,
        extra_weight=0 if extra is None else extra.weight,
        grey=grey_ssim,
        with_ssim=ssim_weight > 0,
        squared_weight=squared_weight,
    )
    if not moments:
        return error.sum() / 3
    means = ssim.local_means(moments[0].view(-1, *truth.shape[1:]))
    return _mix(means.flatten(1), error, ssim_weight=ssim_weight)[0].sum()
