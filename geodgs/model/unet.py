"""The geometry branch: a sparse 3D U-Net over the voxels that the Gaussians occupy."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from geodgs.model.sparse_conv import KernelMap, SparseConv, strided_map, submanifold_map


class VoxelPyramid:
    """Who neighbours whom at each level. It changes only when the voxels do."""

    def __init__(self, coords: Tensor, levels: int, stem_size: int) -> None:
        self.within = [submanifold_map(coords, 3)]
        self.stem = self.within[0] if stem_size == 3 else submanifold_map(coords, stem_size)
        self.down = []
        for _ in range(levels - 1):
            coords, down = strided_map(coords)
            self.down.append(down)
            self.within.append(submanifold_map(coords, 3))


class _NormalisedConv(nn.Module):
    """The batch is always the whole scene, so BatchNorm needs no running statistics."""

    def __init__(self, inputs: int, outputs: int, kernel_size: int) -> None:
        super().__init__()
        self.conv = SparseConv(inputs, outputs, kernel_size)
        self.gain = nn.Parameter(torch.ones(outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: Tensor, pairs: KernelMap) -> Tensor:
        features = self.conv(features, pairs)
        # functional.batch_norm refuses a single voxel, which a tiny scene's top level can be.
        return torch.batch_norm(features, self.gain, self.bias, None, None, True, 0, 1e-5, False)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = _NormalisedConv(inputs, outputs, 3)
        self.second = _NormalisedConv(outputs, outputs, 3)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs)

    def forward(self, features: Tensor, pairs: KernelMap) -> Tensor:
        change = self.second(self.first(features, pairs).relu(), pairs)
        return (self.shortcut(features) + change).relu()


class SparseUNet(nn.Module):
    def __init__(self, inputs: int, widths: Sequence[int], outputs: int, stem_size: int) -> None:
        super().__init__()
        stages = list(pairwise(widths))
        self.stem = _NormalisedConv(inputs, widths[0], stem_size)
        self.encoders = nn.ModuleList(_Residual(fine, fine) for fine, _ in stages)
        self.downs = nn.ModuleList(_NormalisedConv(fine, coarse, 2) for fine, coarse in stages)
        self.bottom = _Residual(widths[-1], widths[-1])
        self.ups = nn.ModuleList(_NormalisedConv(coarse, fine, 2) for fine, coarse in stages)
        self.decoders = nn.ModuleList(_Residual(2 * fine, fine) for fine, _ in stages)
        self.head = nn.Linear(widths[0], outputs)

    def forward(self, features: Tensor, pyramid: VoxelPyramid) -> Tensor:
        """Unit-length features, one row for each voxel."""
        features = self.stem(features, pyramid.stem).relu()
        skips = []
        for level, down in enumerate(pyramid.down):
            skips.append(self.encoders[level](features, pyramid.within[level]))
            features = self.downs[level](skips[-1], down).relu()
        features = self.bottom(features, pyramid.within[-1])
        for level, down in reversed(list(enumerate(pyramid.down))):
            features = self.ups[level](features, down.transposed()).relu()
            joined = torch.cat([features, skips[level]], dim=1)
            features = self.decoders[level](joined, pyramid.within[level])
        return functional.normalize(self.head(features), dim=1)
