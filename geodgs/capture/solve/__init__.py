"""The camera solve: is the camera fixed, turning or travelling, and where is it in each frame?"""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap
from scipy.cluster.hierarchy import DisjointSet

from geodgs.capture.points import plausible
from geodgs.capture.solve.checks import ADVICE, require_no_jump, require_posed
from geodgs.capture.solve.flow import choose_keyframes
from geodgs.capture.solve.localise import localise
from geodgs.capture.solve.matching import MIN_MATCHES, detect, match
from geodgs.capture.solve.rotation import USUAL_FOCAL, fit_rotations
from geodgs.capture.solve.structure import reconstruct
from geodgs.capture.solve.types import GreyFrames, Model, Pair, centred_lens
from geodgs.capture.solve.world import placed
from geodgs.capture.types import CameraMotion
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.cache import Arrays
from geodgs.progress import Progress, Reporter

_NOISE_PX = 1.2  # of one weak feature in compressed video
_STILL_PX = 0.4  # of many features together
_PAN_PARALLAX = 0.003  # of the long side: less than this measures no depth
_DISTORTION_GAIN = 0.9  # removing distortion softens the picture, so it must earn its place
_MAX_ERROR_PX = 1.5
_MIN_POINTS = 50
_FOCAL_RANGE = 0.2, 12  # times the long side
_log = logging.getLogger(__name__)

# Importing pycolmap has just put a crash report in place of the program's own SIGTERM handler.
if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)


@dataclass(frozen=True)
class Solve:
    motion: CameraMotion
    lens: Distortion
    poses: np.ndarray  # (frames, 4, 4) camera to world
    points: np.ndarray | None
    is_sequence: bool
    error: float | None  # typical reprojection error, in the lens's pixels
    zoom: np.ndarray | None = None  # (frames,) times the lens's focal length, which is a pinhole's


@contextmanager
def _silent_colmap() -> Iterator[None]:
    before = pycolmap.logging.minloglevel
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    try:
        yield
    finally:
        pycolmap.logging.minloglevel = before


def _largest_group(pairs: list[Pair]) -> list[Pair]:
    groups = DisjointSet(frame for pair in pairs for frame in (pair.first, pair.second))
    for pair in pairs:
        groups.merge(pair.first, pair.second)
    largest = max(groups.subsets(), key=len)
    return [pair for pair in pairs if pair.first in largest]


def _simplest(pinhole: Model, distorted: Model) -> Model:
    return distorted if distorted.error < _DISTORTION_GAIN * pinhole.error else pinhole


def _fixed(pairs: list[Pair], size: tuple[int, int]) -> Model | None:
    """The camera is fixed if a good part of the picture stays put, whatever the rest does."""
    shifts, drifts = [], []
    for pair in pairs:
        shifts.append(np.quantile(pair.shifts, 0.3))
        calm = pair.shifts <= max(shifts[-1], _NOISE_PX)
        drifts.append(np.linalg.norm(np.median((pair.second_xy - pair.first_xy)[calm], axis=0)))
    if np.quantile(shifts, 0.95) > _NOISE_PX or np.quantile(drifts, 0.95) > _STILL_PX:
        return None
    frames = range(min(pair.first for pair in pairs), max(pair.second for pair in pairs) + 1)
    lens = centred_lens(size, USUAL_FOCAL * max(size))
    return Model(lens, dict.fromkeys(frames, np.eye(4)), {}, float(np.median(shifts)))


def _is_sound(model: Model, size: tuple[int, int]) -> bool:
    return (
        model.points is not None
        and len(model.points) >= _MIN_POINTS
        and model.error < _MAX_ERROR_PX
        and _FOCAL_RANGE[0] < model.lens.fx / max(size) < _FOCAL_RANGE[1]
    )


def _solve_keyframes(
    views: GreyFrames,
    keyframes: list[int],
    is_sequence: bool,
    report: Reporter,
    motion: CameraMotion | None,
) -> tuple[CameraMotion, Model]:
    if motion == "fixed":
        lens = centred_lens(views.size, USUAL_FOCAL * max(views.size))
        return motion, Model(lens, dict.fromkeys(range(views.count), np.eye(4)), {}, 0.0)
    features = {}
    for done, frame in enumerate(keyframes):
        report(Progress("features", done, len(keyframes)))
        features[frame] = detect(views, frame)
    verified = match(views, features, is_sequence, report)
    if not verified:
        is_blank = np.median([len(found.xy) for found in features.values()]) < 2 * MIN_MATCHES
        cause = "the clip is featureless" if is_blank else "no two frames share enough features"
        raise GeodgsError(f"the camera cannot be found, because {cause}: {ADVICE}")
    pairs = _largest_group([pair for pair, _ in verified])
    if not motion and (fixed := _fixed(pairs, views.size)):
        return "fixed", fixed

    # Structure from motion "succeeds" without parallax too, with invented depths: so test first.
    fits = [fit_rotations(pairs, views.size, with_distortion) for with_distortion in (False, True)]
    parallax = min(np.quantile(misses, 0.9) for _, misses in fits) / max(views.size)
    _log.debug("turning alone misses by %.2f px", parallax * max(views.size))
    pan = _simplest(*(model for model, _ in fits))
    if motion == "pan" or (not motion and parallax < _PAN_PARALLAX):
        return "pan", pan
    with TemporaryDirectory(dir=views.folder) as scratch:
        models = reconstruct(features, verified, views.size, Path(scratch), report)
    if models and _is_sound(moving := _simplest(*models), views.size):
        return "moving", moving
    if parallax < 2 * _PAN_PARALLAX:
        return "pan", pan
    raise GeodgsError(
        "no camera path fits the clip: too much of the picture moves, or the lens zooms; " + ADVICE
    )


def solve(
    views: GreyFrames,
    indices: range,
    times: list[float],
    report: Reporter,
    motion: CameraMotion | None = None,
) -> Solve:
    """`indices` and `times` are those of the views in their source. `motion` is the user's word."""
    keyframes, is_sequence = choose_keyframes(views, report)
    if len(keyframes) < views.count:
        _log.warning(
            "solving the camera on %d keyframes, and following it through the other %d frames",
            len(keyframes),
            views.count - len(keyframes),
        )

    def work() -> Arrays:
        with _silent_colmap():
            kind, model = _solve_keyframes(views, keyframes, is_sequence, report, motion)
        return model.arrays() | {"motion": np.array(kind)}

    found = views.cache.remember(work, "keyframes", motion)
    motion, model = found["motion"].item(), Model.of(found, views.size)
    posed = model.poses if motion == "fixed" else localise(views, model, report)
    require_posed(posed, indices)
    poses, points = np.array([posed[frame] for frame in range(views.count)]), model.points
    if points is not None:
        points = points[plausible(points, poses[:, :3, 3])]
    poses, points = placed(poses, points, model.lens)
    if is_sequence:
        require_no_jump(poses[:, :3, 3], np.array(times), indices)
    return Solve(motion, model.lens, poses, points, is_sequence, model.error)
