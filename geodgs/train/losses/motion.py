"""Penalties on the deformation, which one view a moment leaves open."""

from torch import Tensor

from geodgs.train.losses.term import Step


def displacement(step: Step) -> Tensor | None:
    shifts = step.deformed.shifts
    return None if shifts is None else shifts.abs().mean()


def stretch(step: Step) -> Tensor | None:
    stretches = step.deformed.stretches
    return None if stretches is None else stretches.square().mean()


def strain(step: Step) -> Tensor | None:
    field, nodes = step.field, step.deformed.nodes
    return None if field is None or nodes is None else field.strain(nodes)
