"""A solve has no origin or size of its own. These are the ones that it is stored with."""

import numpy as np

from geodgs.capture.solve.types import in_camera
from geodgs.capture.types import SUBJECT_DISTANCE
from geodgs.geometry.camera import unit


def _looked_at(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    targets = []
    for pose in poses:
        local = in_camera(points, pose)
        central = np.argsort(-unit(local)[:, 2])[: max(len(points) // 20, 5)]
        targets.append(pose[:3, 3] + pose[:3, 2] * np.quantile(local[central, 2], 0.3))
    return np.median(targets, axis=0)


def placed(poses: np.ndarray, points: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The origin is what the cameras look at, and they are SUBJECT_DISTANCE from it."""
    middle = poses[len(poses) // 2]
    target = middle[:3, 3] + middle[:3, 2] if points is None else _looked_at(poses, points)
    scale = SUBJECT_DISTANCE / np.linalg.norm(poses[:, :3, 3] - target, axis=1).mean()
    moved = poses.copy()
    moved[:, :3, 3] = scale * (poses[:, :3, 3] - target)
    return moved, None if points is None else scale * (points - target)
