"""Where a frame moves in a way that the camera's own motion does not explain.

A homography explains a camera that turns. What it leaves is either an object or parallax, and two
things tell them apart: parallax runs along epipolar lines, and it changes gradually from the still
scene up to the edge of the picture, where an object's flow ends in a step all round.
"""

from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from geodgs.io.images import fit_within
from geodgs.priors.grids import length, resized, sample
from geodgs.priors.masks.regions import grown
from geodgs.priors.masks.take import Take, pixel_grid

_MAP_SIDE = 108
_GAPS = 2, 8  # frames between those compared; the second is for slow motion
_CLEAR_PX = 3.0  # motion that needs no longer gap
_NOISE_PX = 0.25
_SAMPLES = 1200
_LEAST_GAIN = 2.0  # grey levels
_MATCHED = 8.0


@dataclass(frozen=True)
class Motion:
    evidence: np.ndarray  # a small map from 0 to 1, over a half where something moves
    is_certain: bool  # no still scene could have made it


def centrality(shape: tuple[int, ...]) -> np.ndarray:
    """1 in the middle of a map, where shots keep their subject, and 0.1 in its corners."""
    y, x = (np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in shape)
    return np.exp(-1.5 * x - 0.8 * y[:, None])


def _fit_camera(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where a homography takes `start`, and how far `end` is from its epipolar lines."""
    # Mostly from the rim, so that a subject which fills the middle is not taken for the scene.
    weights = 1.15 - centrality(start.shape[:2]).ravel().astype(float)
    chosen = np.random.default_rng(0).choice(len(weights), _SAMPLES, p=weights / weights.sum())
    a, b = start.reshape(-1, 2)[chosen], end.reshape(-1, 2)[chosen]
    tolerance = 0.3 + 0.03 * float(np.median(length(b - a)))
    homography = fundamental = None
    with suppress(cv2.error):  # USAC raises on some points that fit no single model
        homography, _ = cv2.findHomography(a, b, cv2.USAC_DEFAULT, 2 * tolerance)
        fundamental, _ = cv2.findFundamentalMat(a, b, cv2.USAC_DEFAULT, tolerance, 0.99, 500)
    turned = end if homography is None else cv2.perspectiveTransform(start, homography)
    if fundamental is None:  # as when there is no parallax at all
        return turned, length(end - turned)
    lines = start @ fundamental[:, :2].T + fundamental[:, 2]
    distance = np.abs((lines[..., :2] * end).sum(-1) + lines[..., 2]) / (length(lines) + 1e-12)
    return turned, np.minimum(distance, length(end - turned))


def _steps_from_scene(residual: np.ndarray, start_cost: np.ndarray) -> np.ndarray:
    """The least sum of steps in `residual` on a path to each cell. Gentle slopes are free."""
    cells = np.arange(start_cost.size).reshape(start_cost.shape)
    steps = np.concatenate([length(np.diff(residual, axis=axis)).ravel() for axis in (0, 1)])
    costs = np.r_[np.maximum(steps - 2 * np.median(steps), 0), start_cost.ravel()] + 1e-6
    origin = cells.size
    tails = np.r_[cells[1:].ravel(), cells[:, 1:].ravel(), np.full(origin, origin)]
    heads = np.r_[cells[:-1].ravel(), cells[:, :-1].ravel(), cells.ravel()]
    graph = coo_array((costs, (tails, heads)), (origin + 1, origin + 1))
    return dijkstra(graph, directed=False, indices=origin)[:-1].reshape(cells.shape)


def _unexplained(take: Take, frame: int, other: int) -> np.ndarray:
    """Two maps, in pixels: motion that is probably an object's, and motion that must be.

    They are NaN at the rim that is out of the picture in the `other` frame.
    """
    size = fit_within(take.flow_size, min(_MAP_SIDE, max(take.flow_size) // 2))
    size = max(size[0], 8), max(size[1], 8)
    start = resized(pixel_grid(take.flow_size), size)
    end = take.follow(start, frame, other)
    turned, off_line = _fit_camera(start, end)
    off_plane = length(end - turned)
    parallax = float(np.median(off_plane))
    start_cost = np.minimum(off_plane, np.maximum(2 * off_line, off_plane - 15 * parallax))
    start_cost[2:-2, 2:-2] = off_plane[2:-2, 2:-2]
    likely = np.maximum(_steps_from_scene(end - turned, start_cost), off_line)
    # Without parallax in the scene, the epipolar lines are free to follow a rigid object.
    has_parallax = np.percentile(off_plane, 70) > max(4 * np.percentile(off_line, 70), _NOISE_PX)
    certain = off_line if has_parallax else likely

    def mismatch(moved: np.ndarray) -> np.ndarray:
        xy = pixel_grid(take.flow_size) + resized(moved - start, take.flow_size)
        change = take.grey(frame).astype(np.float32) - sample(take.grey(other), xy)
        return resized(np.abs(change - cv2.blur(change, (25, 25))), size)  # less a change of light

    # On a blank wall flow is a guess, which matches the pictures no better than the camera does.
    left_over = mismatch(end)
    gain = mismatch(turned) - np.minimum(left_over, _MATCHED)
    is_seen = cv2.dilate(gain, np.ones((7, 7), np.uint8)) > _LEAST_GAIN
    certain = certain * (np.median(left_over) < _MATCHED)  # photographs do not flow at all
    noise = 3 * np.median(off_line)
    maps = np.maximum(np.array([likely, certain], np.float32) - np.float32(noise), 0) * is_seen
    has_left = ((end < 0) | (end > np.subtract(take.flow_size, 1))).any(-1)
    maps[:, grown(has_left, 0.04)] = np.nan
    return maps


def _peak(values: np.ndarray) -> float:
    """The most that a patch of some size has, nearer the middle counting for more."""
    return float((cv2.medianBlur(values, 5) * centrality(values.shape)).max())


def find_motion(take: Take, frame: int) -> Motion:
    for gap in _GAPS:
        others = {max(frame - gap, 0), min(frame + gap, take.count - 1)}
        reach = max(abs(other - frame) for other in others)
        # Flow is wrong where the scene is about to be hidden, which differs on the two sides.
        sides = [_unexplained(take, frame, o) for o in others if 2 * abs(o - frame) >= reach]
        likely, certain = np.nan_to_num(np.fmin.reduce(sides))
        if (peak := _peak(likely)) > _CLEAR_PX:
            break
    evidence = likely**2 / (likely**2 + max(0.15 * peak, _NOISE_PX) ** 2)
    return Motion(evidence, _peak(certain) > 2 * _NOISE_PX)
