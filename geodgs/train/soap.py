"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariance.

A coordinate network's inputs are strongly correlated, so plain Adam learns fast motion slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _SQUARES, _COVARIANCE = 0.9, 0.99, 0.99
_WIDEST = 160  # a longer side is not rotated, which would cost more than it gains
_WARM_UP = 30  # steps
_SIDES = ("left", "right")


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
    def step(self, rate: float, steps_done: int) -> None:
        """`steps_done` counts this optimiser's earlier updates."""
        count = steps_done + 1
        rate *= min(count / _WARM_UP, 1) * (1 - _SQUARES**count) ** 0.5 / (1 - _MOMENTUM**count)
        for weight, state in self.state.items():
            grad, weight.grad = weight.grad, None
            assert grad is not None
            if steps_done % 2 == 0:
                for side, g in zip(_SIDES, (grad, grad.T), strict=True):
                    if (covariance := state.get(f"{side}_covariance")) is not None:
                        covariance.addmm_(g, g.T, beta=_COVARIANCE)
            rotated = _into_basis(grad, state)
            state["exp_avg"].lerp_(rotated, 1 - _MOMENTUM)
            state["exp_avg_sq"].lerp_(rotated.square(), 1 - _SQUARES)
            direction = state["exp_avg"] / state["exp_avg_sq"].sqrt().add_(1e-12)
            weight.sub_(_out_of_basis(direction, state), alpha=rate)
        if steps_done % (10 if steps_done < 200 else 40) == 4:
            self._refresh_bases()

    def _refresh_bases(self) -> None:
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
                        state[key] = state[key] @ mixing if axis else mixing.T @ state[key]
                    state[f"{side}_basis"] = new


def _into_basis(matrix: Tensor, state: dict[str, Any]) -> Tensor:
    matrix = state["left_basis"].T @ matrix if "left_basis" in state else matrix
    return matrix @ state["right_basis"] if "right_basis" in state else matrix


def _out_of_basis(matrix: Tensor, state: dict[str, Any]) -> Tensor:
    matrix = state["left_basis"] @ matrix if "left_basis" in state else matrix
    return matrix @ state["right_basis"].T if "right_basis" in state else matrix
