"""Poses for the frames between keyframes, from the keyframes' points followed into them."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from geodgs.capture.solve.flow import follow
from geodgs.capture.solve.matching import MIN_MATCHES
from geodgs.capture.solve.types import GreyFrames, Model, in_camera
from geodgs.io.cache import Arrays
from geodgs.progress import Progress, Reporter

_ANCHORS = 400
_INLIER_PX = 2.0
_Sighting = tuple[np.ndarray, np.ndarray]  # (N, 3) points and their (N, 2) pixels


def _followed(
    views: GreyFrames, model: Model, keyframe: int, frames: range
) -> Iterator[tuple[int, _Sighting]]:
    points = np.random.default_rng(0).permutation(model.anchors[keyframe])[:_ANCHORS]
    # Starting from the projections, not the features, the path meets the keyframe without a jolt.
    xy = model.lens.project(in_camera(points, model.poses[keyframe]))
    before = views.grey(keyframe)
    for frame in frames:
        after = views.grey(frame)
        xy, kept = follow(before, after, xy)
        points, xy, before = points[kept], xy[kept], after
        yield frame, (points, xy)


def _fit(
    model: Model, start: np.ndarray, sightings: list[tuple[_Sighting, float]]
) -> np.ndarray | None:
    points, xy = (np.concatenate([seen[i] for seen, _ in sightings]) for i in (0, 1))
    if len(points) < MIN_MATCHES:
        return None
    weights = np.concatenate([np.full(len(seen[0]), weight) for seen, weight in sightings])
    depth = np.median(in_camera(points, start)[:, 2])

    def pose(change: np.ndarray) -> np.ndarray:
        step = np.eye(4)
        step[:3, :3] = Rotation.from_rotvec(change[:3]).as_matrix()
        step[: len(change) - 3, 3] = depth * change[3:]
        return start @ step

    def miss(change: np.ndarray, trust: np.ndarray) -> np.ndarray:
        return ((model.lens.project(in_camera(points, pose(change))) - xy) * trust[:, None]).ravel()

    change, misses = np.zeros(3 if model.points is None else 6), np.zeros(len(points))
    for scale in (np.inf, 8, 3, 1, 1):  # reweighting to a Cauchy loss that tightens
        trust = np.sqrt(weights / (1 + (misses / scale) ** 2))
        change = least_squares(miss, change, method="lm", args=(trust,), ftol=1e-3).x
        misses = np.linalg.norm(miss(change, np.ones(len(points))).reshape(-1, 2), axis=1)
    return pose(change) if (misses < _INLIER_PX).sum() >= MIN_MATCHES else None


def _between(views: GreyFrames, model: Model, left: int, right: int, report: Reporter) -> Arrays:
    between, poses = range(left + 1, right), {}
    sides = {
        keyframe: dict(_followed(views, model, keyframe, frames))
        for keyframe, frames in ((left, between), (right, between[::-1]))
        if keyframe in model.poses
    }
    for frame in between:
        report(Progress("localise", frame, views.count))
        nearest = min(sides, key=lambda keyframe: abs(keyframe - frame))
        sightings = [(seen[frame], 1 / abs(key - frame)) for key, seen in sides.items()]
        if (pose := _fit(model, model.poses[nearest], sightings)) is not None:
            poses[str(frame)] = pose
    return poses


def localise(views: GreyFrames, model: Model, report: Reporter) -> dict[int, np.ndarray]:
    """Camera to world, for every frame that can be posed."""
    poses = dict(model.poses)
    for left, right in pairwise([-1, *sorted(model.poses), views.count]):
        work = partial(_between, views, model, left, right, report)
        found = views.cache.remember(work, "between", left, model.error)
        poses |= {int(frame): pose for frame, pose in found.items()}
    return poses
