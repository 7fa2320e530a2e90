"""A solve has no up, origin or size of its own. This gives it ones that suit Blender."""

import numpy as np

from geodgs.capture.solve.bundle import unit
from geodgs.capture.solve.types import in_camera
from geodgs.capture.types import SUBJECT_DISTANCE
from geodgs.geometry.camera import held_up
from geodgs.geometry.lens import Distortion

_PLANE_TRIALS = 2000
_PLANE_THICKNESS = 0.01  # of the distance to the subject
_MIN_GROUND_SHARE = 0.08


def _ground(poses: np.ndarray, points: np.ndarray, distance: float) -> tuple[np.ndarray, float]:
    """Up, and the ground's height along it: the fullest plane that could be a floor."""
    rng, up = np.random.default_rng(0), held_up(poses)
    points = rng.permutation(points)[:2000]
    a, b, c = points[rng.integers(len(points), size=(3, _PLANE_TRIALS))]
    normals = unit(np.cross(b - a, c - a))
    normals *= np.sign(normals @ up)[:, None]
    levels = (normals * a).sum(1, keepdims=True)
    heights = (normals @ points.T - levels) / (_PLANE_THICKNESS * distance)
    is_floor = (
        (normals @ up > 0.4)
        & (np.abs(normals @ poses[:, :3, 0].T).mean(1) < 0.2)
        & (normals @ poses[:, :3, 3].T > levels).all(1)
        & ((heights < -5).mean(1) < 0.1)
    )
    on_plane = np.abs(heights[np.argmax(is_floor * (np.abs(heights) < 1).sum(1))]) < 1
    if not is_floor.any() or on_plane.mean() < _MIN_GROUND_SHARE or on_plane.sum() < 10:
        return up, float(np.quantile(points @ up, 0.02))
    centre = points[on_plane].mean(0)
    normal = np.linalg.svd(points[on_plane] - centre, full_matrices=False)[2][2]
    normal *= np.sign(normal @ up)
    return normal, float(centre @ normal)


def _looked_at(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    targets = []
    for pose in poses:
        local = in_camera(points, pose)
        central = np.argsort(-unit(local)[:, 2])[: max(len(points) // 20, 5)]
        targets.append(pose[:3, 3] + pose[:3, 2] * np.quantile(local[central, 2], 0.3))
    return np.median(targets, axis=0)


def placed(
    poses: np.ndarray, points: np.ndarray | None, lens: Distortion
) -> tuple[np.ndarray, np.ndarray | None]:
    """Z is up, the origin is on the ground under the subject, and the middle frame faces +Y."""
    middle = poses[len(poses) // 2]
    if points is None:  # nothing is measured: the subject stands on the picture's lower edge
        up, target, distance = held_up(poses), middle[:3, 3] + middle[:3, 2], 1.0
        level = min(target @ up - lens.height / 2 / lens.fy, middle[:3, 3] @ up)
    else:
        target = _looked_at(poses, points)
        distance = float(np.linalg.norm(poses[:, :3, 3] - target, axis=1).mean())
        up, level = _ground(poses, points, distance)
    origin, scale = target - up * (target @ up - level), SUBJECT_DISTANCE / distance
    ahead = unit(np.cross(up, middle[:3, 0]))
    axes = np.array([np.cross(ahead, up), ahead, up])
    moved = poses.copy()
    moved[:, :3, :3] = axes @ poses[:, :3, :3]
    moved[:, :3, 3] = scale * (poses[:, :3, 3] - origin) @ axes.T
    return moved, None if points is None else scale * (points - origin) @ axes.T
