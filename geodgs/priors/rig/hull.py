"""The visual hull: the space that is inside the subject's mask in nearly every view of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.priors.grids import Grid, inset

_FIRST_CELLS, _LEVELS = 40, 3
_MOST_VOXELS = 150_000  # the hull stays coarser rather than have more
_DISSENT = 0.2  # of the views: a mask may have a hole
_BEHIND = 1.15  # times the background's depth, beyond which a view cannot tell
_ENOUGH_VIEWS = 5  # for a place to count, even if more agree on one behind it
_CHILDREN = np.array([*product((0, 1), repeat=3)])


@dataclass(frozen=True)
class Silhouette:
    camera: Camera
    mask: np.ndarray
    background: Grid | None  # its depth, if the camera is fixed


class Hull:
    def __init__(self, views: Sequence[Silhouette]) -> None:
        reach = np.median([np.linalg.norm(view.camera.position) for view in views])
        self._half = 1.2 * max(float(reach), CAMERA_DISTANCE)
        closed = (cv2.morphologyEx(v.mask, cv2.MORPH_CLOSE, np.ones((5, 5))) for v in views)
        self._views, self._gaps = views, [inset(mask < 128) for mask in closed]
        count, cells = _FIRST_CELLS, np.argwhere(np.ones((_FIRST_CELLS,) * 3))
        for level in range(_LEVELS + 1):
            self.voxel = 2 * self._half / count
            is_last = level == _LEVELS or len(cells) > 4 * _MOST_VOXELS
            support = self._support(cells, 0.25 if is_last else 0.7)
            cells, support = cells[support > 0], support[support > 0]
            if is_last:
                break
            count, cells = 2 * count, (2 * cells[:, None] + _CHILDREN).reshape(-1, 3)
        # With a border of nothing, at which lookups from outside end.
        first, last = (cells.min(0) - 1, cells.max(0) + 1) if len(cells) else np.zeros((2, 3), int)
        self._corner, self._volume = (
            first * self.voxel - self._half,
            np.zeros(last - first + 1, np.uint8),
        )
        self._volume[*(cells - first).T] = support.clip(max=255)

    def _support(self, cells: np.ndarray, radius: float) -> np.ndarray:
        """How many views have each cell in their mask; zero if too many have not."""
        centres = ((cells.T + 0.5) * self.voxel - self._half).astype(np.float32)
        inside, outside = np.zeros((2, len(cells)), np.int16)
        for view, gaps in zip(self._views, self._gaps, strict=True):
            camera, (x, y, z) = view.camera, project(view.camera, centres)
            size = radius * self.voxel * camera.fx / z
            columns, rows = x.clip(0, camera.width - 1), y.clip(0, camera.height - 1)
            beyond = np.maximum(np.abs(x - columns), np.abs(y - rows))
            tells = (z > camera.near) & (beyond <= size)
            if (depths := view.background) is not None:
                places = (np.array([rows, columns]).T / depths.step[::-1]).astype(np.int32)  # type: ignore[index]
                tells &= z < _BEHIND * depths.values[*places.T] + self.voxel
            is_in = gaps[rows.astype(np.int32), columns.astype(np.int32)] <= size
            inside += tells & is_in
            outside += tells & ~is_in & (beyond < 1)
        fewest = 2 + (len(self._views) > 12)
        return inside * ((inside >= fewest) & (outside <= _DISSENT * (inside + outside)))

    def crossings(self, camera: Camera, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The depths at which pixels' rays enter and leave it; NaN for those that miss."""
        shape = np.array(self._volume.shape)
        ends = camera.project(self._corner + _CHILDREN * shape * self.voxel)[1]
        start = max(ends.min(), 2 * camera.near)
        depths = np.arange(start, max(ends.max(), start) + self.voxel, 0.8 * self.voxel)
        rays = (camera.unproject(xy, np.ones(len(xy))) - camera.position) / self.voxel
        eye, flat = (camera.position - self._corner) / self.voxel, np.zeros((), np.int32)
        for axis in range(3):
            places = np.outer(np.float32(rays[:, axis]), np.float32(depths)) + np.float32(eye[axis])
            flat = flat * np.int32(shape[axis]) + places.clip(0, shape[axis] - 1).astype(np.int32)
        support = self._volume.ravel()[flat]
        # Where a few masks cross by chance, a better attested place lies on the same ray.
        is_in = support >= (0.7 * support.max(1, keepdims=True)).clip(1, _ENOUGH_VIEWS)
        first = is_in.argmax(1)
        last = (~is_in & (np.arange(len(depths)) > first[:, None])).argmax(1)
        missed = np.where(is_in.any(1), 0, np.nan)
        return depths[first] + missed, depths[np.maximum(last, first)] + missed


def project(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `Camera.project`, for (3, N) float32, which is several times as quick."""
    lens = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    matrix = (lens @ camera.world_to_camera[:3]).astype(np.float32)
    x, y, z = matrix[:, :3] @ points + matrix[:, 3:]
    z = np.maximum(z, 1e-4)
    return x / z, y / z, z
