"""SIFT features of the keyframes, and the matches between them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import cv2
import numpy as np
import pycolmap

from geodgs.capture.solve.types import GreyFrames, Pair
from geodgs.io.cache import Arrays
from geodgs.progress import Progress, Reporter

MIN_MATCHES = 20
_FEATURES = 1800
_CELLS = 16  # along the long side
_RATIO = 0.8
_OFFSETS = (1, 2, 3, 5, 8, 13, 21, 34)  # in keyframes
_EXHAUSTIVE_UP_TO = 40  # photographs, whose order says little
_MAX_ERROR_PX = 1.5


@dataclass(frozen=True)
class Features:
    xy: np.ndarray
    descriptors: np.ndarray  # of unit length


def detect(views: GreyFrames, frame: int) -> Features:
    return Features(**views.cache.remember(lambda: vars(_detect(views, frame)), "features", frame))


def _detect(views: GreyFrames, frame: int) -> Features:
    sift = cv2.SIFT.create(4 * _FEATURES, contrastThreshold=0.012, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(*views.planes(frame))
    if not keypoints:
        return Features(np.zeros((0, 2)), np.zeros((0, 128), np.float32))
    strongest = np.argsort([-keypoint.response for keypoint in keypoints], kind="stable")
    xy = np.array([keypoint.pt for keypoint in keypoints])[strongest] + 0.5
    # Cells take turns, so that a boldly patterned subject cannot outvote a plain background.
    cell = (xy * _CELLS // max(views.size)) @ [1, _CELLS]
    by_cell = np.argsort(cell, kind="stable")
    turn = np.empty(len(xy), int)
    turn[by_cell] = np.arange(len(xy)) - np.searchsorted(cell[by_cell], cell[by_cell])
    kept = np.argsort(turn, kind="stable")[:_FEATURES]
    histograms = descriptors[strongest[kept]]
    return Features(xy[kept], np.sqrt(histograms / (histograms.sum(1, keepdims=True) + 1e-9)))


def _nearest(first: Features, second: Features) -> Arrays:
    """Index pairs that choose each other, and clearly."""
    if min(len(first.xy), len(second.xy)) < MIN_MATCHES:
        return {"matches": np.zeros((0, 2), np.uint32)}
    cosines = first.descriptors @ second.descriptors.T
    rows, best = np.arange(len(cosines)), cosines.argmax(1)
    top = cosines[rows, best]
    mutual = top >= cosines.max(0)[best]
    cosines[rows, best] = -1
    clear = 1 - top < _RATIO**2 * (1 - cosines.max(1))
    return {"matches": np.c_[rows, best][mutual & clear].astype(np.uint32)}


def colmap_camera(size: tuple[int, int], focal: float) -> pycolmap.Camera:
    params = [focal, size[0] / 2, size[1] / 2, 0]
    return pycolmap.Camera(
        camera_id=1, model="SIMPLE_RADIAL", width=size[0], height=size[1], params=params
    )


def match(
    views: GreyFrames, features: dict[int, Features], is_sequence: bool, report: Reporter
) -> list[tuple[Pair, pycolmap.TwoViewGeometry]]:
    """Pairs of keyframes, with those of their matches that one rigid motion explains."""
    frames = list(features)
    wanted = [(a, b) for step in _OFFSETS for a, b in zip(frames, frames[step:], strict=False)]
    if not is_sequence and len(frames) <= _EXHAUSTIVE_UP_TO:
        wanted = list(combinations(frames, 2))
    candidates = []
    for done, (a, b) in enumerate(wanted):
        report(Progress("match", done, 2 * len(wanted)))
        work = partial(_nearest, features[a], features[b])
        candidates.append(views.cache.remember(work, "nearest", a, b)["matches"])

    camera = colmap_camera(views.size, max(views.size))
    options = pycolmap.TwoViewGeometryOptions(detect_watermark=False, min_num_inliers=MIN_MATCHES)
    options.ransac.mergedict(
        {"max_error": _MAX_ERROR_PX, "min_num_trials": 30, "max_num_trials": 300, "random_seed": 0}
    )

    def estimate(ends: tuple[int, int], matches: np.ndarray) -> Arrays:
        first, second = (features[frame].xy for frame in ends)
        shifts = np.linalg.norm(first[matches[:, 0]] - second[matches[:, 1]], axis=1)
        if len(shifts) and np.quantile(shifts, 0.3) > 4:  # what stays put is a logo or a caption
            matches = matches[shifts > 1]
        found = pycolmap.estimate_two_view_geometry(camera, first, camera, second, matches, options)
        fields = {name: getattr(found, name) for name in ("E", "F", "H", "inlier_matches")}
        known = {name: np.array(value) for name, value in fields.items() if value is not None}
        return known | {"config": np.array(int(found.config))}

    def verify(ends: tuple[int, int], matches: np.ndarray) -> pycolmap.TwoViewGeometry:
        fields = views.cache.remember(partial(estimate, ends, matches), "geometry", *ends)
        return pycolmap.TwoViewGeometry(config=int(fields.pop("config")), **fields)

    pairs = []
    pool = ThreadPoolExecutor(cv2.getNumberOfCPUs())
    try:
        for done, geometry in enumerate(pool.map(verify, wanted, candidates)):
            report(Progress("match", len(wanted) + done, 2 * len(wanted)))
            (a, b), kept = wanted[done], np.array(geometry.inlier_matches)
            if len(kept) >= MIN_MATCHES:
                pair = Pair(a, b, kept, features[a].xy[kept[:, 0]], features[b].xy[kept[:, 1]])
                pairs.append((pair, geometry))
    finally:
        pool.shutdown(cancel_futures=True)
    return pairs
