"""The depth of what stands still: measured in keyframes, and then agreed on between them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from geodgs.capture.types import Floor
from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.priors.depth import FARTHEST, Measured, coverage, empty_map, frames_around, triangulate
from geodgs.priors.flow import Flow
from geodgs.priors.grids import filled, scattered
from geodgs.priors.tracks import follow

_REACH = 20  # frames to each side, at most
_WITNESSES = 0, 1, 2, 4, 7, 12, 20  # keyframes away, to each side
_POINT_BLUR = 5  # cells
_FLOOR_NOISES = 2.5  # within this many, a surface is taken for the floor
_FLOOR_SHIFT, _WIDEST_BASELINE = (
    0.002,
    0.5,
)  # of the long side: how far that may move it in a picture
_THICKEST_FLOOR = 0.12  # of the inverse depth at the subject


def clear_of(mask: np.ndarray, camera: Camera) -> np.ndarray:
    """The cells that are not on the subject, nor beside it."""
    return cv2.dilate(coverage(mask, empty_map(camera)), np.ones((3, 3))) < 0.1


def triangulated(
    frame: int, cameras: Sequence[Camera], flows: Sequence[Flow], clear: Sequence[np.ndarray]
) -> Measured:
    grid = empty_map(cameras[frame])
    tracks = follow(
        flows, frame, grid.centres().reshape(-1, 2), frames_around(frame, cameras, _REACH)
    )
    # A track that comes near the subject is dragged along by it.
    pairs, own = zip(tracks.frames, tracks.xy, strict=True), frame - tracks.frames.start
    free = np.array([replace(grid, values=clear[i]).at(xy) for i, xy in pairs])
    for half in free[own:], free[own::-1]:
        np.minimum.accumulate(half, out=half)
    found = triangulate(replace(tracks, seen=tracks.seen * free), cameras)
    inverse, sure = (x.reshape(grid.values.shape).astype(np.float32) for x in found)
    return Measured(inverse, (2 * sure).clip(max=1) ** 2 * clear[frame])


def _seen(points: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    xy, depths = camera.project(points)
    shown = camera.sees(xy, depths)
    return xy[shown], 1 / depths[shown]


def tied_to_points(own: Measured, camera: Camera, points: np.ndarray) -> Measured:
    """Chained flow drifts over whole regions, and the solve's points do not."""
    grid, (xy, inverse) = empty_map(camera), _seen(points, camera)
    misses = inverse - replace(grid, values=own.inverse).at(xy)
    weights = replace(grid, values=own.sure).at(xy)
    if (weights > 0).sum() < 20:
        return own
    usual = np.median(misses[weights > 0])
    noise = 3 * np.median(np.abs(misses - usual)[weights > 0]) + 1e-6
    weights = (weights > 0) / (1 + ((misses - usual) / noise) ** 2) ** 2  # some points are hidden
    return replace(own, inverse=own.inverse + scattered(grid, xy, misses, weights, _POINT_BLUR))


def floor_inverse(floor: Floor, camera: Camera) -> np.ndarray:
    """The floor's inverse depth in each cell, which is negative above the horizon."""
    rays = camera.rays(empty_map(camera).centres()) @ np.array(camera.camera_to_world)[:3, :3].T
    return (-(rays @ floor.up) / max(floor.height(camera.position), 1e-3)).astype(np.float32)


def _as_seen(other: Measured, its_camera: Camera, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """What `camera` would see of another's map: the nearest of it in each cell."""
    grid, known = empty_map(camera), other.sure > 0
    depths = 1 / other.inverse[known].clip(min=1 / FARTHEST)
    xy, z = camera.project(its_camera.unproject(empty_map(its_camera).centres()[known], depths))
    shown = np.flatnonzero(camera.sees(xy, z))
    shown = shown[np.argsort(-z[shown])]
    inverse, sure = np.zeros((2, *grid.values.shape), np.float32)
    columns, rows = grid.cells(xy[shown]).T
    inverse[rows, columns], sure[rows, columns] = 1 / z[shown], other.sure[known][shown]
    return inverse, sure


def agreed(frame: int, cameras: Sequence[Camera], keyframes: Mapping[int, Measured]) -> Measured:
    """The weighted median of keyframes near and far, which outvotes what the others saw through."""
    keys = [*keyframes]
    own = int(np.abs(np.subtract(keys, frame)).argmin())
    chosen = [keys[i] for i in range(len(keys)) if abs(i - own) in _WITNESSES]
    seen = [_as_seen(keyframes[i], cameras[i], cameras[frame]) for i in chosen]
    inverse, sure = np.array(seen).transpose(1, 0, 2, 3)
    sure /= 1 + np.abs(np.subtract(chosen, frame, dtype=np.float32))[:, None, None] / 30
    order = inverse.argsort(0)
    totals = np.take_along_axis(sure, order, 0).cumsum(0)
    middle = np.take_along_axis(order, (totals >= totals[-1] / 2).argmax(0)[None], 0)
    return Measured(np.take_along_axis(inverse, middle, 0)[0], totals[-1])


def floor_tolerance(floor: Floor, cameras: Sequence[Camera], maps: Sequence[Measured]) -> float:
    """In inverse depth: what the ground's noise calls for, as far as the pictures allow it."""
    misses, most = [], _THICKEST_FLOOR / CAMERA_DISTANCE
    for camera, own in zip(cameras, maps, strict=True):
        plane = floor_inverse(floor, camera)
        misses.append((own.inverse - plane)[(plane > 0.3 / CAMERA_DISTANCE) & (own.sure > 0)][::7])
    every, noise = np.abs(np.concatenate(misses)), most
    for _ in range(5):
        noise = min(1.5 * np.median(np.r_[every[every < 3 * noise], noise]), most)
    eyes = np.array([camera.position for camera in cameras])
    baseline = min(np.linalg.norm(np.ptp(eyes, axis=0)), _WIDEST_BASELINE) + 1e-9
    shift = _FLOOR_SHIFT * max(cameras[0].width, cameras[0].height) / cameras[0].fx
    return float(min(_FLOOR_NOISES * noise, shift / baseline)) + 1e-6


def completed(own: Measured, plane: np.ndarray | None, tolerance: float) -> np.ndarray:
    """Depth in every cell. What cannot be told from the floor, whose map is `plane`, lies in it."""
    if own.sure.max() < 1e-4:
        inverse = np.full_like(own.inverse, 1 / (1.5 * CAMERA_DISTANCE))
        return 1 / (inverse if plane is None else np.maximum(inverse, plane))
    known = (own.sure / np.quantile(own.sure[own.sure > 0], 0.4)).clip(max=1) ** 2
    base = np.float32(0) if plane is None else plane.clip(min=0)
    above = cv2.medianBlur(filled(own.inverse - base, known), 3)
    if plane is not None:
        share = np.abs(cv2.GaussianBlur(above, (0, 0), 1)) / tolerance
        share[above < 0] *= cv2.blur(own.sure, (5, 5))[above < 0].clip(max=1)  # a pit needs proof
        above *= np.where(plane > 0, (2 * share - 2).clip(0, 1), 1)
    return 1 / (base + above).clip(min=1 / FARTHEST)
