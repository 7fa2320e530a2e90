"""What the formats with one file for each frame have in common."""

from collections.abc import Sequence
from typing import Protocol

import torch

from geodgs.errors import GeodgsError
from geodgs.geometry.splats import Splats

Chunks = Sequence[bytes | memoryview]  # a file's content


class Encoder(Protocol):
    """Made for one set of splats, whose colours it prepares once, and then given their poses."""

    @property
    def file_size(self) -> int:
        """At most."""

    def encode(self, splats: Splats) -> Chunks:
        """The chunks stay valid through the next call, so they can be written meanwhile."""


def require_finite(**attributes: torch.Tensor) -> None:
    for name, rows in attributes.items():
        if not rows.sum().isfinite():
            raise GeodgsError(f"the splats' {name} is not finite, so the run is damaged")
