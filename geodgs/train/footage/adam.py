"""Adam for a table of which each step sees only some columns."""

from collections.abc import Sequence

import torch
from torch import Tensor

from geodgs.kernels.fused import Rows, fused

# Short memories, since a Gaussian that lives for a few frames gets few steps.
_MOMENTUM, _SQUARES = 0.8, 0.98


@fused
def _update(
    value: Rows, grad: Rows, state: Rows, unit: Rows, rates: Rows, *, lengths: tuple[int, ...]
) -> list[Rows]:
    """`state` is the first moments, the second, and the weight that each kind has gathered.

    Gives each row's value and moments together, or a GPU would run out of registers; then weights.
    """
    rows, total = len(value), sum((g.abs() for g in grad[1:]), grad[0].abs())
    seen = (0 * total + 1).where(total > 0, 0)
    fast, slow = seen * (1 - _MOMENTUM), seen * (1 - _SQUARES)
    first = [m + fast * (g - m) for m, g in zip(state[:rows], grad, strict=True)]
    second = [v + slow * (g * g + 1e-16 - v) for v, g in zip(state[rows:-2], grad, strict=True)]
    weights = state[-2] + fast * (1 - state[-2]), state[-1] + slow * (1 - state[-1])
    gain = seen * weights[1].sqrt() / (weights[0] + 1e-12)
    moved = []
    for i in range(rows):
        rate = gain * rates[i] * unit[0] if i in lengths else gain * rates[i]
        moved += [value[i] - rate * first[i] / (second[i] + 1e-20).sqrt(), first[i], second[i]]
    return [moved, weights]


class SparseAdam:
    """A column without a gradient stays put, and each corrects its own bias."""

    def __init__(
        self, table: Tensor, rates: Sequence[float], unit: Tensor, lengths: Sequence[int] = ()
    ) -> None:
        """The rates of the rows in `lengths` are in each column's own (1, N) `unit`."""
        self.table, self._unit, self._lengths = table, unit, tuple(lengths)
        self._rates = table.new_tensor(rates)
        self.state = table.new_zeros(2 * len(table) + 2, table.shape[1])
        self.is_free: Tensor | None = None  # (1, N) of 0 and 1: only those columns move
        self._taken: tuple[slice | Tensor, Tensor] | None = None

    def take(self, columns: slice | Tensor) -> Tensor:
        """A copy, whose gradient the next `step` applies."""
        self._taken = columns, self.table[:, columns].contiguous().detach().requires_grad_()
        return self._taken[1]

    @torch.no_grad()
    def step(self, share_of_rate: float) -> None:
        taken, self._taken = self._taken, None
        if taken is not None and taken[1].grad is not None:
            columns, value = taken
            own = self.state[:, columns], self._unit[:, columns], self._rates * share_of_rate
            grad = taken[1].grad
            grad = grad if self.is_free is None else grad.mul_(self.is_free[:, columns])
            moved, weights = _update(value, grad, *own, lengths=self._lengths)
            for i, rows in enumerate((self.table, *self.state[:-2].chunk(2))):
                rows[:, columns] = moved[i::3]
            self.state[-2:, columns] = weights
