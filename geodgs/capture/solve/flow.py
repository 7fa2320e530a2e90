"""Following points from frame to frame, and choosing keyframes by how far they went."""

from functools import partial

import cv2
import numpy as np

from geodgs.capture.solve.types import GreyFrames
from geodgs.io.cache import Arrays
from geodgs.progress import Progress, Reporter

_KEYFRAMES = 40  # about this many, unless the camera moves fast or the clip is long
_LONGEST_GAP = 8
_KEYFRAME_SHIFT = 0.06  # of the long side
_ROUND_TRIP_PX = 0.7


def follow(before: np.ndarray, after: np.ndarray, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the points went, and which of them can be followed back to where they were."""
    if not len(xy):
        return xy, np.zeros(0, bool)

    def step(a: np.ndarray, b: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        end, found, _ = cv2.calcOpticalFlowPyrLK(
            a, b, start, start.copy(), winSize=(15, 15), maxLevel=4
        )
        return end, found.ravel() > 0

    start = (xy - 0.5).astype(np.float32)
    there, found = step(before, after, start)
    back, found_back = step(after, before, there)
    kept = found & found_back & (np.linalg.norm(back - start, axis=1) < _ROUND_TRIP_PX)
    return there.astype(float) + 0.5, kept


def _travel(views: GreyFrames, frame: int) -> Arrays:
    """How far the background went since the frame before, in long sides; infinite if it is lost."""
    before, mask = views.planes(frame - 1)
    corners = cv2.goodFeaturesToTrack(before, 150, 0.005, max(views.size) / 30, mask=mask)
    xy = np.zeros((0, 2)) if corners is None else corners.reshape(-1, 2) + 0.5
    moved, kept = follow(before, views.grey(frame), xy)
    shifts = np.linalg.norm(moved - xy, axis=1)[kept] if kept.sum() > 0.4 * len(kept) else np.inf
    return {"shift": np.array(np.median(shifts) / max(views.size))}


def choose_keyframes(views: GreyFrames, report: Reporter) -> tuple[list[int], bool]:
    """Also tells whether the frames flow into each other, as a video's do and photographs don't."""
    gap = min(-(-views.count // _KEYFRAMES), _LONGEST_GAP)
    keyframes, flowing, travelled = [0], 0, 0.0
    for frame in range(1, views.count):
        report(Progress("track", frame, views.count))
        shift = views.cache.remember(partial(_travel, views, frame), "travel", frame)["shift"]
        travelled += float(shift)
        if np.isfinite(shift):
            flowing += 1
        else:  # only matching can cross this step, so both its ends are keyframes
            keyframes.append(frame - 1)
        if travelled > _KEYFRAME_SHIFT or frame - keyframes[-1] >= gap:
            keyframes.append(frame)
            travelled = 0
    return sorted({*keyframes, views.count - 1}), flowing > 0.75 * (views.count - 1)
