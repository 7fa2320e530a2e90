"""From a video or an image sequence to a store of prepared frames and their cameras."""

import logging
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from geodgs.capture.cameras_file import Cameras
from geodgs.capture.footage.clip import Clip, name_spans
from geodgs.capture.footage.decoding import READY_NAME, Decoding, Masks
from geodgs.capture.footage.given_solve import given_solve
from geodgs.capture.footage.store import (
    MANIFEST,
    Inputs,
    MaskOrigin,
    StoreManifest,
    find_store,
    move_store,
    remove_store,
)
from geodgs.capture.footage.writing import write_png
from geodgs.capture.masks import find_masks, open_masks
from geodgs.capture.solve import Solve, solve
from geodgs.capture.solve.types import GreyFrames
from geodgs.capture.types import Frame, Selection, SubjectFinder
from geodgs.errors import GeodgsError
from geodgs.io.cache import StageCache
from geodgs.io.files import refuse_link
from geodgs.io.frame_range import has_step, select_frames
from geodgs.io.images import fit_within, read_stored
from geodgs.io.threads import each_frame
from geodgs.limits import require_within
from geodgs.progress import Reporter

DEFAULT_MAX_SIZE = 1920
DEFAULT_MAX_FRAMES = 300  # to train on
_SOLVE_SIZE = 960  # whatever --max-size is, so that a small run has good cameras too
_SEQUENCE_TURN_DEGREES = 6  # from one training frame to the next, beyond which flow is no guide
_WORK_NAME = ".work"
_log = logging.getLogger(__name__)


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


def thinned(chosen: range) -> list[int]:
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


def choose_size(
    clip: Clip, max_size: int | None, default: int = DEFAULT_MAX_SIZE
) -> tuple[int, int]:
    size = fit_within(clip.size, max_size or default)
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


def _undistort(manifest: StoreManifest, decoded: Path, ready: Path, report: Reporter) -> None:
    ready.mkdir(exist_ok=True)
    names = manifest.file_names()

    def move(name: str) -> None:
        if (path := decoded / name).exists() and manifest.distortion:
            write_png(ready / name, manifest.distortion.undistort(read_stored(path)))
            path.unlink()
        elif path.exists():
            path.replace(ready / name)

    move(names[0])  # alone, since it makes the table that the rest share
    tell = report if manifest.distortion else lambda _: None
    each_frame("undistort", len(names), lambda i: move(names[i]), tell)
    manifest.write(ready / MANIFEST)


def install(ready: Path, folder: Path) -> None:
    """Replaces the store in `folder` with the one that is ready, if there is one."""
    if (ready / MANIFEST).exists():
        if (folder / MANIFEST).exists():
            remove_store(folder, StoreManifest.read(folder / MANIFEST))
        move_store(ready, folder)
        shutil.rmtree(ready.parent)


def work_folder(folder: Path, inputs: Inputs) -> Path:
    """Where a store is made. What an earlier attempt left is kept if it had these inputs."""
    # Beside the frames, since the system's temporary folder may be held in memory.
    scratch = refuse_link(refuse_link(folder) / _WORK_NAME)
    install(scratch / READY_NAME, folder)
    cache = StageCache(scratch)
    if not find_store(folder, inputs) and cache.read("inputs", inputs) is None:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        cache.write({}, "inputs", inputs)
    return scratch


def prepare(
    clip: Clip,
    selection: Selection,
    inputs: Inputs,
    folder: Path,
    report: Reporter,
    find_subject: SubjectFinder | None,
) -> StoreManifest:
    """Makes the store in `folder`. If it is cut short, it goes on from where it stopped."""
    cameras = Cameras.read(Path(selection.cameras)) if selection.cameras else None
    chosen = _choose_range(clip, selection.frames, cameras)
    indices = range(chosen.start, chosen.stop)
    trained = list(chosen) if has_step(selection.frames) else thinned(chosen)
    used = [index - indices[0] for index in trained]
    solved = cameras and given_solve(cameras, clip, indices, trained, selection)

    solve_size, size = fit_within(clip.size, _SOLVE_SIZE), choose_size(clip, selection.max_size)
    given: Masks = {}
    if selection.masks:
        largest = size if solved else max(size, solve_size)
        given = _given_masks(Path(selection.masks), clip, indices, trained, largest)
    scratch = work_folder(folder, inputs)
    if manifest := find_store(folder, inputs):  # it was cut short only while it was moved
        return manifest
    cache, ready = StageCache(scratch), scratch / READY_NAME
    views = GreyFrames(scratch, len(indices), solve_size)
    decoding = Decoding(scratch, len(indices), size, None if solved else views, report)

    def store_masks() -> dict[str, bool]:
        if masks := given or (decoding.found_masks(find_subject) if find_subject else {}):
            decoding.store_masks(masks, used)
        return {"any": bool(masks)}

    decoding.decode(clip, indices)
    origin: MaskOrigin = "given" if given else "found"
    has_masks = cache.remember(store_masks, "stored masks")["any"]
    if not solved:
        motion = None if selection.camera_motion == "auto" else selection.camera_motion
        solved = solve(views, indices, [clip.times[i] for i in indices], report, motion=motion)

    lens = solved.lens.resized(*clip.size)
    manifest = StoreManifest(
        inputs=inputs,
        camera_motion=solved.motion,
        is_sequence=_is_sequence(solved, used),
        fps=clip.fps,
        distortion=None if lens.is_pinhole else lens,
        source_size=clip.size,
        error_px=solved.error and solved.error * lens.width / solved.lens.width,
        frames=_frames(clip, indices, solved, size),
        used=used,
        masks=origin if has_masks else None,
        points=[] if solved.points is None else solved.points.tolist(),
    )
    _undistort(manifest, scratch, ready, report)
    install(ready, folder)
    return manifest
