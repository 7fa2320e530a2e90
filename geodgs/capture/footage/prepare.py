"""From a video or an image sequence to a workspace of prepared frames and their cameras."""

import logging
import shutil
from pathlib import Path

import numpy as np

from geodgs.capture.cameras_file import Cameras
from geodgs.capture.footage.clip import Clip, name_spans, spans
from geodgs.capture.footage.store import (
    MANIFEST,
    SCRATCH_PREFIX,
    Footage,
    Recipe,
    clear,
    frame_path,
    mask_path,
    write_png,
)
from geodgs.capture.masks import find_masks, read_mask
from geodgs.capture.solve import Solve, solve
from geodgs.capture.solve.types import GreyFrames
from geodgs.capture.types import Frame, Selection
from geodgs.errors import GeodgsError
from geodgs.io.cache import digest
from geodgs.io.files import refuse_link
from geodgs.io.frame_range import select_frames
from geodgs.io.images import fit_within, read_stored, resized
from geodgs.limits import require_within
from geodgs.progress import Progress, Reporter

DEFAULT_MAX_SIZE = 1280
DEFAULT_MAX_FRAMES = 300
_SOLVE_SIZE = 960  # whatever --max-size is, so that a small run has good cameras too
_log = logging.getLogger(__name__)


def _choose_frames(clip: Clip, text: str | None, cameras: Cameras | None) -> range:
    indices = select_frames(text, len(clip.times))
    if cameras and text is None:
        tracked = [frame.source_index for frame in cameras.frames]
        if min(tracked) >= len(indices):
            raise GeodgsError(
                f"--cameras starts at frame {min(tracked)}, and the footage has only "
                f"{len(indices)} frames"
            )
        indices = indices[min(tracked) : max(tracked) + 1]
        if 1 < len(indices) < len(clip.times):
            _log.warning("using frames %s, which --cameras covers", name_spans([indices]))
    if len(indices) < 2:
        raise GeodgsError(
            f"only one frame of {len(clip.times)} is selected: training needs a clip, not a picture"
        )
    has_step = text is not None and text.count(":") == 2 and not text.endswith(":")
    if len(indices) > DEFAULT_MAX_FRAMES and not has_step:
        step = -(-len(indices) // DEFAULT_MAX_FRAMES)
        _log.warning(
            "%d frames are many, so one in %d is used: choose a part with --frames START:STOP, "
            "or keep them all with --frames ::1",
            len(indices),
            step,
        )
        return indices[::step]
    require_within(len(indices), "frames", "the chosen footage")
    return indices


def _choose_size(clip: Clip, max_size: int | None) -> tuple[int, int]:
    size = fit_within(clip.size, max_size or DEFAULT_MAX_SIZE)
    if size != clip.size and max_size is None:
        _log.warning("shrinking %dx%d to %dx%d: --max-size sets another size", *clip.size, *size)
    return size


def _given_solve(cameras: Cameras, clip: Clip, indices: range, origin: object) -> Solve:
    if abs(cameras.width * clip.size[1] / (cameras.height * clip.size[0]) - 1) > 0.01:
        raise GeodgsError(
            f"{origin} is for {cameras.width}x{cameras.height} pictures, and the upright footage "
            f"is {clip.size[0]}x{clip.size[1]}"
        )
    given = {frame.source_index: frame.camera_to_world for frame in cameras.frames}
    if lacking := [index for index in indices if index not in given]:
        raise GeodgsError(
            f"{origin} has no camera for frames {name_spans(spans(lacking, indices.step))}: "
            "track them, or leave them out with --frames"
        )
    poses = np.array([given[index] for index in indices])
    points = np.array(cameras.points) if cameras.points else None
    return Solve("posed", cameras.lens, poses, points, is_sequence=True, error=None)


def prepare(
    clip: Clip, selection: Selection, recipe: Recipe, workspace: Path, report: Reporter
) -> Footage:
    cameras = Cameras.read(Path(selection.cameras)) if selection.cameras else None
    indices = _choose_frames(clip, selection.frames, cameras)
    solved = cameras and _given_solve(cameras, clip, indices, selection.cameras)
    masks = []
    if selection.masks:
        masks = find_masks(Path(selection.masks), len(clip.times), indices, clip.names)
    size, times = _choose_size(clip, selection.max_size), [clip.times[i] for i in indices]

    # Beside the frames, since the system's temporary folder may be held in memory.
    scratch = refuse_link(refuse_link(workspace) / f"{SCRATCH_PREFIX}-{digest(recipe)}")
    if (workspace / MANIFEST).exists() or not scratch.exists():  # else it goes on where it stopped
        clear(workspace)
        scratch.mkdir()
    views = GreyFrames(scratch, len(indices), fit_within(clip.size, _SOLVE_SIZE))
    due = [
        frame
        for frame in range(len(indices))
        if not any(frame_path(folder, frame).exists() for folder in (scratch, workspace))
        or not (solved or views.has(frame))
    ]
    pictures = clip.stream([indices[frame] for frame in due], max(size, views.size)) if due else []
    for frame, rgba in zip(due, pictures, strict=False):
        report(Progress("decode", frame, len(indices)))
        mask = read_mask(masks[frame], *max(size, views.size)) if masks else None
        if mask is not None:
            write_png(mask_path(scratch, frame), resized(mask, size))
            mask = resized(mask, views.size)
        if not solved:
            views.store(frame, resized(rgba, views.size), mask)
        write_png(frame_path(scratch, frame), resized(rgba, size))
    solved = solved or solve(views, indices, times, report)

    lens = solved.lens.resized(*clip.size)
    cameras_seen = [lens.pinhole(pose).resized(*size) for pose in solved.poses]
    if solved.zoom is not None:
        cameras_seen = [
            camera.replace(fx=camera.fx * zoom, fy=camera.fy * zoom)
            for camera, zoom in zip(cameras_seen, solved.zoom.tolist(), strict=True)
        ]
    footage = Footage(
        recipe=recipe,
        camera_motion=solved.motion,
        is_sequence=solved.is_sequence,
        fps=clip.fps / indices.step,
        distortion=None if lens.is_pinhole else lens,
        error_px=solved.error and solved.error * lens.width / solved.lens.width,
        frames=[
            Frame(source_index=index, time=time, camera=camera)
            for index, time, camera in zip(indices, times, cameras_seen, strict=True)
        ],
        points=[] if solved.points is None else solved.points.tolist(),
    )
    paths = footage.pictures(workspace) + footage.masks(workspace)
    for done, path in enumerate(paths):
        if (decoded := scratch / path.name).exists() and footage.distortion:
            report(Progress("undistort", done, len(paths)))
            write_png(path, lens.undistort(read_stored(decoded)))
            decoded.unlink()
        elif decoded.exists():
            decoded.replace(path)
    footage.write(workspace / MANIFEST)
    shutil.rmtree(scratch)
    return footage
