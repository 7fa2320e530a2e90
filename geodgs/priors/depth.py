"""Depth maps and triangulation. Depth is along the camera's axis, in normalised units."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from geodgs.capture.types import Floor
from geodgs.geometry.camera import Camera, held_up
from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.priors.flow import Flow
from geodgs.priors.grids import Grid, resized
from geodgs.priors.tracks import Tracks

FARTHEST, _NEAREST = 100.0, 0.4  # the sky is put at the farthest
_CELLS = 140  # along the long side
_BASELINE = 0.4  # tracks are followed until the camera has gone this far,
_LEAST_REACH = 3  # and for at least this many frames to each side
_TRACK_NOISE = 0.0004  # of the long side


@dataclass(frozen=True)
class Scene:
    """What a video's depth is found from. Flows go from each frame to the next."""

    cameras: Sequence[Camera]
    pixels: Sequence[np.ndarray]
    masks: Sequence[np.ndarray]
    flows: Sequence[Flow]
    subject_flows: Sequence[Flow] | None
    points: np.ndarray  # (N, 3), of the solve
    floor: Floor | None  # always known without parallax
    has_parallax: bool

    @cached_property
    def up(self) -> np.ndarray:
        poses = np.array([camera.camera_to_world for camera in self.cameras])
        return self.floor.up if self.floor else held_up(poses)


@dataclass(frozen=True)
class Measured:
    """On a camera's `empty_map`."""

    inverse: np.ndarray  # of the depth
    sure: np.ndarray  # from 0 to 1


def empty_map(camera: Camera) -> Grid:
    size = np.array([camera.width, camera.height])
    cells = np.ceil(size * min(_CELLS / size.max(), 0.5)).astype(int)
    return Grid(np.zeros(cells[::-1], np.float32), step=size / cells)


def coverage(mask: np.ndarray, grid: Grid) -> np.ndarray:
    return resized(mask, grid.values.shape[::-1]) / np.float32(255)


def frames_around(frame: int, cameras: Sequence[Camera], most: int) -> range:
    ends = []
    for way in -1, 1:
        others = [i for i in range(frame, frame + way * (most + 1), way) if 0 <= i < len(cameras)]
        gone = [np.linalg.norm(cameras[i].position - cameras[frame].position) for i in others]
        enough = (i for i, far in enumerate(gone) if far > _BASELINE and i >= _LEAST_REACH)
        ends.append(others[next(enough, -1)])
    return range(ends[0], ends[1] + 1)


def triangulate(tracks: Tracks, cameras: Sequence[Camera]) -> tuple[np.ndarray, np.ndarray]:
    """Each track's inverse depth if it stands still, and from 0 to 1 how sure that is."""
    own = cameras[tracks.start]
    xy = tracks.xy[tracks.start - tracks.frames.start]
    directions = own.unproject(xy, np.ones(len(xy))) - own.position
    uu, uv, vv, count = np.zeros((4, len(xy)))
    for frame, places, seen in zip(tracks.frames, tracks.xy, tracks.seen, strict=True):
        # In this camera, a point at inverse depth w lies along far + w * baseline.
        camera, turn = cameras[frame], np.array(cameras[frame].camera_to_world)[:3, :3]
        far, baseline = directions @ turn, (own.position - camera.position) @ turn
        slopes = camera.rays(places)[:, :2]
        u, v = far[:, :2] - slopes * far[:, 2:], baseline[:2] - slopes * baseline[2]
        weight = (seen > 0.5) / max(abs(frame - tracks.start), 1)  # chained flow drifts
        uu, uv, vv = (
            total + weight * np.einsum("ni,ni->n", a, b)
            for total, a, b in ((uu, u, u), (uv, u, v), (vv, v, v))
        )
        count += weight
    inverse = (-uv / (vv + 1e-12)).clip(1 / FARTHEST, 1 / _NEAREST)
    miss = (uu + 2 * inverse * uv + inverse**2 * vv) / np.maximum(count - 1.5, 0.1)
    noise = (_TRACK_NOISE * max(own.width, own.height) / own.fx) ** 2
    # Half sure where the error is a twentieth of the parallax, at the subject's distance or nearer.
    ratio = vv * np.maximum(inverse, 1 / CAMERA_DISTANCE) ** 2 / (400 * (miss + noise))
    return inverse, ratio / (1 + ratio)
