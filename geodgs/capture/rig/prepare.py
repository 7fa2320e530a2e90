"""From a rig's clips to a store of prepared frames, with their cameras, times and masks."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from geodgs.capture.footage.clip import name_spans
from geodgs.capture.footage.decoding import READY_NAME
from geodgs.capture.footage.prepare import choose_size, install, thinned, work_folder
from geodgs.capture.footage.store import (
    MANIFEST,
    Inputs,
    RigManifest,
    StoreManifest,
    find_store,
    frame_name,
    mask_name,
)
from geodgs.capture.footage.writing import require_room, write_png
from geodgs.capture.masks import find_masks, open_masks
from geodgs.capture.rig.backgrounds import Background, survey
from geodgs.capture.rig.placing import placed
from geodgs.capture.rig.selection import camera_ids
from geodgs.capture.rig.timeline import frames_at, nearest, shared_range
from geodgs.capture.rig.types import Angle, Take
from geodgs.capture.types import Decoder, Frame, Selection, SubjectFinder
from geodgs.errors import GeodgsError
from geodgs.io.cache import StageCache
from geodgs.io.frame_range import has_step, select_frames
from geodgs.io.images import fit_within, read_rgba
from geodgs.io.lazy_arrays import LazyArrays
from geodgs.io.threads import each_frame
from geodgs.limits import require_within
from geodgs.progress import Reporter

_DEFAULT_MAX_SIZE = 1280  # a rig has many pictures of each moment
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Shots:
    """One camera's part of the store."""

    angle: Angle
    frames: dict[int, Frame]  # by their places in the store
    used: list[int]  # places

    def sources(self, places: Sequence[int]) -> list[int]:
        return [self.frames[place].source_index for place in places]


def _shots(angles: Sequence[Angle], selection: Selection) -> list[_Shots]:
    known = [angle.calibration for angle in angles if angle.calibration]
    times = [
        np.array(angle.clip.times) + (own.start or 0) - (known[0].start or 0)
        for angle, own in zip(angles, known, strict=True)
    ]
    chosen = shared_range(times, selection.frames)
    if len(chosen) < len(select_frames(selection.frames, len(times[0]))):
        _log.warning(
            "using the first camera's frames %s: in the rest, too few cameras film",
            name_spans([chosen]),
        )
    trained = times[0][list(chosen) if has_step(selection.frames) else thinned(chosen)]
    longest = max(
        choose_size(
            max((a.clip for a in angles), key=lambda c: max(c.size)),
            selection.max_size,
            _DEFAULT_MAX_SIZE,
        )
    )
    shots: list[_Shots] = []
    for angle, calibration, own in zip(angles, known, times, strict=True):
        frames, size = {}, fit_within(angle.clip.size, longest)
        first = sum(len(each.frames) for each in shots)
        moments = frames_at(own, times[0][chosen.start : chosen.stop])
        for place, (index, time) in enumerate(moments.items(), first):
            lens, pose = calibration.at(index)
            camera = lens.pinhole(pose).resized(*size)
            frames[place] = Frame(
                source_index=index, time=time, camera=camera, camera_id=len(shots)
            )
        if not frames:
            _log.warning("leaving out %s, which filmed none of the chosen frames", angle.name)
            continue
        used = first + np.unique(nearest(np.array([*moments.values()]), trained))
        shots.append(_Shots(angle, frames, used.tolist()))
    require_within(sum(len(each.frames) for each in shots), "frames", "the chosen footage")
    return shots


def _given_masks(folder: Path, shots: Sequence[_Shots]) -> dict[int, Decoder]:
    """From a folder for each camera, or else by the names of all cameras' pictures."""
    paths: dict[int, Path] = {}
    if any((folder / each.angle.name).is_dir() for each in shots):
        for each in shots:
            clip, own = each.angle.clip, folder / each.angle.name
            if own.is_dir():
                found = find_masks(own, len(clip.times), each.sources(each.used), clip.names)
                paths |= zip(each.used, found, strict=True)
        if lacking := [each.angle.name for each in shots if each.used[0] not in paths]:
            _log.warning(
                "%s has no folder for %s: geodgs finds those masks", folder, ", ".join(lacking)
            )
    elif all(each.angle.clip.names for each in shots):
        names: list[str] = []
        chosen: list[int] = []
        for each in shots:
            chosen += [len(names) + index for index in each.sources(each.used)]
            names += each.angle.clip.names or []
        places = [place for each in shots for place in each.used]
        paths |= zip(places, find_masks(folder, len(names), chosen, names), strict=True)
    else:
        raise GeodgsError(
            f"--masks needs a folder for each camera, such as {folder / shots[0].angle.name}"
        )
    return dict(zip(paths, open_masks(list(paths.values())), strict=True))


def _store(
    shots: _Shots, given: Mapping[int, Decoder], background: Background | None, folder: Path
) -> None:
    """The frames that are not there yet, each after its mask."""
    due = [place for place in shots.frames if not (folder / frame_name(place)).exists()]
    if not due:
        return
    calibration = shots.angle.calibration
    assert calibration
    camera, used = shots.frames[due[0]].camera, set(shots.used)
    pictures = shots.angle.clip.stream(shots.sources(due), size := (camera.width, camera.height))
    for place, index, rgba in zip(due, shots.sources(due), pictures, strict=False):
        lens = calibration.at(index)[0]
        if place in given:
            write_png(folder / mask_name(place), lens.undistort(given[place](*size)))
        elif background and place in used:
            write_png(folder / mask_name(place), lens.undistort(background.mask(rgba)))
        write_png(folder / frame_name(place), lens.undistort(rgba))


def _find_masks(shots: _Shots, find_subject: SubjectFinder, folder: Path, report: Reporter) -> None:
    """Of a camera that moves, as in a clip of its own."""
    places, camera = list(shots.frames), shots.frames[shots.used[0]].camera
    size = camera.width, camera.height
    pictures = LazyArrays(len(places), lambda i: read_rgba(folder / frame_name(places[i]), *size))
    masks = find_subject(pictures, StageCache(folder.parent / f"masks {places[0]}"), report)
    for place in shots.used:
        mask = np.zeros(size[::-1], np.uint8) if masks is None else masks[place - places[0]]
        write_png(folder / mask_name(place), mask)


def prepare_rig(
    take: Take,
    selection: Selection,
    inputs: Inputs,
    folder: Path,
    report: Reporter,
    find_subject: SubjectFinder | None,
) -> StoreManifest:
    """Makes the store in `folder`. If it is cut short, it goes on from where it stopped."""
    camera_ids([angle.name for angle in take.angles], selection.test_cameras)
    scratch = work_folder(folder, inputs)
    if manifest := find_store(folder, inputs):
        return manifest
    cache, ready = StageCache(scratch), scratch / READY_NAME
    ready.mkdir(exist_ok=True)

    def background(i: int) -> Background:
        found = Background(**cache.remember(partial(survey, take.angles[i].clip), "survey", i))
        known = take.angles[i].calibration
        return replace(found, is_fixed=np.array(known.is_fixed)) if known else found

    found = each_frame("survey", len(take.angles), background, report)
    backgrounds = {angle.name: each for angle, each in zip(take.angles, found, strict=True)}
    take = placed(take, backgrounds, selection.frames, cache, report)
    shots = _shots(take.angles, selection)
    given = _given_masks(Path(selection.masks), shots) if selection.masks else {}
    has_masks = bool(given or find_subject)
    fixed = {name: each for name, each in backgrounds.items() if each.is_fixed and has_masks}

    def store(i: int) -> None:
        _store(shots[i], given, fixed.get(shots[i].angle.name), ready)
        if i == 0:
            require_room(ready, len(shots) * len(shots[0].frames))

    each_frame("decode", len(shots), store, report)
    for each in shots:
        if has_masks and not (ready / mask_name(each.used[-1])).exists():
            _find_masks(each, find_subject or (lambda *_: None), ready, report)
    lead = shots[0].angle
    assert lead.calibration
    lens = lead.calibration.lenses[0].resized(*lead.clip.size)
    tested = [p for s in shots for p in s.used if s.frames[p].source_index in s.angle.tested]
    manifest = StoreManifest(
        inputs=inputs,
        camera_motion="posed" if take.calibrated_by else "moving",
        is_sequence=False,
        fps=lead.clip.fps,
        distortion=None if lens.is_pinhole or len({*lead.calibration.lenses}) > 1 else lens,
        source_size=lead.clip.size,
        error_px=None,
        frames=[frame for each in shots for frame in each.frames.values()],
        used=[place for each in shots for place in each.used],
        masks=("given" if given else "found") if has_masks else None,
        points=[] if take.points is None else take.points.tolist(),
        rig=RigManifest(names=[each.angle.name for each in shots], tested=tested),
    )
    manifest.write(ready / MANIFEST)
    install(ready, folder)
    return manifest
