"""The pull of the subject's outline on its Gaussians."""

import torch
from torch import Tensor

from geodgs.train.losses.term import Step

_OUTLINE_GAUSSIANS = 768  # sampled at each step
_OUTLINE_SLACK = 0.09  # of the subject's radius: gaps this small come from the sampling itself
_SOLID_LOGIT = -1.5


def subject_outline(step: Step) -> Tensor | None:
    sample, count = step.sample, step.subject_count
    if not (step.phase.is_growing and step.field and count) or sample.subject_rays is None:
        return None
    position = step.deformed.position[:, :count]
    opacity_logit = step.opacity_logit[:, :count]
    pose, inside = sample.view.world_to_camera, sample.subject_rays
    return outline_error(position, opacity_logit, pose, inside, step.dither)


def outline_error(
    position: Tensor, opacity_logit: Tensor, pose: Tensor, inside: Tensor, dither: Tensor | float
) -> Tensor:
    """The two-way distance between the Gaussians and (n, 2) slopes `inside` the subject.

    Pixels only pull on the splats that touch them, so a fast limb that is out of place would fade
    away. This pulls from any distance. If the slopes are all alike, the error is zero.
    """
    stride = max((count := position.shape[1]) // _OUTLINE_GAUSSIANS, 1)
    starts = torch.arange(0, count - stride + 1, stride, device=position.device)
    chosen = (starts + dither * (stride - 0.5)).long()
    local = torch.addmm(pose[:, 3:], pose[:, :3], position.index_select(1, chosen))
    slopes = (local[:2] / local[2:].clamp_min(0.2)).T
    with torch.no_grad():
        scores = torch.addmm(inside.square().sum(1), slopes, inside.T, alpha=-2)
        nearest_inside = scores.min(1).indices
        scores += (slopes.square().sum(1) + (opacity_logit[0, chosen] < _SOLID_LOGIT))[:, None]
        nearest_gaussian = scores.min(0).indices
        slack = _OUTLINE_SLACK * inside.var(0).sum().sqrt()
    gaps = slopes - inside[nearest_inside], slopes.index_select(0, nearest_gaussian) - inside
    first, second = ((gap.norm(dim=1) - slack).clamp_min(0).mean() for gap in gaps)
    return (first + second) * slack.sign()
