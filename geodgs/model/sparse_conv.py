"""Sparse 3D convolutions in torch: a gather, one batched product and a segmented sum.

Weights are (offsets, in, out), with x varying fastest among the offsets, as in MinkowskiEngine.
The cost follows the number of occupied neighbours, not the kernel's volume.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_BITS = 20  # for each coordinate in a key
COORDINATE_LIMIT = 2 ** (_BITS - 1) - 8  # leaves room for a kernel's reach


def _keys(coords: Tensor) -> Tensor:
    x, y, z = (coords.long() + 2 ** (_BITS - 1)).unbind(-1)
    return (z << 2 * _BITS) + (y << _BITS) + x


def unique_voxels(coords: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows of (N, 3) integer coordinates, and each row's place among them."""
    keys, inverse = torch.unique(_keys(coords), return_inverse=True)
    voxels = coords.new_empty((len(keys), 3))
    voxels[inverse] = coords
    return voxels, inverse


class _Side(NamedTuple):
    """How the pairs of a KernelMap meet the voxels at one of their ends."""

    voxels: Tensor  # (pairs,); padding names the row after the last
    pairs_by_voxel: Tensor
    starts: Tensor  # (voxels,) into pairs_by_voxel

    def gather(self, features: Tensor) -> Tensor:
        return functional.pad(features, (0, 0, 0, 1)).index_select(0, self.voxels)

    def total(self, per_pair: Tensor) -> Tensor:
        return functional.embedding_bag(self.pairs_by_voxel, per_pair, self.starts, mode="sum")


@dataclass(frozen=True)
class KernelMap:
    """Pairs of an input and an output voxel, in equal blocks that each share a kernel offset."""

    source: _Side
    target: _Side
    block_offsets: Tensor

    @classmethod
    def of(cls, offsets: Tensor, ends: Sequence[Tensor], sizes: Sequence[int]) -> "KernelMap":
        """Pairs in order of their `offsets`. `ends` and `sizes` are the sources', then targets'."""
        counts, places = offsets.bincount(), torch.arange(len(offsets), device=offsets.device)
        block = 2 ** min(max(round(math.log2(1 + len(offsets) / len(counts) / 3)), 3), 10)
        padding = -counts % block
        places += (padding.cumsum(0) - padding)[offsets]
        block_offsets = torch.repeat_interleave((counts + padding) // block)

        def side(own: Tensor, size: int) -> _Side:
            voxels = own.new_full((block * len(block_offsets),), size).index_copy_(0, places, own)
            ordered, order = voxels.sort(stable=True)
            starts = torch.searchsorted(ordered, torch.arange(size, device=own.device))
            return _Side(voxels, order[: len(own)], starts)

        source, target = map(side, ends, sizes)
        return cls(source, target, block_offsets)

    def transposed(self) -> "KernelMap":
        return KernelMap(self.target, self.source, self.block_offsets)


def submanifold_map(coords: Tensor, kernel_size: int) -> KernelMap:
    """Outputs at the occupied voxels only, from their occupied neighbours."""
    keys = _keys(coords)
    ordered, order = keys.sort()
    reach = torch.arange(kernel_size, device=coords.device) - kernel_size // 2
    shifts = (reach[:, None, None] * 4**_BITS) + (reach[:, None] * 2**_BITS) + reach
    wanted = keys + shifts.view(-1, 1)
    places = torch.searchsorted(ordered, wanted).clamp_max_(len(keys) - 1)
    offsets, targets = (ordered[places] == wanted).nonzero(as_tuple=True)
    return KernelMap.of(offsets, (order[places[offsets, targets]], targets), [len(coords)] * 2)


def strided_map(coords: Tensor) -> tuple[Tensor, KernelMap]:
    """Kernel 2, stride 2: the coarse voxels, in their own units, and the map down to them."""
    coarse, parents = unique_voxels(coords >> 1)
    x, y, z = (coords & 1).long().unbind(1)
    offsets, children = (4 * z + 2 * y + x).sort(stable=True)
    return coarse, KernelMap.of(offsets, (children, parents[children]), (len(coords), len(coarse)))


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, pairs: KernelMap) -> Tensor:
        ctx.pairs = pairs
        ctx.save_for_backward(features, weight)
        blocks = pairs.source.gather(features).unflatten(0, (len(pairs.block_offsets), -1))
        products = blocks @ weight.to(features.dtype).index_select(0, pairs.block_offsets)
        return pairs.target.total(products.flatten(0, 1))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight), pairs = ctx.saved_tensors, ctx.pairs
        shape = len(pairs.block_offsets), -1
        grads = pairs.target.gather(grad).unflatten(0, shape)
        blocks = pairs.source.gather(features.to(grad.dtype)).unflatten(0, shape)
        per_block = (blocks.mT @ grads).to(weight.dtype)
        grad_weight = torch.zeros_like(weight).index_add_(0, pairs.block_offsets, per_block)
        if not ctx.needs_input_grad[0]:
            return None, grad_weight, None
        products = grads @ weight.to(grad.dtype).index_select(0, pairs.block_offsets).mT
        return pairs.source.total(products.flatten(0, 1)), grad_weight, None


def sparse_convolution(features: Tensor, weight: Tensor, pairs: KernelMap) -> Tensor:
    return _Convolve.apply(features, weight, pairs)


class SparseConv(nn.Module):
    """Submanifold, strided or transposed, according to the map that it is given."""

    def __init__(self, inputs: int, outputs: int, kernel_size: int) -> None:
        super().__init__()
        bound = (inputs * kernel_size**3) ** -0.5
        weight = torch.empty(kernel_size**3, inputs, outputs).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)

    def forward(self, features: Tensor, pairs: KernelMap) -> Tensor:
        return sparse_convolution(features, self.weight, pairs)
