"""Each frame's depth along the camera's axis, in normalised units: background and subject."""

from collections.abc import Sequence

import cv2
import numpy as np

from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.priors.flow import Flow
from geodgs.priors.grids import Grid, filled, inset, resized
from geodgs.priors.tracks import Tracks, follow

FARTHEST, _NEAREST = 100.0, 0.4  # the sky is put at the farthest
_CELLS = 140  # along the long side
_BACKDROP = 1.5  # without parallax, the background stands this many times as far as the subject
_BASELINE = 0.4  # tracks are followed until the camera has gone this far,
_REACH = 3, 20  # within these numbers of frames to each side
_TRACK_NOISE = 0.0004  # of the long side
_ROUNDNESS = 0.6  # a body's thickness over its width
_STEADY_FRAMES = 8  # to each side


def empty_map(camera: Camera) -> Grid:
    size = np.array([camera.width, camera.height])
    cells = np.ceil(size * min(_CELLS / size.max(), 0.5)).astype(int)
    return Grid(np.zeros(cells[::-1], np.float32), step=size / cells)


def _coverage(mask: np.ndarray, grid: Grid) -> np.ndarray:
    return resized(mask, grid.values.shape[::-1]) / np.float32(255)


def _frames_around(frame: int, cameras: Sequence[Camera], most: int) -> range:
    ends = []
    for way in -1, 1:
        others = [i for i in range(frame, frame + way * (most + 1), way) if 0 <= i < len(cameras)]
        gone = [np.linalg.norm(cameras[i].position - cameras[frame].position) for i in others]
        enough = (i for i, far in enumerate(gone) if far > _BASELINE and i >= _REACH[0])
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


def on_sphere(camera: Camera, radius: float) -> np.ndarray:
    """A pan has no one axis of depth."""
    return radius / np.linalg.norm(camera.rays(empty_map(camera).centres()), axis=2)


def backdrop_depth(camera: Camera) -> np.ndarray:
    return on_sphere(camera, _BACKDROP * CAMERA_DISTANCE)


def still_depth(
    frame: int, cameras: Sequence[Camera], flows: Sequence[Flow], mask: np.ndarray
) -> np.ndarray:
    """Triangulated. What is unsure, or behind the subject, is filled from around it."""
    grid = empty_map(cameras[frame])
    frames = _frames_around(frame, cameras, _REACH[1])
    found = triangulate(follow(flows, frame, grid.centres().reshape(-1, 2), frames), cameras)
    inverse, sure = (x.reshape(grid.values.shape).astype(np.float32) for x in found)
    sure = (2 * sure).clip(max=1) ** 2 * (cv2.dilate(_coverage(mask, grid), np.ones((3, 3))) < 0.1)
    if sure.sum() < 1e-3:
        return backdrop_depth(cameras[frame])
    return 1 / cv2.medianBlur(filled(inverse, sure), 3).clip(min=1 / FARTHEST)


def contact_depth(mask: np.ndarray, still: Grid) -> np.ndarray:
    """A body is about as far as the nearest still things around it, which it stands on."""
    inside = _coverage(mask, still) > 0.2
    count, bodies = cv2.connectedComponents(cv2.dilate(inside.view(np.uint8), np.ones((5, 5))))
    if count == 1:
        return np.full_like(still.values, np.nan)
    nearest = [np.quantile(still.values[bodies == body], 0.03) for body in range(1, count)]
    return filled(np.array([0, *nearest])[bodies], bodies > 0)


def relief(mask: np.ndarray, grid: Grid, camera: Camera) -> np.ndarray:
    """How much nearer each point of a body is, as a share, if it is rounded from its outline."""
    depth = inset(mask > 127)
    cells = resized(depth, grid.values.shape[::-1])
    reach = 2 * round(float(depth.max() / np.max(grid.step))) + 1
    radius = cv2.blur(cv2.dilate(cells, np.ones((reach, reach))), (reach, reach))
    height = np.sqrt(cells * np.maximum(2 * radius - cells, 0))
    return np.minimum(_ROUNDNESS * cv2.GaussianBlur(height, (0, 0), 0.7) / camera.fx, 0.3)


def placed_depth(camera: Camera, mask: np.ndarray) -> np.ndarray:
    """Of a subject whose distance nothing measures."""
    return on_sphere(camera, CAMERA_DISTANCE) * (1 - relief(mask, empty_map(camera), camera))


def steadied(
    frame: int, maps: Sequence[Grid], flows: Sequence[Flow], mask: np.ndarray
) -> np.ndarray:
    """The mean of the middle half of the values that each point of the subject passes through."""
    grid = maps[frame]
    inside = _coverage(mask, grid) > 0.2
    if not inside.any():
        return grid.values
    # As many frames to each side, or a steady approach would lag at the clip's ends.
    reach = max(min(_STEADY_FRAMES, frame, len(flows) - frame), 2)
    tracks = follow(flows, frame, grid.centres()[inside], range(frame - reach, frame + reach + 1))
    values = np.array([maps[i].at(xy) for i, xy in zip(tracks.frames, tracks.xy, strict=True)])
    values = np.sort(values[np.isfinite(values[:, 0])], axis=0)
    result = np.zeros_like(grid.values)
    result[inside] = values[len(values) // 4 : len(values) - len(values) // 4].mean(0)
    return filled(result, inside)


def subject_depth(
    frame: int,
    cameras: Sequence[Camera],
    flows: Sequence[Flow],
    mask: np.ndarray,
    contact: Grid,
) -> np.ndarray:
    """Rounded, at the depth of its contact. A body that stays about there shows its true shape."""
    inside = _coverage(mask, contact) > 0.5
    guess = contact.values * (1 - relief(mask, contact, cameras[frame]))
    if not inside.any():
        return guess
    frames = _frames_around(frame, cameras, _STEADY_FRAMES)
    inverse, sure = triangulate(follow(flows, frame, contact.centres()[inside], frames), cameras)
    change = -np.log(inverse * guess[inside])
    sure *= np.abs(change) < 0.3
    trust = np.clip(4 * np.mean(sure > 0.1) - 1.5, 0, 1)
    changes, known = np.zeros((2, *guess.shape), np.float32)
    changes[inside], known[inside] = change, sure
    return guess * np.exp(trust * cv2.medianBlur(filled(changes, known), 3))
