"""How many splat-tile pairs to allocate on a GPU, without waiting for it to count them."""

import torch
from torch import Tensor

_HEADROOM = 2


class PairRoom:
    """A step whose pairs do not fit yields no gradient at all, never a wrong one."""

    def __init__(self) -> None:
        self._capacity = 0
        self._peak: Tensor | None = None

    def capacity_for(self, pairs: Tensor) -> int:
        self._peak = pairs if self._peak is None else torch.maximum(self._peak, pairs)
        if not self._capacity:
            self.settle()
        return self._capacity

    def expect(self, growth: int) -> None:
        self._capacity *= growth

    def settle(self) -> None:
        """Waits for the device, so call it only where the host waits anyway."""
        if self._peak is not None:
            # Shrinks slowly, since the views just seen may have been the emptiest.
            self._capacity = max(_HEADROOM * int(self._peak) + 1024, int(0.95 * self._capacity))
            self._peak = None
