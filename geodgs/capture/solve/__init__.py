"""The camera solve: is the camera fixed, turning or travelling, and where is it in each frame?"""

import logging
from dataclasses import dataclass, replace
from itertools import count, pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from geodgs.capture.footage.clip import name_spans, spans
from geodgs.capture.points import plausible
from geodgs.capture.solve import flow
from geodgs.capture.solve.bundle import Bundle
from geodgs.capture.solve.checks import (
    ADVICE,
    linked_frames,
    require_no_jump,
    require_one_shot,
    require_posed,
)
from geodgs.capture.solve.kinds import STILL_PX, Candidates, is_fixed
from geodgs.capture.solve.localise import localise
from geodgs.capture.solve.matching import match
from geodgs.capture.solve.points import MIN_POINTS, static_points
from geodgs.capture.solve.types import MIN_MATCHES, USUAL_FOCAL, GreyFrames, Tracks, centred_lens
from geodgs.capture.solve.world import placed
from geodgs.capture.types import CameraMotion
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.progress import Progress, Reporter

_LONGEST_GAP = 8  # frames that may be lost to a flash or a blur
_MATCHED_FRAMES = 10  # of a video, at least
_THIN_LINK = 60  # tracks between neighbouring frames: with fewer, both are matched as well
_COMPARED_TRACKS = 150  # in a keyframe, while the kinds of camera are compared
_POOR_PX, _USELESS_PX = 1.5, 8.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Solve:
    motion: CameraMotion
    lens: Distortion
    poses: np.ndarray  # (frames, 4, 4) camera to world
    points: np.ndarray | None
    is_sequence: bool
    error: float | None  # typical reprojection error, in the lens's pixels
    zoom: np.ndarray | None = None  # (frames,) times the lens's focal length, which is a pinhole's


def _observe(views: GreyFrames, is_sequence: bool, report: Reporter) -> tuple[Tracks, np.ndarray]:
    """The tracks, and the keyframes."""
    if not is_sequence:
        return match(views, list(range(views.count)), False, report), np.arange(views.count)

    def follow() -> dict[str, np.ndarray]:
        return vars(flow.track(views, _LONGEST_GAP, report))

    tracks = Tracks(**views.cache.remember(follow, "tracks", views.is_masked))
    if not len(keyframes := flow.choose_keyframes(tracks, views.size)):
        return tracks, keyframes
    spread = np.linspace(0, len(keyframes) - 1, max(_MATCHED_FRAMES, len(keyframes) // 4))
    thin = [ends for ends in pairwise(tracks.frames) if len(tracks.shifts(*ends)) < _THIN_LINK]
    matched = np.union1d(keyframes[spread.round().astype(int)], thin).astype(int)
    return tracks + match(views, matched.tolist(), True, report), np.union1d(keyframes, matched)


def _observe_one_shot(
    views: GreyFrames, is_sequence: bool, indices: range, report: Reporter
) -> tuple[Tracks, np.ndarray]:
    tracks, keyframes = _observe(views, is_sequence, report)
    linked = linked_frames(tracks)
    try:
        require_one_shot(views, linked, _LONGEST_GAP * is_sequence, indices)
    except GeodgsError:
        if not views.is_masked:
            raise
        _log.warning("the masks may hide too much to follow the camera: solving without them")
        return _observe_one_shot(replace(views, use_masks=False), is_sequence, indices, report)
    if lost := [indices[frame] for frame in np.setdiff1d(range(views.count), linked)]:
        _log.warning(
            "the camera is interpolated in frames %s, which are blurred, flashed or covered",
            name_spans(spans(lost, indices.step)),
        )
    return tracks.within(linked), np.intersect1d(keyframes, linked)


def _fixed(views: GreyFrames, is_sequence: bool, error: float | None) -> Solve:
    lens = centred_lens(views.size, USUAL_FOCAL * max(views.size))
    poses, _ = placed(np.tile(np.eye(4), (views.count, 1, 1)), None)
    return Solve("fixed", lens, poses, None, is_sequence, error)


def _require_fit(bundle: Bundle, seen: Tracks, indices: range) -> float:
    """Returns the typical error."""
    errors = bundle.errors(seen)
    if (error := float(np.median(errors))) > _USELESS_PX:
        raise GeodgsError(
            f"no camera fits the clip (the best misses by {error:.0f} px): too much of the picture "
            f"moves, or --camera-motion is wrong; {ADVICE}"
        )
    if bundle.times is None:  # a photograph has no neighbours to lean on
        fitting = np.bincount(seen.frame, errors < max(2, 3 * error))
        require_posed(np.flatnonzero(fitting >= min(MIN_MATCHES, fitting.max())).tolist(), indices)
    if error > _POOR_PX:
        _log.warning("the camera misses by %.1f px, so the background will be soft", error)
    return error


def solve(
    views: GreyFrames,
    indices: range,
    times: list[float],
    report: Reporter,
    motion: CameraMotion | None = None,
) -> Solve:
    """`indices` and `times` are those of the views in their source. `motion` is the user's word."""
    is_sequence = flow.flows(views)
    if motion == "fixed":
        return _fixed(views, is_sequence, None)
    tracks, keyframes = _observe_one_shot(views, is_sequence, indices, report)
    seen = tracks.within(keyframes)
    ticks = np.array(times) / np.median(np.diff(times)) if is_sequence else None
    blank = Bundle.blank(views.size, ticks, views.count, tracks.count)
    if not motion and is_fixed(seen):
        blank.place(seen)
        return _fixed(views, is_sequence, float(np.median(blank.errors(seen))))

    done, expected = count(), len(keyframes) + 12

    def tick() -> None:
        report(Progress("solve", min(next(done), expected - 1), expected))

    some = seen.thinned(_COMPARED_TRACKS) if is_sequence else seen
    bundle = Candidates(blank, some, views.is_masked, views.folder, tick).best(motion)
    report(Progress("localise", len(some.frames), views.count))
    bundle, seen = localise(bundle, tracks, some.frames)
    error = _require_fit(bundle, seen, indices)

    zoom = np.exp(bundle.log_zooms - bundle.log_zooms.min()) if bundle.zooms else None
    turns = Rotation.from_matrix(bundle.rotations[0].T @ bundle.rotations).magnitude()
    if not motion and not bundle.travels and turns.max() * bundle.focal < STILL_PX:
        return replace(_fixed(views, is_sequence, error), zoom=zoom)
    lens = centred_lens(views.size, bundle.focal * np.exp(bundle.log_zooms.min()), bundle.k1)
    points = static_points(bundle, seen) if bundle.travels else None
    if motion == "moving" and (points is None or len(points) < MIN_POINTS):
        raise GeodgsError(
            "--camera-motion is moving, but the clip has too little parallax to measure any depth: "
            "leave the option out"
        )
    if points is not None:
        points = points[plausible(points, bundle.positions)]
    poses, points = placed(bundle.poses, points)
    if is_sequence:
        require_no_jump(poses[:, :3, 3], np.array(times), indices)
    kind: CameraMotion = "moving" if bundle.travels else "pan"
    return Solve(kind, lens, poses, points, is_sequence, error, zoom)
