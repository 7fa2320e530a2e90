"""Where in the hull a pixel's surface is: where the nearest other views show the same colour."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from geodgs.geometry.camera import Camera
from geodgs.priors.grids import Grid
from geodgs.priors.rig.hull import project

_SHARES = np.linspace(0, 0.8, 17)  # of the way through the hull
_USUAL_SHARE = 0.12
_COMPARED = 3  # views
_WORST = 40.0  # levels: a view that differs by more sees something else
_PULL = 8.0  # levels, for the whole way through the hull
_POOLED = 14  # neighbouring pixels
_WIDEST = np.cos(np.radians(65))


@dataclass(frozen=True)
class Picture:
    camera: Camera
    colours: Grid  # a little blurred, and at the rig's common exposure


def matched_depths(
    own: Picture, others: Sequence[Picture], xy: np.ndarray, front: np.ndarray, back: np.ndarray
) -> np.ndarray:
    depths = front[:, None] + (back - front)[:, None] * _SHARES
    points = own.camera.unproject(xy[:, None], depths).astype(np.float32)
    rays, colours, likeness = own.camera.bearings(xy), own.colours.at(xy), []
    for other in others:
        pixels, ahead = other.camera.project(points[:, 2])
        cosines = (rays * other.camera.bearings(pixels)).sum(1)
        likeness.append(np.where(other.camera.sees(pixels, ahead), cosines, -1))
    bar = np.sort(likeness, axis=0)[-min(_COMPARED, len(others))].clip(min=_WIDEST)
    costs, counts = np.zeros(depths.shape), np.zeros(len(xy))
    for other, cosines in zip(others, likeness, strict=True):
        if (chosen := cosines >= bar).any():
            x, y, _ = project(other.camera, points[chosen].reshape(-1, 3).T)
            seen = other.colours.at(np.c_[x, y]).reshape(-1, len(_SHARES), 3)
            errors = np.abs(seen - colours[chosen, None]) @ np.full(3, 1 / 3, np.float32)
            costs[chosen] += np.minimum(errors, _WORST)
            counts += chosen
    costs /= counts.clip(min=1)[:, None]
    near = KDTree(points[:, 0]).query(points[:, 0], range(1, min(_POOLED, len(xy)) + 1))[1]
    pooled = 0.2 * costs + 0.8 * costs[near].mean(1) + _PULL * np.abs(_SHARES - _USUAL_SHARE)
    return depths[np.arange(len(xy)), pooled.argmin(1)]
