"""Adam for all the Gaussians' parameters in one kernel, each with a rate of its own."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from geodgs.kernels.fused import Rows, fused

MOMENTS, EPSILON = ("exp_avg", "exp_avg_sq"), 1e-15
_MOMENTUM, _SQUARES = 0.9, 0.999


def _gathered(step: Tensor, decay: float) -> Tensor:
    return 1 - (math.log(decay) * step).exp()


@fused
def _adam(*given: Rows, places: tuple[int, ...]) -> list[Rows]:
    """Each parameter's value and moments, then each one's gradient and step count, then rates."""
    results, (*rest, rates) = list[Rows](), given[3 * len(places) :]
    for i, place in enumerate(places):
        (value, first, second), (grad, (step,)) = given[3 * i : 3 * i + 3], rest[2 * i : 2 * i + 2]
        first = [m + (1 - _MOMENTUM) * (g - m) for m, g in zip(first, grad, strict=True)]
        second = [v + (1 - _SQUARES) * (g * g - v) for v, g in zip(second, grad, strict=True)]
        rate, unit = rates[place] / _gathered(step, _MOMENTUM), _gathered(step, _SQUARES).rsqrt()
        moves = (rate * m / (v.sqrt() * unit + EPSILON) for m, v in zip(first, second, strict=True))
        results += [[x - move for x, move in zip(value, moves, strict=True)], first, second]
    return results


class GaussianAdam:
    """Its `state` is as torch's Adam has it."""

    def __init__(self) -> None:
        self.state = defaultdict[Tensor, dict[str, Tensor]](dict)

    @torch.no_grad()
    def step(self, parameters: Sequence[Tensor], rates: Tensor) -> None:
        """Of (rows, N) parameters, each of which stays put if it has no gradient."""
        places, written, read = [], list[Tensor](), list[Tensor]()
        for place, value in enumerate(parameters):
            grad, value.grad = value.grad, None
            if grad is not None and len(value):
                if not (state := self.state[value]):
                    state |= {name: torch.zeros_like(value) for name in MOMENTS}
                    state["step"] = value.new_zeros(())
                places.append(place)
                written += value, *(state[name] for name in MOMENTS)
                read += grad, state["step"].view(1)
        if places:
            torch._foreach_add_(read[1::2], 1)
            _adam.in_place(*written, *read, rates, places=tuple(places))
