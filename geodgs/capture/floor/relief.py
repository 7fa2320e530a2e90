"""A slight move measures only differences of inverse depth: a turn would explain the rest.

Its solve therefore often has too flat a relief, in which the ground rises like a ramp. These are
the deeper scenes that fit the pictures nearly as well.
"""

from dataclasses import dataclass

import numpy as np

from geodgs.geometry.camera import Camera, unit

_STEPS = 0.3, 0.5, 0.65, 0.75, 0.83, 0.9, 0.95, 1.0  # of the farthest points' inverse distance
_FARTHEST = 25  # times the usual distance


@dataclass(frozen=True)
class Relief:
    solved: np.ndarray  # (N, 3) points
    points: np.ndarray

    def camera(self, camera: Camera) -> tuple[Camera, float]:
        """Turned to see `points` where it saw the solved ones, and its typical miss in pixels."""
        is_seen = camera.sees(*camera.project(self.solved))
        if is_seen.sum() < 3 or self.points is self.solved:
            return camera, 0
        old, new = (unit(each[is_seen] - camera.position) for each in (self.solved, self.points))
        left, _, right = np.linalg.svd(new.T @ old)
        turn = left * [1, 1, np.linalg.det(left @ right)] @ right
        miss = camera.fx * np.linalg.norm(old @ turn.T - new, axis=1).mean()
        return camera.turned(turn, camera.position), float(miss)


def reliefs(points: np.ndarray, eye: np.ndarray) -> list[Relief]:
    """The solved one, and then ever deeper ones."""
    inverse = 1 / np.linalg.norm(points - eye, axis=1, keepdims=True)
    found = [Relief(points, points)]
    for step in _STEPS:
        less = inverse - step * np.quantile(inverse, 0.03)
        less = less.clip(min=np.median(less) / _FARTHEST + 1e-9)
        found.append(Relief(points, eye + (points - eye) * inverse / less))
    return found
