"""The surface that splats appear to have: their depth pictures, fused in a voxel grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import trimesh
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from geodgs.geometry.camera import Camera
from geodgs.geometry.splats import Splats
from geodgs.render import render_splats

_PICTURE_SIZE = 256
_SKY = 12  # subject distances
_THICKNESS = 4  # voxels behind a surface that a picture still speaks for
_SUPPORT = 2.5  # voxels from the nearest point seen, beyond which a face is only a guess


@dataclass(frozen=True)
class Space:
    """Even within `radius` of the subject, and ever more squeezed beyond, to fit in a ball of 2."""

    centre: np.ndarray
    radius: float

    def squeeze(self, points: np.ndarray) -> np.ndarray:
        offsets = (points - self.centre) / self.radius
        r = np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=1)
        return offsets * (2 - 1 / r) / r

    def expand(self, squeezed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """World points, and the world length of one squeezed unit at each."""
        r = np.linalg.norm(squeezed, axis=1, keepdims=True).clip(min=1)
        stretch = self.radius / (2 - r).clip(min=0.5 / _SKY)
        return self.centre + squeezed / r * stretch, stretch[:, 0]


class _DepthPicture:
    def __init__(self, splats: Splats, camera: Camera, far: float) -> None:
        shrink = min(1, _PICTURE_SIZE / max(camera.width, camera.height))
        size = (max(1, round(side * shrink)) for side in (camera.width, camera.height))
        self.camera = camera.resized(*size)
        rendering = render_splats(splats, self.camera, depth=True)
        is_solid = (rendering.alpha > 0.5) & (rendering.depth < far)
        self.depth = rendering.depth.where(is_solid, torch.inf)[0].cpu().numpy()

    def points(self) -> np.ndarray:
        is_solid = np.isfinite(self.depth)
        return self.camera.unproject(self.camera.pixel_centres()[is_solid], self.depth[is_solid])

    def clearance(self, points: np.ndarray) -> np.ndarray:
        """How far in front of the surface each point is; -inf if it is out of view."""
        pixels, depths = self.camera.project(points)
        seen = self.camera.sees(pixels, depths)
        x, y = pixels[seen].astype(int).T
        result = np.full(len(points), -np.inf)
        result[seen] = self.depth[y, x] - depths[seen]
        return result


@torch.no_grad()
def find_surface(
    splats: Splats, cameras: Sequence[Camera], space: Space, voxels: int
) -> trimesh.Trimesh | None:
    """None if the cameras see nothing solid."""
    pictures = [_DepthPicture(splats, camera, _SKY * space.radius) for camera in cameras]
    seen = space.squeeze(np.concatenate([picture.points() for picture in pictures]))
    if len(seen) < 16:
        return None
    low, high = np.quantile(seen, [0.001, 0.999], axis=0)
    margin = 0.05 * (high - low).max()
    low, sides = low - margin, high - low + 2 * margin
    voxel = (sides.prod() / voxels) ** (1 / 3)
    shape = np.ceil(sides / voxel).astype(int) + 1
    grid, stretch = space.expand(low + voxel * np.indices(shape).reshape(3, -1).T)

    total, votes = np.zeros(len(grid)), np.zeros(len(grid))
    for picture in pictures:
        clearance = picture.clearance(grid) / (_THICKNESS * voxel * stretch)
        counts = clearance > -1
        total[counts] += clearance[counts].clip(max=1)
        votes += counts
    field = np.where(votes > 0, total / votes.clip(min=1), -1).reshape(shape)
    if not field.min() < 0 < field.max():
        return None

    vertices, faces, *_ = marching_cubes(field, 0, allow_degenerate=False)
    mesh = trimesh.Trimesh(low + voxel * vertices, faces)
    gaps, _ = KDTree(seen).query(mesh.vertices, distance_upper_bound=_SUPPORT * voxel)
    mesh.update_faces(np.isfinite(gaps)[mesh.faces].all(1))
    mesh.remove_unreferenced_vertices()
    if mesh.is_empty:
        return None
    trimesh.smoothing.filter_taubin(mesh, iterations=30)
    mesh.vertices = space.expand(mesh.vertices)[0]
    return mesh
