"""The loss on how much of each pixel the subject covers."""

import torch

from geodgs.train.losses.photometric import ExtraChannel
from geodgs.train.losses.term import Step

_MASK_WEIGHT = 0.1


def subject_mask(step: Step) -> ExtraChannel | None:
    """The subject's Gaussians should cover its mask, and nothing else."""
    if step.sample.mask is None or not step.subject_count:
        return None
    flags = torch.zeros_like(step.opacity_logit)
    flags[:, : step.subject_count].fill_(1)
    return ExtraChannel(flags, _MASK_WEIGHT, step.sample.mask)
