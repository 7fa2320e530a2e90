"""From a moving camera's keyframes to its other frames, by following the points that they see."""

from collections.abc import Mapping
from itertools import pairwise

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from geodgs.capture.footage.clip import Clip
from geodgs.geometry.lens import Distortion

_FEWEST_POINTS, _MOST_ERROR_PX = 8, 2.0


def _posed(rows: np.ndarray, lens: Distortion, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From rows of a place and its point: camera to world, and the rows that agree with it."""
    if len(rows) < _FEWEST_POINTS:
        return guess, rows
    matrix = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])
    inverse, terms = np.linalg.inv(guess), np.zeros(4)
    start = cv2.Rodrigues(inverse[:3, :3])[0], inverse[:3, 3:].copy()
    is_found, turn, shift, kept = cv2.solvePnPRansac(
        rows[:, 2:].copy(), rows[:, :2].copy(), matrix, terms, *start, True, 100, _MOST_ERROR_PX
    )
    if not is_found or len(kept) < _FEWEST_POINTS:
        return guess, rows
    inverse[:3] = np.c_[cv2.Rodrigues(turn)[0], shift]
    return np.linalg.inv(inverse), rows[kept.ravel().astype(int)]


def _followed(rows: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    if not len(rows):
        return rows
    xy, is_found, _ = cv2.calcOpticalFlowPyrLK(before, after, np.float32(rows[:, :2] - 0.5), None)  # type: ignore[call-overload]
    return np.c_[xy + 0.5, rows[:, 2:]][is_found.ravel() > 0]


def every_pose(
    clip: Clip, lens: Distortion, keyframes: Mapping[int, tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """A keyframe has its pose, and rows of a place and its point. Beyond them the camera stays."""
    keys = sorted(keyframes)
    poses = np.array(
        [keyframes[keys[0 if i < keys[-1] else -1]][0] for i in range(len(clip.times))]
    )
    stream = clip.stream(range(keys[0], keys[-1] + 1), (lens.width, lens.height))
    pictures = (cv2.cvtColor(rgba, cv2.COLOR_RGBA2GRAY) for rgba in stream)
    before = next(pictures)
    for first, last in pairwise(keys):
        poses[first], rows = keyframes[first]
        for frame in range(first + 1, last + 1):
            rows = _followed(rows, before, before := next(pictures))
            poses[frame], rows = _posed(rows, lens, poses[frame - 1])
        # The drift is spread over the way, or the path would jolt at each keyframe.
        wanted, shares = keyframes[last][0], np.linspace(0, 1, last + 1 - first)[:, None]
        turn = Rotation.from_matrix(wanted[:3, :3] @ poses[last, :3, :3].T).as_rotvec()
        own = poses[first : last + 1]
        own[:, :3, 3] += shares * (wanted[:3, 3] - poses[last, :3, 3])
        own[:, :3, :3] = Rotation.from_rotvec(shares * turn).as_matrix() @ own[:, :3, :3]
    return poses
