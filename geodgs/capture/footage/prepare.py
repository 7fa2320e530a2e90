"""From a video or an image sequence to a store of prepared frames and their cameras."""

import errno
import logging
import shutil
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from geodgs.capture.cameras_file import Cameras
from geodgs.capture.footage.clip import Clip, name_spans
from geodgs.capture.footage.given_solve import given_solve
from geodgs.capture.footage.store import (
    MANIFEST,
    Footage,
    Inputs,
    MaskOrigin,
    find_store,
    frame_name,
    mask_name,
    move_store,
    remove_store,
    write_png,
)
from geodgs.capture.masks import find_masks, open_masks
from geodgs.capture.solve import Solve, solve
from geodgs.capture.solve.types import GreyFrames
from geodgs.capture.types import Frame, Selection, SubjectFinder
from geodgs.errors import GeodgsError
from geodgs.io.cache import StageCache
from geodgs.io.files import refuse_link
from geodgs.io.frame_range import has_step, select_frames
from geodgs.io.images import fit_within, read_rgba, read_stored, resized
from geodgs.io.lazy_arrays import LazyArrays
from geodgs.limits import require_within
from geodgs.progress import Progress, Reporter

DEFAULT_MAX_SIZE = 1280
DEFAULT_MAX_FRAMES = 300  # to train on
_SOLVE_SIZE = 960  # whatever --max-size is, so that a small run has good cameras too
_SEQUENCE_TURN_DEGREES = 6  # from one training frame to the next, beyond which flow is no guide
_DISK_SAMPLE = 20  # frames, whose size foretells the store's
_WORK_NAME, _READY_NAME = ".work", "ready"
_log = logging.getLogger(__name__)

Masks = Mapping[int, Callable[[], np.ndarray]]  # by a frame's place in the store


def _choose_range(clip: Clip, text: str | None, cameras: Cameras | None) -> range:
    """The source's frames, with the step that the user asked to train at."""
    chosen = select_frames(text, len(clip.times))
    if cameras and text is None:
        tracked = [frame.source_index for frame in cameras.frames]
        if min(tracked) >= len(chosen):
            raise GeodgsError(
                f"--cameras starts at frame {min(tracked)}, and the footage has only "
                f"{len(chosen)} frames"
            )
        chosen = chosen[min(tracked) : max(tracked) + 1]
        if 1 < len(chosen) < len(clip.times):
            _log.warning("using frames %s, which --cameras covers", name_spans([chosen]))
    if len(chosen) < 2:
        raise GeodgsError(
            f"only one frame of {len(clip.times)} is selected: training needs a clip, not a picture"
        )
    require_within(chosen.stop - chosen.start, "frames", "the chosen footage")
    return chosen


def _thinned(chosen: range) -> list[int]:
    if len(chosen) <= DEFAULT_MAX_FRAMES:
        return list(chosen)
    step = -(-len(chosen) // DEFAULT_MAX_FRAMES)
    _log.warning(
        "%d frames are many, so one in %d is trained on, and the rest are played between them: "
        "choose a part with --frames START:STOP, or train on them all with --frames ::1",
        len(chosen),
        step,
    )
    return [*chosen[:-1:step], chosen[-1]]  # or the motion would stop before the clip does


def _choose_size(clip: Clip, max_size: int | None) -> tuple[int, int]:
    size = fit_within(clip.size, max_size or DEFAULT_MAX_SIZE)
    if size != clip.size and max_size is None:
        _log.warning("shrinking %dx%d to %dx%d: --max-size sets another size", *clip.size, *size)
    return size


def _given_masks(
    folder: Path, clip: Clip, indices: range, used: Sequence[int], size: tuple[int, int]
) -> Masks:
    """Of every frame if there are that many. Only those that are trained on must have one."""
    covered: Sequence[int] = indices
    try:
        paths = find_masks(folder, len(clip.times), covered, clip.names)
    except GeodgsError:
        covered = used
        paths = find_masks(folder, len(clip.times), covered, clip.names)
    pairs = zip(covered, open_masks(paths), strict=True)
    return {index - indices[0]: partial(decode, *size) for index, decode in pairs}


@dataclass(frozen=True)
class _Work:
    """The stages before the solve. Each leaves its files in `folder`, and skips what is there."""

    folder: Path
    count: int
    size: tuple[int, int]
    views: GreyFrames | None  # if the cameras are to be solved
    report: Reporter

    @property
    def largest_size(self) -> tuple[int, int]:
        return max(self.size, self.views.size) if self.views else self.size

    def decode(self, clip: Clip, indices: range) -> None:
        def is_done(index: int) -> bool:
            folders = self.folder, self.folder / _READY_NAME
            is_stored = any((folder / frame_name(index)).exists() for folder in folders)
            return is_stored and (not self.views or self.views.has(index))

        if not (due := [index for index in range(self.count) if not is_done(index)]):
            return
        pictures = clip.stream([indices[index] for index in due], self.largest_size)
        for done, (index, rgba) in enumerate(zip(due, pictures, strict=False), 1):
            self.report(Progress("decode", index, self.count))
            if self.views:
                self.views.store(index, resized(rgba, self.views.size), None)
            write_png(self.folder / frame_name(index), resized(rgba, self.size))
            if done == _DISK_SAMPLE:
                self._require_room(len(due) - done, self.count - len(due) + done)

    def _require_room(self, due: int, done: int) -> None:
        taken = sum(path.stat().st_size for path in self.folder.iterdir())
        if (size := taken * due / done) > shutil.disk_usage(self.folder).free:
            need = f"the clip's {self.count} frames need about {size / 1e9:.1f} GB of free disk"
            raise OSError(errno.ENOSPC, f"{need}; or use --max-size or --frames", str(self.folder))

    def found_masks(self, find_subject: SubjectFinder) -> Masks:
        frames = LazyArrays(
            self.count, lambda index: read_rgba(self.folder / frame_name(index), *self.size)
        )
        masks = find_subject(frames, StageCache(self.folder), self.report)
        if masks is None:
            return {}
        return {index: partial(masks.__getitem__, index) for index in range(self.count)}

    def store_masks(self, masks: Masks, used: Sequence[int]) -> None:
        """For training, and for the solve, which must not follow the subject."""
        known, kept = sorted(masks), set(used)
        for index in range(self.count) if self.views else used:
            self.report(Progress("masks", index, self.count))
            after = bisect(known, index)
            near = [index] if index in masks else known[after - 1 : after + 1]
            mask = np.maximum.reduce([masks[i]() for i in near])
            if index in kept:
                write_png(self.folder / mask_name(index), resized(mask, self.size))
            if self.views:
                rgba = cv2.cvtColor(self.views.grey(index), cv2.COLOR_GRAY2RGBA)
                self.views.store(index, rgba, resized(mask, self.views.size))


def _frames(clip: Clip, indices: range, solved: Solve, size: tuple[int, int]) -> list[Frame]:
    lens, frames = solved.lens.resized(*clip.size), []
    zooms = np.ones(len(indices)) if solved.zoom is None else solved.zoom
    for index, pose, zoom in zip(indices, solved.poses, zooms.tolist(), strict=True):
        camera = lens.pinhole(pose).resized(*size)
        camera = camera.replace(fx=camera.fx * zoom, fy=camera.fy * zoom)
        frames.append(Frame(source_index=index, time=clip.times[index], camera=camera))
    return frames


def _is_sequence(solved: Solve, used: Sequence[int]) -> bool:
    """The solve judged every frame, and training may take long steps through them."""
    if len(used) == len(solved.poses) or solved.error is None:
        return solved.is_sequence
    forwards = solved.poses[used, :3, 2]
    cosine = np.median((forwards[1:] * forwards[:-1]).sum(1))
    return solved.is_sequence and bool(cosine > np.cos(np.radians(_SEQUENCE_TURN_DEGREES)))


def _undistort(footage: Footage, decoded: Path, ready: Path, report: Reporter) -> None:
    ready.mkdir(exist_ok=True)
    names = footage.file_names()
    for done, name in enumerate(names):
        if (path := decoded / name).exists() and footage.distortion:
            report(Progress("undistort", done, len(names)))
            write_png(ready / name, footage.distortion.undistort(read_stored(path)))
            path.unlink()
        elif path.exists():
            path.replace(ready / name)
    footage.write(ready / MANIFEST)


def _install(ready: Path, folder: Path) -> None:
    """Replaces the store in `folder` with the one that is ready, if there is one."""
    if (ready / MANIFEST).exists():
        if (folder / MANIFEST).exists():
            remove_store(folder, Footage.read(folder / MANIFEST))
        move_store(ready, folder)
        shutil.rmtree(ready.parent)


def prepare(
    clip: Clip,
    selection: Selection,
    inputs: Inputs,
    folder: Path,
    report: Reporter,
    find_subject: SubjectFinder | None,
) -> Footage:
    """Makes the store in `folder`. If it is cut short, it goes on from where it stopped."""
    cameras = Cameras.read(Path(selection.cameras)) if selection.cameras else None
    chosen = _choose_range(clip, selection.frames, cameras)
    indices = range(chosen.start, chosen.stop)
    trained = list(chosen) if has_step(selection.frames) else _thinned(chosen)
    used = [index - indices[0] for index in trained]
    solved = cameras and given_solve(cameras, clip, indices, trained, selection)

    # Beside the frames, since the system's temporary folder may be held in memory.
    scratch = refuse_link(refuse_link(folder) / _WORK_NAME)
    cache, ready = StageCache(scratch), scratch / _READY_NAME
    views = GreyFrames(scratch, len(indices), fit_within(clip.size, _SOLVE_SIZE))
    size = _choose_size(clip, selection.max_size)
    work = _Work(scratch, len(indices), size, None if solved else views, report)
    given: Masks = {}
    if selection.masks:
        given = _given_masks(Path(selection.masks), clip, indices, trained, work.largest_size)
    _install(ready, folder)
    if footage := find_store(folder, inputs):  # it was cut short only while it was moved
        return footage
    if cache.read("inputs", inputs) is None:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        cache.write({}, "inputs", inputs)

    def store_masks() -> dict[str, bool]:
        if masks := given or (work.found_masks(find_subject) if find_subject else {}):
            work.store_masks(masks, used)
        return {"any": bool(masks)}

    work.decode(clip, indices)
    origin: MaskOrigin = "given" if given else "found"
    has_masks = cache.remember(store_masks, "stored masks")["any"]
    if not solved:
        motion = None if selection.camera_motion == "auto" else selection.camera_motion
        solved = solve(views, indices, [clip.times[i] for i in indices], report, motion=motion)

    lens = solved.lens.resized(*clip.size)
    footage = Footage(
        inputs=inputs,
        camera_motion=solved.motion,
        is_sequence=_is_sequence(solved, used),
        fps=clip.fps,
        distortion=None if lens.is_pinhole else lens,
        error_px=solved.error and solved.error * lens.width / solved.lens.width,
        frames=_frames(clip, indices, solved, size),
        used=used,
        masks=origin if has_masks else None,
        points=[] if solved.points is None else solved.points.tolist(),
    )
    _undistort(footage, scratch, ready, report)
    _install(ready, folder)
    return footage
