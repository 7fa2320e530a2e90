"""What a loss term is given, and what it returns: None where it has nothing to say."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from geodgs.model.deformation import Deformation, Deformed
from geodgs.priors import Priors
from geodgs.train.losses.photometric import ExtraChannel
from geodgs.train.samples import Sample
from geodgs.train.schedule import Phase


@dataclass(frozen=True)
class Step:
    phase: Phase
    dither: Tensor | float  # from 0 to 1, and new at each step
    sample: Sample
    priors: Priors
    deformed: Deformed  # the Gaussians that the step draws, at the sample's time
    opacity_logit: Tensor
    subject_count: int  # of them, which come first
    field: Deformation | None = None  # of a model whose Gaussians last for the whole clip


type Term = Callable[[Step], Tensor | None]
type ChannelTerm = Callable[[Step], ExtraChannel | None]
