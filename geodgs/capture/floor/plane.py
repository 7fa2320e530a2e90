"""The floor among the points of a solve."""

from collections.abc import Callable

import numpy as np

from geodgs.capture.types import Floor
from geodgs.geometry.camera import unit

_TRIALS, _MOST_POINTS = 1500, 2000
_THICKNESS = 0.01  # of a point's distance from the cameras
_LEAST_SHARE = 0.06  # of the points, for a floor that is as level as can be
_SHARE_WEIGHT = 5.0  # against the cost of a tilt


def find_plane(
    points: np.ndarray,
    is_underfoot: np.ndarray,
    eyes: np.ndarray,
    tilt_cost: Callable[[np.ndarray], np.ndarray],
) -> tuple[Floor, float]:
    """The full and level plane that the cameras are above. Points underfoot count for half.

    Returns its cost too, which is zero for one that is level and just full enough to believe.
    """
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(points))[:_MOST_POINTS]
    points, is_underfoot, eye = points[chosen], is_underfoot[chosen], eyes.mean(0)
    weights = 1 / len(points) + is_underfoot / max(is_underfoot.sum(), 30)
    weights /= weights.sum()
    slack = _THICKNESS * np.linalg.norm(points - eye, axis=1)
    a, b, c = points[rng.choice(len(points), (3, _TRIALS), p=weights)]
    normals = unit(np.cross(b - a, c - a))
    normals *= np.sign(((eye - a) * normals).sum(1, keepdims=True))
    levels = (normals * a).sum(1, keepdims=True)
    heights = (normals @ points.T - levels) / slack
    shares = (1 / (1 + heights**2) - 0.5 * (heights < -5)) @ weights
    shares *= (normals @ eyes.T > levels).all(1) & normals.any(1)
    costs = tilt_cost(normals) - _SHARE_WEIGHT * np.log(shares.clip(min=1e-9) / _LEAST_SHARE)
    normal, misses = normals[costs.argmin()], heights[costs.argmin()]
    for _ in range(5):
        pull = weights / (slack * (1 + misses**2)) ** 2
        centre = pull @ points / pull.sum()
        fitted = np.linalg.eigh((points - centre).T * pull @ (points - centre))[1][:, 0]
        normal = fitted * np.sign(fitted @ normal)
        misses = (points - centre) @ normal / slack
        misses /= np.clip(2 * np.median(np.abs(misses[np.abs(misses) < 1.5])), 0.1, 1)
    return Floor(normal, float(centre @ normal)), float(costs.min())
