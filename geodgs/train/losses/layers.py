"""The loss on how much of each pixel the subject covers."""

import torch

from geodgs.kernels import backend_for
from geodgs.train.losses.photometric import ExtraChannel
from geodgs.train.losses.term import Step

_MASK_WEIGHT, _OPACITY_WEIGHT = 0.1, 3.0
_BOX = (0.2,) * 5


def subject_mask(step: Step) -> ExtraChannel | None:
    """The subject's Gaussians should cover its mask, and nothing else."""
    if step.sample.mask is None or not step.subject_count:
        return None
    flags = torch.zeros_like(step.opacity_logit)
    flags[:, : step.subject_count].fill_(1)
    mask = step.sample.mask
    # Not at the rim, or the outline would grow fat.
    is_inner = backend_for(mask.device).blur(mask.contiguous(), _BOX) > 0.99
    return ExtraChannel(flags, _MASK_WEIGHT, torch.cat([mask, _OPACITY_WEIGHT * is_inner]))
