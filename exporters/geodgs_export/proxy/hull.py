"""A quick surface around splats, for layers that need a new mesh in every frame."""

import numpy as np
import torch
import trimesh
from scipy import ndimage
from skimage.measure import marching_cubes

from geodgs.geometry.rotations import rotation_matrix
from geodgs.geometry.splats import Splats
from geodgs_export.proxy.surface import Space

_VOXEL = 0.01  # subject distances
_MOST_VOXELS, _MOST_SPLATS = 150_000, 30_000
_FAINTEST = 0.02  # opacity
_BLUR, _SWELLING, _MARGIN = 1.0, 0.7, 3  # voxels; the blur swells every shape
_LEVEL = 0.3  # a sheet that just covers its voxels reaches 0.4 when blurred
_MOST_COVER = 2  # so that a dense spot does not swell


def _samples(splats: Splats, visible: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Four points across each splat's two longer axes, and the area that each hides."""
    stride = -(-len(visible) // _MOST_SPLATS)
    splats = splats[visible[::stride]]
    sigma, order = splats.log_scale.exp().topk(2, dim=0)
    axes = torch.stack([torch.stack(list(axis)) for axis in rotation_matrix(list(splats.rotation))])
    arms = axes.gather(0, order[:, None].expand(-1, 3, -1)) * sigma[:, None] * 2**0.5
    points = (splats.position + torch.cat([arms, -arms])).transpose(1, 2).flatten(0, 1)
    area = stride * 2 * np.pi * splats.opacity_logit[0].sigmoid() * sigma.prod(0) / 4
    return points.cpu().numpy(), area.repeat(4).cpu().numpy()


@torch.no_grad()
def find_hull(splats: Splats, space: Space) -> trimesh.Trimesh:
    """Around the voxels that the splats make opaque. It is empty if there are none."""
    visible = (splats.opacity_logit[0].sigmoid() > _FAINTEST).nonzero()[:, 0]
    if not len(visible):
        return trimesh.Trimesh()
    points, areas = _samples(splats, visible)
    points = space.squeeze(points)
    low, high = np.quantile(points[:: 1 + len(points) // 5000], [0.002, 0.998], axis=0)
    # Sizes come in steps and the grid is tied to the world, so that what is still stays still.
    voxel = _VOXEL
    while ((high - low) / voxel + 2 * _MARGIN + 2).prod() > _MOST_VOXELS:
        voxel *= 2**0.5
    first = np.floor(low / voxel) - _MARGIN
    shape = (np.ceil(high / voxel) + _MARGIN + 1 - first).astype(int)
    cells = np.rint(points / voxel - first).astype(int)
    inside = ((cells >= 0) & (cells < shape)).all(1)
    covers = areas[inside] / (voxel * space.expand(points[inside])[1]) ** 2
    cover = np.bincount(np.ravel_multi_index(cells[inside].T, shape), covers, shape.prod())
    field = ndimage.gaussian_filter(cover.reshape(shape).clip(max=_MOST_COVER), _BLUR, truncate=3)
    field = np.pad(field, 1)  # closes the mesh
    regions, _ = ndimage.label(field < _LEVEL)
    field[regions > 1] = 1  # hollows, which only region 1, the outside, is not
    if field.max() <= _LEVEL:
        return trimesh.Trimesh()
    vertices, faces, outward, _ = marching_cubes(field, _LEVEL, gradient_direction="ascent")
    vertices -= _SWELLING * outward
    return trimesh.Trimesh(space.expand(voxel * (vertices + first - 1))[0], faces, process=False)
