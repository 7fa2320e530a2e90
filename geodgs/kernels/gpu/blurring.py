# mypy: allow-untyped-defs
"""The separable filter behind SSIM, in full float32 whatever torch's convolutions are set to."""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from geodgs.kernels.gpu import runtime

_BLOCK = 1024


@triton.jit(do_not_specialize=["count", "stride", "length"])
def _blur_along(
    source, taps, target, count, stride, length, TAPS: tl.constexpr, BLOCK: tl.constexpr
):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    place = i // stride % length
    total = tl.zeros((BLOCK,), tl.float32)
    for k in tl.static_range(TAPS):
        shift = k - TAPS // 2
        exists = (i < count) & (place + shift >= 0) & (place + shift < length)
        total += tl.load(taps + k) * tl.load(source + (i + shift * stride), mask=exists, other=0.0)
    tl.store(target + i, total, mask=i < count)


@cache
def _on_device(taps: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(taps, device=device)


def blur(planes: Tensor, taps: tuple[float, ...]) -> Tensor:
    count, weights = planes.numel(), _on_device(taps, planes.device)
    for axis, stride in (2, 1), (1, planes.shape[2]):
        source, planes = planes, torch.empty_like(planes)
        arguments = source, weights, planes, count, stride, planes.shape[axis]
        runtime.launch(
            _blur_along, triton.cdiv(count, _BLOCK), *arguments, TAPS=len(taps), BLOCK=_BLOCK
        )
    return planes
