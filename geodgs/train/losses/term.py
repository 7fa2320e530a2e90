"""What a loss term is given, and what it returns: None where it has nothing to say."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from geodgs.model.deformation import Deformed
from geodgs.model.scene import SceneModel
from geodgs.priors import Priors
from geodgs.train.losses.photometric import ExtraChannel
from geodgs.train.samples import Sample


@dataclass(frozen=True)
class Step:
    number: int
    is_growing: bool  # density control may still add Gaussians
    sample: Sample
    priors: Priors
    model: SceneModel
    deformed: Deformed  # at the sample's time


type Term = Callable[[Step], Tensor | None]
type ChannelTerm = Callable[[Step], ExtraChannel | None]
