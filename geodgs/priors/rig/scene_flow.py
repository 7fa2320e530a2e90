"""How points of the subject move in space, from their optical flow in the views that see them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from geodgs.geometry.camera import Camera
from geodgs.priors.grids import Grid, box_around, resized

_FLOW_PIXELS = 30_000  # at most, in the subject's box
_SMALLEST = 32  # px a side, for DIS
_CELLS = 64  # of the depth buffer, across the picture
_THICKNESS = 0.25  # how far behind the nearest point of its cell a point is still seen
_TOLERANCES = 0.2, 0.05, 0.02, 0.01  # for a ray's miss, in each round
_DAMPING = 0.01  # of one view's weight, against motion that no view measures


@dataclass(frozen=True)
class Step:
    """One camera, from a picture to another."""

    before: Camera
    after: Camera
    flow: Grid  # in pixels
    share: float = 1  # of the flow that falls into the step between the moments


def cut_out_flow(*frames: tuple[np.ndarray, np.ndarray]) -> Grid | None:
    """Between two (RGBA, mask) pairs. On a flat ground, the background drags nothing along."""
    if not (solid := (frames[0][1] | frames[1][1]) > 127).any():
        return None
    left, top, right, bottom = box_around(solid, 12)
    box, size = np.s_[top:bottom, left:right], np.array([right - left, bottom - top])
    shrink = min(np.sqrt(_FLOW_PIXELS / size.prod()), 0.6)
    small, greys = tuple(np.maximum(size * shrink, _SMALLEST).astype(int).tolist()), []
    for rgba, mask in frames:
        grey = cv2.cvtColor(np.ascontiguousarray(rgba[box]), cv2.COLOR_RGBA2GRAY)
        greys.append(resized(cv2.multiply(grey // 4 * 3 + 64, mask[box], scale=1 / 255), small))
    method = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    method.setFinestScale(0)
    method.setVariationalRefinementIterations(0)
    step = size / small
    return Grid(method.calc(*greys, None) * np.float32(step), np.array([left, top]), step)  # type: ignore[call-overload]


def _visible(camera: Camera, xy: np.ndarray, depths: np.ndarray) -> np.ndarray:
    inside, size = camera.sees(xy, depths), camera.width / _CELLS
    nearest = np.full((int(camera.height / size) + 1, _CELLS + 1), np.inf, np.float32)
    columns, rows = (xy[inside] / size).astype(int).T
    np.minimum.at(nearest, (rows, columns), depths[inside].astype(np.float32))
    inside[inside] = (
        depths[inside] < cv2.erode(nearest, np.ones((2, 2)))[rows, columns] + _THICKNESS
    )
    return inside


def scene_flow(points: np.ndarray, steps: Sequence[Step]) -> np.ndarray:
    """(N, 3) shifts, which take each point to where its flowed rays meet."""
    found = []
    for step in steps:
        xy, depths = step.before.project(points)
        seen = np.flatnonzero(_visible(step.before, xy, depths))
        rays = step.after.bearings(xy[seen] + step.flow.at(xy[seen]))
        across = np.eye(3) - rays[:, :, None] * rays[:, None]
        gaps = np.einsum("nij,nj->ni", across, step.after.position - points[seen]) * step.share
        found.append((seen, across, gaps))
    shifts = np.zeros_like(points)
    if not found:
        return shifts
    owner, across, gaps = map(np.concatenate, zip(*found, strict=True))
    weights = np.ones(len(owner))

    def total(rows: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(owner, weights * row, len(points)) for row in rows.T]).T

    for tolerance in _TOLERANCES:
        system = total(across.reshape(-1, 9)).reshape(-1, 3, 3) + _DAMPING * np.eye(3)
        shifts = np.linalg.solve(system, total(gaps)[..., None])[..., 0]
        misses = np.einsum("nij,nj->ni", across, shifts[owner]) - gaps
        weights = 1 / (1 + np.square(misses).sum(1) / tolerance**2)
    return shifts
