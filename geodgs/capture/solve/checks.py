"""Reasons to stop with advice, rather than train on a bad solve."""

from collections.abc import Collection
from itertools import pairwise

import cv2
import numpy as np
from scipy import sparse
from scipy.ndimage import median_filter
from scipy.sparse.csgraph import connected_components

from geodgs.capture.footage.clip import name_spans, spans
from geodgs.capture.solve.flow import corners
from geodgs.capture.solve.types import MIN_MATCHES, GreyFrames, Tracks
from geodgs.capture.types import SUBJECT_DISTANCE
from geodgs.errors import GeodgsError

ADVICE = "film sharp, textured surroundings, mark what moves with --masks, or give --cameras"
_OTHER_SHOT_DETAIL = 0.15  # of its neighbours'
_ALIKE = 0.6  # correlation
_JUMP_SPEED = 8  # times the speed around it
_JUMP_LENGTH = 0.05 * SUBJECT_DISTANCE


def _slice(run: range) -> str:
    return f"--frames {run[0]}:{run[-1] + 1}" + (f":{run.step}" if run.step > 1 else "")


def _longest(frames: Collection[int], indices: range) -> range:
    return max(spans([indices[frame] for frame in sorted(frames)], indices.step), key=len)


def linked_frames(tracks: Tracks) -> np.ndarray:
    """The largest group of frames that shared tracks tie together."""
    if not len(tracks.frame):
        return tracks.frame
    order = np.argsort(tracks.track, kind="stable")
    frame, track = tracks.frame[order], tracks.track[order]
    shared = sparse.csr_array((frame.max() + 1,) * 2)
    for step in (1, 2, 3):  # all pairs along a long track would be too many
        same = track[step:] == track[:-step]
        ends = frame[:-step][same], frame[step:][same]
        shared += sparse.csr_array((np.ones(same.sum()), ends), shape=shared.shape)
    groups = connected_components(shared >= MIN_MATCHES, directed=False)[1]
    largest = np.flatnonzero(groups == np.bincount(groups).argmax())
    return largest if len(largest) > 1 else largest[:0]


def _is_other_shot(grey: np.ndarray, neighbours: list[np.ndarray]) -> bool:
    """A flash or a blur still looks like its neighbours from afar; a covered lens has no detail."""

    def outline(picture: np.ndarray) -> np.ndarray:
        small = cv2.resize(picture, (64, 64), interpolation=cv2.INTER_AREA).astype(np.float32)
        return cv2.GaussianBlur(small, (0, 0), 1) - cv2.GaussianBlur(small, (0, 0), 4)

    def detail(picture: np.ndarray) -> float:
        return float(np.abs(cv2.Laplacian(picture, cv2.CV_32F)).mean())

    middle = outline(grey)[8:-8, 8:-8]
    return all(
        detail(grey) > _OTHER_SHOT_DETAIL * detail(other)
        and cv2.matchTemplate(outline(other), middle, cv2.TM_CCOEFF_NORMED).max() < _ALIKE
        for other in neighbours
    )


def require_one_shot(
    views: GreyFrames, linked: np.ndarray, longest_gap: int, indices: range
) -> None:
    """Up to `longest_gap` frames between linked ones may be lost, unless they show another shot."""
    if not len(linked):
        found = [len(corners(views.grey(frame))) for frame in (0, views.count // 2)]
        is_blank = max(found) < MIN_MATCHES
        cause = "the clip is featureless" if is_blank else "no two frames share enough features"
        raise GeodgsError(f"the camera cannot be found, because {cause}: {ADVICE}")
    posed = set(linked.tolist())
    for before, after in pairwise([-1, *linked.tolist(), views.count]):
        gap, sides = range(before + 1, after), [side for side in (before, after) if side in posed]
        edges = [gap[0] if side == before else gap[-1] for side in sides] if gap else []
        if any(_is_other_shot(views.grey(e), [views.grey(side) for side in sides]) for e in edges):
            raise GeodgsError(
                f"the clip has a cut: frames {name_spans([indices[gap.start : gap.stop]])} are of "
                f"another shot; train on one shot, with {_slice(_longest(linked, indices))}"
            )
        if len(sides) == 2 and len(gap) <= longest_gap:
            posed.update(gap)
    require_posed(posed, indices)


def require_posed(posed: Collection[int], indices: range) -> None:
    """`posed` counts along `indices`; the message speaks of the source's frame numbers."""
    lost = [index for frame, index in enumerate(indices) if frame not in posed]
    if not lost:
        return
    longest = _longest(posed, indices)
    keep = f"train on the part that works with {_slice(longest)}, or " if len(longest) > 2 else ""
    raise GeodgsError(
        f"the camera was found in only {len(posed)} of {len(indices)} frames, not in "
        f"{name_spans(spans(lost, indices.step))} (a cut, blur or too little texture): "
        f"{keep}{ADVICE}"
    )


def require_no_jump(eyes: np.ndarray, times: np.ndarray, indices: range) -> None:
    steps = np.linalg.norm(np.diff(eyes, axis=0), axis=1)
    speeds = steps / np.diff(times)
    jumps = (steps > _JUMP_LENGTH) & (
        speeds > _JUMP_SPEED * median_filter(speeds, 9, mode="mirror")
    )
    if jumps.any():
        cuts = [0, *(np.flatnonzero(jumps) + 1), len(indices)]
        longest = max((indices[a:b] for a, b in pairwise(cuts)), key=len)
        raise GeodgsError(
            f"the solved camera jumps at frame {indices[cuts[1]]} (a cut, or a wrong solve): "
            f"train on one side with {_slice(longest)}, or {ADVICE}"
        )
