"""SIFT matches: they tie photographs together, and a video's frames to those long before."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from geodgs.capture.solve.types import MIN_MATCHES, GreyFrames, Tracks
from geodgs.io.cache import Arrays
from geodgs.progress import Progress, Reporter

_FEATURES = 1800
_CELLS = 16  # along the long side
_RATIO = 0.8
_OFFSETS = (1, 2, 3, 5, 8, 13, 21, 34)  # in matched frames
_EXHAUSTIVE_UP_TO = 40  # photographs, whose order says little
_MAX_ERROR_PX = 1.5
_MIN_INLIERS = 20


@dataclass(frozen=True)
class Features:
    xy: np.ndarray
    descriptors: np.ndarray  # of unit length


def detect(grey: np.ndarray, background: np.ndarray | None) -> Arrays:
    sift = cv2.SIFT.create(2 * _FEATURES, contrastThreshold=0.012, enable_precise_upscale=True)
    keypoints, histograms = sift.detectAndCompute(grey, background)
    if not keypoints:
        return {"xy": np.zeros((0, 2)), "descriptors": np.zeros((0, 128), np.float32)}
    # SIFT repeats a point for each of its orientations.
    xy, distinct = np.unique([point.pt for point in keypoints], axis=0, return_index=True)
    strongest = np.argsort([-keypoints[i].response for i in distinct], kind="stable")
    xy, histograms = xy[strongest] + 0.5, histograms[distinct[strongest]]
    # Cells take turns, so that a boldly patterned subject cannot outvote a plain background.
    cell = (xy * _CELLS // max(grey.shape)) @ [1, _CELLS]
    by_cell = np.argsort(cell, kind="stable")
    turn = np.empty(len(cell), int)
    turn[by_cell] = np.arange(len(cell)) - np.searchsorted(cell[by_cell], cell[by_cell])
    kept = np.argsort(turn, kind="stable")[:_FEATURES]
    descriptors = np.sqrt(histograms / (histograms.sum(1, keepdims=True) + 1e-9))
    return {"xy": xy[kept], "descriptors": descriptors[kept]}


def mutual_matches(first: Features, second: Features) -> np.ndarray:
    """(N, 2) indices of features that choose each other, and clearly."""
    if min(len(first.xy), len(second.xy)) < _MIN_INLIERS:
        return np.zeros((0, 2), int)
    cosines = first.descriptors @ second.descriptors.T
    rows, best = np.arange(len(cosines)), cosines.argmax(1)
    top = cosines[rows, best]
    mutual = top >= cosines.max(0)[best]
    cosines[rows, best] = -1
    clear = 1 - top < _RATIO**2 * (1 - cosines.max(1))
    return np.c_[rows, best][mutual & clear]


def rigid_matches(first: Features, second: Features, matches: np.ndarray) -> np.ndarray:
    """Those of the `matches` that one rigid motion explains."""
    shifts = np.linalg.norm(first.xy[matches[:, 0]] - second.xy[matches[:, 1]], axis=1)
    if len(shifts) and np.quantile(shifts, 0.3) > 4:  # what stays put is a logo or a caption
        matches = matches[shifts > 1]
    if len(matches) >= _MIN_INLIERS:
        ends = first.xy[matches[:, 0]], second.xy[matches[:, 1]]
        found, inliers = cv2.findFundamentalMat(*ends, cv2.FM_RANSAC, _MAX_ERROR_PX, 0.999, 500)
        # Without any movement there is no fundamental matrix.
        is_still = np.linalg.norm(ends[0] - ends[1], axis=1) < _MAX_ERROR_PX
        matches = matches[is_still if found is None else inliers.ravel() > 0]
    return matches if len(matches) >= _MIN_INLIERS else matches[:0]


def _verified(first: Features, second: Features) -> Arrays:
    return {"matches": rigid_matches(first, second, mutual_matches(first, second))}


def homography(before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
    """From one picture to another, in OpenCV's pixels; None if they share too little."""
    first, second = (Features(**detect(grey, None)) for grey in (before, after))
    if len(matches := mutual_matches(first, second)) < MIN_MATCHES:
        return None
    ends = first.xy[matches[:, 0]] - 0.5, second.xy[matches[:, 1]] - 0.5
    warp, inliers = cv2.findHomography(*ends, cv2.RANSAC, max(before.shape) / 100)
    return warp if warp is not None and inliers.sum() >= MIN_MATCHES else None


def pairs_of(frames: Sequence[int], in_order: bool) -> list[tuple[int, int]]:
    """Which frames to compare: near ones, and ever fewer far ones."""
    if not in_order and len(frames) <= _EXHAUSTIVE_UP_TO:
        return list(combinations(frames, 2))
    return [pair for step in _OFFSETS for pair in zip(frames, frames[step:], strict=False)]


def linked(
    places: Sequence[np.ndarray],
    matches: Mapping[tuple[int, int], np.ndarray],
    frames: Sequence[int],
) -> Tracks:
    """From the features' `places` in each of the `frames`, and matches between those lists."""
    starts = np.cumsum([0, *map(len, places)])
    links = [own + starts[[*pair]] for pair, own in matches.items()]
    ends = np.concatenate([np.zeros((0, 2), int), *links]).T
    graph = sparse.coo_array((np.ones(ends.shape[1]), ends), shape=(starts[-1], starts[-1]))
    track = connected_components(graph, directed=False)[1].astype(int)
    seen_in = np.repeat(frames, np.diff(starts))
    # A track with two features in one frame holds a false match.
    _, place, repeats = np.unique(
        track * (frames[-1] + 1) + seen_in, return_inverse=True, return_counts=True
    )
    tracks = Tracks(seen_in, track, np.concatenate(places))
    return tracks[repeats[place] == 1].within(np.array(frames))


def match(views: GreyFrames, frames: list[int], in_order: bool, report: Reporter) -> Tracks:
    def of_frame(frame: int) -> Arrays:
        return detect(*views.planes(frame))

    features, masked, matches = [], views.is_masked, {}
    for done, frame in enumerate(frames):
        report(Progress("features", done, len(frames)))
        features.append(
            Features(**views.cache.remember(partial(of_frame, frame), "sift", frame, masked))
        )
    wanted = pairs_of(range(len(frames)), in_order)
    for done, (a, b) in enumerate(wanted):
        report(Progress("match", done, len(wanted)))
        work = partial(_verified, features[a], features[b])
        found = views.cache.remember(work, "matches", frames[a], frames[b], masked)
        matches[a, b] = found["matches"]
    return linked([found.xy for found in features], matches, frames)
