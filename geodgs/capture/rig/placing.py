"""Where and when each of a rig's clips was filmed."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from geodgs.capture.rig.backgrounds import Background
from geodgs.capture.rig.solve import solve_rig
from geodgs.capture.rig.sync import Motion, Starts, by_sound
from geodgs.capture.rig.timeline import shared_range
from geodgs.capture.rig.types import Calibration, Take
from geodgs.errors import GeodgsError
from geodgs.io.cache import StageCache
from geodgs.progress import Reporter

_IN_STEP = 0.3  # frames: clips of one length that are all this near were filmed on one clock
_SOLVE_AGAIN = 0.7  # frames by which a start that the solve went by may have been off
_NO_TIME = "neither its sound nor its motion matches the others'"
_NO_PLACE = "it shares too little of the scene with the others"
_log = logging.getLogger(__name__)


def _joined(first: Starts, second: Starts) -> Starts:
    """On the first's clock, which also has the say where both know a clip."""
    if not (shared := [first[i] - second[i] for i in first.keys() & second.keys()]):
        return first or second
    return {i: start + float(np.median(shared)) for i, start in second.items()} | first


def _solved(
    take: Take,
    backgrounds: Mapping[str, Background],
    starts: Starts,
    frames: str | None,
    cache: StageCache,
    report: Reporter,
) -> tuple[Mapping[int, Calibration], np.ndarray]:
    assert cache.folder
    angles, usual = take.angles, float(np.median([*starts.values()] or [0]))
    guessed = [starts.get(i, usual) for i in range(len(angles))]
    times = [np.add(angle.clip.times, start) for angle, start in zip(angles, guessed, strict=True)]
    own = [backgrounds[angle.name] for angle in angles]
    # Fixed cameras are measured better by all of their frames than by the chosen ones.
    chosen = shared_range(times, None if all(each.is_fixed for each in own) else frames)
    span = times[0][chosen[0]], times[0][chosen[-1]]
    return solve_rig(angles, own, guessed, span, cache.folder, report)


def _in_step(take: Take, starts: Starts) -> bool:
    clips = [angle.clip for angle in take.angles]
    is_alike = len({(len(clip.times), round(clip.fps, 2)) for clip in clips}) == 1
    offsets = np.array([*starts.values()] or [0]) * clips[0].fps
    return is_alike and bool(np.abs(offsets - np.median(offsets)).max() < _IN_STEP)


def _kept(take: Take, cameras: Mapping[int, Calibration], starts: Starts) -> Take:
    angles, lost = [], []
    for i, angle in enumerate(take.angles):
        if i in cameras and i in starts:
            angles.append(replace(angle, calibration=replace(cameras[i], start=starts[i])))
        else:
            lost.append(f"{angle.name}, since {_NO_TIME if i in cameras else _NO_PLACE}")
    if len(angles) < 2:
        raise GeodgsError(
            f"the rig cannot be placed: {'; '.join(lost)}. Give its cameras and starts in a file, "
            "or train on one of its clips"
        )
    for reason in lost:
        _log.warning("leaving out %s", reason)
    return replace(take, angles=angles)


def placed(
    take: Take,
    backgrounds: Mapping[str, Background],
    frames: str | None,
    cache: StageCache,
    report: Reporter,
) -> Take:
    """With a calibration and a start for each clip. One that cannot be placed is left out."""
    cameras: Mapping[int, Calibration] = {
        i: angle.calibration for i, angle in enumerate(take.angles) if angle.calibration
    }
    if any(own.start is not None for own in cameras.values()):
        return take
    starts = heard = by_sound(take.angles)
    motion = None if len(heard) == len(take.angles) else Motion(take.angles, cache, report)
    if not take.calibrated_by:
        starts = _joined(heard, motion.rough_starts()) if motion else heard
        cameras, points = _solved(take, backgrounds, starts, frames, cache, report)
    if motion and len(cameras) > 1:
        rough, starts = starts, _joined(heard, motion.starts(cameras))
        spread = np.ptp([start - rough.get(i, 1e9 * i) for i, start in starts.items()] or [0])
        if spread * take.angles[0].clip.fps > _SOLVE_AGAIN and not take.calibrated_by:
            cameras, points = _solved(
                take, backgrounds, _joined(starts, rough), frames, cache, report
            )
    if _in_step(take, starts):
        starts = dict.fromkeys(cameras, 0.0)
    return _kept(take if take.calibrated_by else replace(take, points=points), cameras, starts)
