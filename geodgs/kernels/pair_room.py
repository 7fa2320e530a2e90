"""How many splat-tile pairs to allocate on a GPU, without waiting for it to count them."""

import logging

import torch
from torch import Tensor

_HEADROOM, _LEAST_HEADROOM, _MOST_HEADROOM = 2, 1.4, 4
_SPARE = 1024
_log = logging.getLogger(__name__)


class PairRoom:
    """A step whose pairs do not fit yields no gradient at all, never a wrong one."""

    def __init__(self) -> None:
        self._capacity = 0
        self._peak: Tensor | None = None

    def capacity_for(self, pairs: Tensor) -> int:
        if self._peak is None:
            self._peak = torch.zeros_like(pairs)
        self._peak.clamp_min_(pairs)  # in place, for a CUDA graph
        if not self._capacity:
            self.settle()
        return self._capacity

    def settle(self) -> bool:
        """Waits for the device. True if the capacity changed, which it seldom does."""
        if self._peak is None or not ((peak := int(self._peak)) or not self._capacity):
            return False
        self._peak.zero_()
        if 0 < self._capacity < peak:
            _log.info("A step had more splats in view than there was room for, and was skipped")
        if _LEAST_HEADROOM * peak < self._capacity <= _MOST_HEADROOM * peak + _SPARE:
            return False
        # Shrinks by little, since the views just seen may have been the emptiest.
        self._capacity = max(_HEADROOM * peak + _SPARE, int(0.8 * self._capacity))
        return True
