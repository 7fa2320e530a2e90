"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariance.

A coordinate network's inputs are strongly correlated, so plain Adam learns fast motion slowly.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

_MOMENTUM, _SQUARES, _COVARIANCE = 0.9, 0.99, 0.99
_WIDEST = 160  # a longer side is not rotated, which would cost more than it gains
_WARM_UP = 30  # steps
_SIDES = ("left", "right")


def rate_factor(count: np.ndarray) -> np.ndarray:
    """For the `count`th update: the warm-up, and Adam's correction of its bias."""
    bias = (1 - _SQUARES**count) ** 0.5 / (1 - _MOMENTUM**count)
    return np.minimum(count / _WARM_UP, 1) * bias


class Soap:
    def __init__(self, matrices: Iterable[Tensor]) -> None:
        self.state: dict[Tensor, dict[str, Tensor]] = {weight: {} for weight in matrices}
        for weight, state in self.state.items():
            state["exp_avg"], state["exp_avg_sq"] = (
                torch.zeros_like(weight),
                torch.zeros_like(weight),
            )
            for side, size in zip(_SIDES, weight.shape, strict=True):
                if size <= _WIDEST:
                    state[f"{side}_covariance"] = weight.new_zeros(size, size)
                    state[f"{side}_basis"] = torch.eye(size, device=weight.device).T  # as QR's are

    @torch.no_grad()
    def step(self, rate: Tensor | float, observes: bool) -> None:
        """`rate` includes `rate_factor`. Only a step that `observes` adds to the covariances."""
        weights, states = [*self.state], [*self.state.values()]
        if not weights or weights[0].grad is None:
            return
        rotated = []
        for weight, state in self.state.items():
            grad, weight.grad = weight.grad, None
            assert grad is not None
            for side, g in zip(_SIDES, (grad, grad.T), strict=True):
                if observes and (covariance := state.get(f"{side}_covariance")) is not None:
                    covariance.addmm_(g, g.T, beta=_COVARIANCE)
            rotated.append(_into_basis(grad, state))
        means, squares = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq"))
        torch._foreach_lerp_(means, rotated, 1 - _MOMENTUM)
        torch._foreach_lerp_(squares, torch._foreach_mul(rotated, rotated), 1 - _SQUARES)
        sizes = torch._foreach_sqrt(squares)
        torch._foreach_add_(sizes, 1e-12)
        steps = [*map(_out_of_basis, torch._foreach_div(means, sizes), states)]
        torch._foreach_sub_(weights, torch._foreach_mul(steps, rate))

    @torch.no_grad()
    def refresh_bases(self) -> None:
        for state in self.state.values():
            for axis, side in enumerate(_SIDES):
                if (old := state.get(f"{side}_basis")) is not None:
                    covariance = state[f"{side}_covariance"]
                    # One round of orthogonal iteration; unlike eigh, it never waits for the host.
                    product = (covariance / (covariance.trace() + 1e-30)) @ old
                    order = (old * product).sum(0).argsort(descending=True)
                    new = torch.linalg.qr((product + 1e-7 * old)[:, order]).Q
                    change = old.T @ new
                    for key, mixing in ("exp_avg", change), ("exp_avg_sq", change.square()):
                        state[key].copy_(state[key] @ mixing if axis else mixing.T @ state[key])
                    old.copy_(new)


def _into_basis(matrix: Tensor, state: dict[str, Any]) -> Tensor:
    matrix = state["left_basis"].T @ matrix if "left_basis" in state else matrix
    return matrix @ state["right_basis"] if "right_basis" in state else matrix


def _out_of_basis(matrix: Tensor, state: dict[str, Any]) -> Tensor:
    matrix = state["left_basis"] @ matrix if "left_basis" in state else matrix
    return matrix @ state["right_basis"].T if "right_basis" in state else matrix
