"""Following points of the background from frame to frame."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from geodgs.capture.solve.matching import homography
from geodgs.capture.solve.patches import Patches, correlations
from geodgs.capture.solve.types import MIN_MATCHES, GreyFrames, Tracks
from geodgs.progress import Progress, Reporter

_CELLS = (
    28  # along the long side; each gets a track, so that a bold subject cannot outvote the rest
)
_MIN_CELL_PX = 10
_BORDER_PX = 7
_MIN_CORNER = 2e-5  # OpenCV's smaller eigenvalue: about what compression leaves in a clear sky
_ROUND_TRIP_PX = 0.7
_MIN_CORRELATION = 0.7
_ALIGNED_CORRELATION = 0.9
_MAX_STRETCH = 0.7
_LINKED_SHARE = 0.12  # of the points: fewer may be a caption, or chance
_SAMPLED_STEPS = 16
_NO_POINTS = np.zeros((0, 2))
_LUCAS_KANADE: dict[str, Any] = {
    "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 0.02),
    "flags": cv2.OPTFLOW_USE_INITIAL_FLOW,
    "minEigThreshold": 1e-5,  # low, for blurred frames
}
_KEYFRAMES = 30  # about this many, unless the camera moves fast or the clip is long
_LONGEST_GAP = 8
_KEYFRAME_SHARE = 0.6
_KEYFRAME_SHIFT = 0.1  # of the long side


def _cell(grey: np.ndarray) -> int:
    return max(max(grey.shape) // _CELLS, _MIN_CELL_PX)


def _uncrowded(grey: np.ndarray, ids: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Which tracks are among the two oldest of their cells."""
    cell = (xy // _cell(grey)) @ [1, grey.shape[1]]
    order, kept = np.lexsort((ids, cell)), np.empty(len(ids), bool)
    kept[order] = np.arange(len(ids)) - np.searchsorted(cell[order], cell[order]) < 2
    return kept


def corners(
    grey: np.ndarray, background: np.ndarray | None = None, taken: np.ndarray = _NO_POINTS
) -> np.ndarray:
    """The best corner of each cell that has none of the points `taken`."""
    cell = _cell(grey)
    strength = cv2.cornerMinEigenVal(grey, 7)
    strength *= strength >= cv2.dilate(strength, np.ones((3, 3), np.uint8))
    if background is not None:
        strength *= background
    for x, y in taken.astype(int):
        cv2.circle(strength, (x, y), 2 * cell // 3, 0, -1)
    inner = strength[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]
    if not inner.size:
        return _NO_POINTS
    inner = np.pad(inner, [(0, -side % cell) for side in inner.shape])
    rows, columns = (side // cell for side in inner.shape)
    cells = inner.reshape(rows, cell, columns, cell).swapaxes(1, 2).reshape(rows, columns, -1)
    is_free = cells.max(2) > _MIN_CORNER
    x, y = ((taken - _BORDER_PX) // cell).astype(int).clip(0, [columns - 1, rows - 1]).T
    is_free[y, x] = False
    down, across = np.divmod(cells.argmax(2)[is_free], cell)
    return np.argwhere(is_free)[:, ::-1] * cell + np.c_[across, down] + _BORDER_PX + 0.5


def _lucas_kanade(
    before: np.ndarray, after: np.ndarray, xy: np.ndarray, guess: np.ndarray, levels: int, side: int
) -> tuple[np.ndarray, np.ndarray]:
    """Where the points went, and which of them look the same there and can be followed back."""
    if not len(xy):
        return xy, np.zeros(0, bool)

    def step(a: np.ndarray, b: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        start, end = ((points - 0.5).astype(np.float32) for points in (start, end))
        end, found, _ = cv2.calcOpticalFlowPyrLK(
            a, b, start, end, **_LUCAS_KANADE, winSize=(side, side), maxLevel=levels
        )
        return np.where(found > 0, end + 0.5, -1e3)

    there = step(before, after, xy, guess)
    back = step(after, before, there, there + xy - guess)
    kept = np.linalg.norm(back - xy, axis=1) < _ROUND_TRIP_PX
    return there, kept & (correlations(before, xy, after, there) > _MIN_CORRELATION)


def _is_linked(kept: np.ndarray) -> bool:
    return bool(kept.sum() >= max(MIN_MATCHES, _LINKED_SHARE * len(kept)))


def follow(before: np.ndarray, after: np.ndarray, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the points went, and which were found. A fast or blurred step gets more effort."""
    there, kept = _lucas_kanade(before, after, xy, xy, 4, 15)
    if kept.sum() < 0.75 * len(kept) and min(before.shape) >= 32:
        dense = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        flow = dense.calc(before, after, None)  # type: ignore[call-overload]
        lost = xy[~kept]
        guess = lost + flow[lost[:, 1].astype(int), lost[:, 0].astype(int)]
        there[~kept], kept[~kept] = _lucas_kanade(before, after, lost, guess, 1, 25)
    return there, kept


def _follow_far(
    before: np.ndarray, after: np.ndarray, xy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `follow`, also across a step that only matching can cross."""
    there, kept = follow(before, after, xy)
    if kept.sum() < 0.3 * len(kept) and (warp := homography(before, after)) is not None:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        near, found = follow(
            before, cv2.warpPerspective(after, warp, before.shape[::-1], flags=flags), xy
        )
        if found.sum() > kept.sum():
            return cv2.perspectiveTransform(near[None] - 0.5, warp)[0] + 0.5, found
    return there, kept


def flows(views: GreyFrames) -> bool:
    """Whether the frames flow into each other, as a video's do and photographs don't."""
    shares = []
    for frame in np.unique(np.linspace(1, views.count - 1, _SAMPLED_STEPS).astype(int)).tolist():
        before = views.grey(frame - 1)
        if len(xy := corners(before)[::3]):
            shares.append(follow(before, views.grey(frame), xy)[1].mean())
    return not shares or bool(np.median(shares) > 0.4)


@dataclass
class _Live:
    """The tracks that are alive in the latest frame."""

    grey: np.ndarray
    ids: np.ndarray
    patches: Patches

    def advanced(self, grey: np.ndarray) -> "_Live | None":
        """None if this picture does not follow from the latest."""
        there, kept = _follow_far(self.grey, grey, self.patches.xy)
        if not _is_linked(kept):
            return None
        kept &= ((there > _BORDER_PX) & (there < np.array(grey.shape[::-1]) - _BORDER_PX)).all(1)
        ids, patches, there, smooth = self.ids[kept], self.patches[kept], there[kept], _smooth(grey)
        likeness = patches.align(smooth, there)
        agrees = np.linalg.norm(patches.xy - there, axis=1) < 1
        holds = agrees & (likeness > _ALIGNED_CORRELATION) & (patches.stretch < _MAX_STRETCH)
        # Blur changes every patch at once. One that changes alone is being covered up.
        usual = np.median(1 - likeness) if len(ids) else 0
        renewed = ~holds & (1 - likeness < max(1 - _MIN_CORRELATION, 3 * usual))
        xy = np.where((agrees & (likeness > 0.8))[:, None], patches.xy, there)[renewed]
        return _Live(
            grey, np.r_[ids[holds], ids[renewed]], patches[holds] + Patches.cut(smooth, xy)
        )


def _smooth(grey: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 0.7)


def track(views: GreyFrames, longest_gap: int, report: Reporter) -> Tracks:
    """Tracks pass over up to `longest_gap` frames that do not follow, such as a flash."""
    rows, count, live, frame = [], 0, None, 0
    while frame < views.count:
        report(Progress("track", frame, views.count))
        grey, background = views.planes(frame)
        advanced = None
        for later in range(frame, min(frame + longest_gap + 1, views.count)):
            if live and (advanced := live.advanced(views.grey(later) if later > frame else grey)):
                frame, grey, background = later, *views.planes(later)
                break
        ids, patches = np.zeros(0, int), Patches.cut(grey, _NO_POINTS)
        if advanced:
            ids, patches = advanced.ids, advanced.patches
        kept = _uncrowded(grey, ids, patches.xy)
        if background is not None:
            x, y = patches.xy.astype(int).T
            kept &= background[y, x] > 0
        ids, patches = ids[kept], patches[kept]
        born = corners(grey, background, patches.xy)
        ids, count = np.r_[ids, count + np.arange(len(born))], count + len(born)
        patches += Patches.cut(_smooth(grey), born)
        live = _Live(grey, ids, patches) if len(ids) >= MIN_MATCHES else None
        rows.append((np.full(len(ids), frame), ids, patches.xy.copy()))
        frame += 1
    return Tracks(*map(np.concatenate, zip(*rows, strict=True)))


def choose_keyframes(tracks: Tracks, size: tuple[int, int]) -> np.ndarray:
    """Frames far enough apart to measure depth, and near enough to share most of their tracks."""
    frames = tracks.frames.tolist()
    gap, keyframes = min(-(-len(frames) // _KEYFRAMES), _LONGEST_GAP), frames[:1]
    for frame, following in pairwise(frames[1:]):
        shifts = np.linalg.norm(tracks.shifts(keyframes[-1], following), axis=1)
        if (
            following - keyframes[-1] > gap
            or len(shifts) <= _KEYFRAME_SHARE * len(tracks.at(keyframes[-1]).track)
            or np.median(shifts) > _KEYFRAME_SHIFT * max(size)
        ):
            keyframes.append(frame)
    return np.unique(np.array(keyframes + frames[-1:], int))
