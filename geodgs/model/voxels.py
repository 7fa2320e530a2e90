"""Voxelisation, and finding the voxels nearest to a point."""

import math

import torch
from torch import Tensor

from geodgs.model.sparse_conv import COORDINATE_LIMIT, unique_voxels

_CANDIDATES = 27
_ROWS_AT_ONCE = 4096


def voxelise(points: Tensor, size: Tensor | float) -> tuple[Tensor, Tensor]:
    """The (V, 3) voxels that (N, 3) points occupy, and each point's voxel."""
    return unique_voxels((points / size).floor().clamp(-COORDINATE_LIMIT, COORDINATE_LIMIT).int())


def size_for_count(points: Tensor, count: int) -> float:
    """The voxel size at which the points occupy about `count` voxels."""
    low, high = 1e-3, 2.0
    count = min(count, len(points) // 4 + 1)  # a node needs several Gaussians to move
    for _ in range(12):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if len(voxelise(points, middle)[0]) > count else (low, middle)
    return high


def voxel_neighbours(coords: Tensor, count: int) -> Tensor:
    """(V, count): each voxel and then those nearest to it, repeated if there are too few."""
    voxels = len(coords)
    order = torch.arange(voxels, device=coords.device)
    nearest = []
    for part in coords.split(_ROWS_AT_ONCE):
        squared = torch.cdist(part.double(), coords.double()).square().round().long()
        # Ties are common on a grid; breaking them by order gives every device the same answer.
        nearest.append((squared * voxels + order).topk(min(count, voxels), largest=False).indices)
    return torch.cat(nearest)[:, torch.arange(count, device=coords.device) % voxels]


def nearest_voxels(points: Tensor, own: Tensor, coords: Tensor, count: int) -> Tensor:
    """(N, count), for points in voxel units. The search is among the neighbours of `own`."""
    neighbours = voxel_neighbours(coords, max(min(_CANDIDATES, len(coords)), count))
    x, y, z = ((coords[neighbours] + 0.5)[..., i][own] - points[:, i, None] for i in range(3))
    return neighbours[own].gather(1, (x * x + y * y + z * z).topk(count, largest=False).indices)
