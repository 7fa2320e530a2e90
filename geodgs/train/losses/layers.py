"""Losses on how much of each pixel a layer of Gaussians covers."""

from geodgs.train.losses.photometric import ExtraChannel
from geodgs.train.losses.term import Step

_MASK_WEIGHT = 0.1
_MOVING_COST = 0.05


def _masked_count(step: Step) -> int:
    return 0 if step.sample.mask is None else step.model.subject_count


def subject_mask(step: Step) -> ExtraChannel | None:
    """The subject's Gaussians should cover its mask, and nothing else."""
    if not (count := _masked_count(step)):
        return None
    return ExtraChannel(step.model.indicator(0, count), _MASK_WEIGHT, step.sample.mask)


def moving_cost(step: Step) -> ExtraChannel | None:
    """Other moving Gaussians pay for each pixel, so that needless ones fade."""
    model, first = step.model, _masked_count(step)
    if not (step.is_growing and first < model.moving_count < len(model)):
        return None
    return ExtraChannel(model.indicator(first, model.moving_count), _MOVING_COST)
