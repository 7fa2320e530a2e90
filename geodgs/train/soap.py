"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariance.

A coordinate network's inputs are strongly correlated, so plain Adam learns fast motion slowly.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from geodgs.kernels.fused import Rows, fused
from geodgs.train.adam import MOMENTS

_MOMENTUM, _SQUARES, _COVARIANCE = 0.9, 0.99, 0.99
_WIDEST = 160  # a longer side is not rotated, which would cost more than it gains
_WARM_UP = 30  # steps
_SIDES = ("left", "right")


def rate_factor(count: np.ndarray) -> np.ndarray:
    """For the `count`th update: the warm-up, and Adam's correction of its bias."""
    bias = (1 - _SQUARES**count) ** 0.5 / (1 - _MOMENTUM**count)
    return np.minimum(count / _WARM_UP, 1) * bias


@fused
def _direction(mean: Rows, square: Rows, grad: Rows, rate: Rows) -> list[Rows]:
    """The moments, and the step in place of the gradient."""
    first = mean[0] + (1 - _MOMENTUM) * (grad[0] - mean[0])
    second = square[0] + (1 - _SQUARES) * (grad[0] ** 2 - square[0])
    return [[first], [second], [rate[0] * first / (second.sqrt() + 1e-12)]]


class _Batch:
    """Matrices of one shape. Each of `state`'s tensors has a slice for each."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights, like = weights, weights[0]
        self.state = {name: like.new_zeros(len(weights), *like.shape) for name in MOMENTS}
        for side, size in zip(_SIDES, like.shape, strict=True):
            if size <= _WIDEST:
                identity = torch.eye(size, device=like.device).repeat(len(weights), 1, 1)
                self.state |= {f"{side}_covariance": 0 * identity, f"{side}_basis": identity}

    def steps(self, rate: Tensor, observes: bool) -> Tensor:
        state, grads = self.state, [cast(Tensor, weight.grad) for weight in self.weights]
        grad = torch.stack(grads) if len(grads) > 1 else grads[0][None]
        for side, g in zip(_SIDES, (grad, grad.mT), strict=True):
            if observes and (covariance := state.get(f"{side}_covariance")) is not None:
                covariance.baddbmm_(g, g.mT, beta=_COVARIANCE)
        left, right = (state.get(f"{side}_basis") for side in _SIDES)
        grad = grad if left is None else left.mT @ grad
        grad = grad if right is None else grad @ right
        flat = (rows.view(1, -1) for rows in (*(state[name] for name in MOMENTS), grad))
        _direction.in_place(*flat, rate.view(1))
        grad = grad if left is None else left @ grad
        return grad if right is None else grad @ right.mT

    def refresh_bases(self) -> None:
        state = self.state
        for axis, side in enumerate(_SIDES):
            if (old := state.get(f"{side}_basis")) is not None:
                covariance = state[f"{side}_covariance"]
                trace = covariance.diagonal(0, 1, 2).sum(1)[:, None, None]
                # One round of orthogonal iteration; unlike eigh, it never waits for the host.
                product = (covariance / (trace + 1e-30)) @ old
                order = (old * product).sum(1, keepdim=True).argsort(descending=True)
                new = torch.linalg.qr((product + 1e-7 * old).gather(2, order.expand_as(old))).Q
                change = old.mT @ new
                for key, mixing in zip(MOMENTS, (change, change.square()), strict=True):
                    state[key].copy_(state[key] @ mixing if axis else mixing.mT @ state[key])
                old.copy_(new)


class Soap:
    def __init__(self, matrices: Sequence[Tensor]) -> None:
        shapes = dict.fromkeys(weight.shape for weight in matrices)
        self._batches = [_Batch([w for w in matrices if w.shape == shape]) for shape in shapes]
        self.state = {
            weight: {name: rows[i] for name, rows in batch.state.items()}
            for batch in self._batches
            for i, weight in enumerate(batch.weights)
        }

    @torch.no_grad()
    def step(self, rate: Tensor, observes: bool) -> None:
        """`rate` includes `rate_factor`. Only a step that `observes` adds to the covariances."""
        weights = [*self.state]
        if weights and weights[0].grad is not None:
            steps = [step for batch in self._batches for step in batch.steps(rate, observes)]
            torch._foreach_sub_(weights, steps)
            for weight in weights:
                weight.grad = None

    @torch.no_grad()
    def refresh_bases(self) -> None:
        for batch in self._batches:
            batch.refresh_bases()
