"""Everything that exists once per kind of device: `cpu` on Numba, `gpu` on Triton."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, Literal, Protocol, cast

import torch
from torch import Tensor

from geodgs.kernels.pair_room import PairRoom
from geodgs.kernels.trace import Program

# The blending rules, shared by both back ends.
ALPHA_MAX = 0.99
ALPHA_MIN = 1 / 255
TRANSMITTANCE_MIN = 1e-4
CHANNELS = 4  # blended per pass: colour and one more, such as depth

BackendName = Literal["cpu", "gpu"]


class Backend(Protocol):
    def run_program(self, program: Program, tensors: list[Tensor], count: int) -> None:
        """Runs a traced formula on `count` elements. There is one tensor for each slot."""

    def bin_splats(
        self, boxes: Tensor, depth: Tensor, width: int, height: int, room: PairRoom | None
    ) -> Any:
        """Lists the splats of each tile, nearest first. With `room`, the host does not wait."""

    def blend_forward(self, bins: Any, ellipses: Tensor, channels: Tensor) -> tuple[Tensor, Any]:
        """Up to CHANNELS blended planes and then alpha, and what the backward pass needs."""

    def blend_backward(self, bins: Any, saved: Any, image: Tensor, grad_image: Tensor) -> Tensor:
        """Gradient rows: six for the ellipses, then CHANNELS for the channels."""

    def blur(self, planes: Tensor, taps: tuple[float, ...]) -> Tensor:
        """Separable filter on (C, H, W), with zeros outside the image."""


_forced: BackendName | None = None


@cache
def _load(name: BackendName) -> Backend:
    return cast(Backend, import_module(f"geodgs.kernels.{name}"))


def backend_for(device: torch.device) -> Backend:
    return _load(_forced or ("cpu" if device.type == "cpu" else "gpu"))


@contextmanager
def forced_backend(name: BackendName) -> Iterator[None]:
    """Overrides the choice by device: Triton's interpreter runs GPU kernels on CPU tensors."""
    global _forced
    previous, _forced = _forced, name
    try:
        yield
    finally:
        _forced = previous
