"""Adam for a table of which each step sees only some columns."""

from collections.abc import Sequence

import torch
from torch import Tensor

from geodgs.kernels.fused import Rows, fused

# Short memories, since a Gaussian that lives for a few frames gets few steps.
_MOMENTUM, _SQUARES = 0.8, 0.98


@fused
def _update(
    value: Rows,
    first: Rows,
    second: Rows,
    weights: Rows,
    grad: Rows,
    unit: Rows,
    is_free: Rows,
    rates: Rows,
    *,
    lengths: tuple[int, ...],
) -> list[Rows]:
    """`weights` are what the `first` and `second` moments have gathered."""
    total = sum((g.abs() for g in grad[1:]), grad[0].abs())
    seen = (is_free[0] if is_free else 0 * total + 1).where(total > 0, 0)
    fast, slow = seen * (1 - _MOMENTUM), seen * (1 - _SQUARES)
    first = [m + fast * (g - m) for m, g in zip(first, grad, strict=True)]
    second = [v + slow * (g * g + 1e-16 - v) for v, g in zip(second, grad, strict=True)]
    weights = weights[0] + fast * (1 - weights[0]), weights[1] + slow * (1 - weights[1])
    gain = seen * weights[1].sqrt() / (weights[0] + 1e-12)
    moved = []
    for i, x in enumerate(value):
        rate = gain * rates[i] * unit[0] if i in lengths else gain * rates[i]
        moved.append(x - rate * first[i] / (second[i] + 1e-20).sqrt())
    return [moved, first, second, weights]


class SparseAdam:
    """A column without a gradient stays put, and each corrects its own bias."""

    def __init__(
        self, table: Tensor, rates: Sequence[float], unit: Tensor, lengths: Sequence[int] = ()
    ) -> None:
        """The rates of the rows in `lengths` are in each column's own (1, N) `unit`."""
        self.table, self._unit, self._lengths = table, unit, tuple(lengths)
        self._rates = table.new_tensor(rates)
        self.state = table.new_zeros(2 * len(table) + 2, table.shape[1])
        self.is_free = table[:0]  # or (1, N) of 0 and 1: only those columns move
        self._taken: tuple[slice | Tensor, Tensor] | None = None

    def take(self, columns: slice | Tensor) -> Tensor:
        """Those columns, whose gradient the next `step` applies."""
        self._taken = columns, self.table[:, columns].detach().requires_grad_()
        return self._taken[1]

    @torch.no_grad()
    def step(self, share_of_rate: float) -> None:
        taken, self._taken = self._taken, None
        if taken is None or (grad := taken[1].grad) is None:
            return
        columns, value = taken
        state, rows = self.state[:, columns], len(value)
        own = self._unit[:, columns], self.is_free[:, columns], self._rates * share_of_rate
        _update.in_place(value, *state.split([rows, rows, 2]), grad, *own, lengths=self._lengths)
        if not isinstance(columns, slice):  # then they were copies
            self.table[:, columns], self.state[:, columns] = value, state
