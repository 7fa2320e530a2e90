"""Rendering a run to PNG files or a video, along its own camera path or another."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation
from torch import Tensor

from geodgs.capture import Frame
from geodgs.errors import GeodgsError
from geodgs.geometry.camera import held_up
from geodgs.io.files import remove_partials
from geodgs.io.outputs import is_signed, save_signed, write_video
from geodgs.io.threads import in_threads
from geodgs.progress import Progress, Reporter
from geodgs.render.images import over, to_pixels
from geodgs.render.looks import Target
from geodgs.run.playback import Run

CameraPath = Literal["source", "fixed", "orbit"]
_SIGNATURE = "geodgs render"  # in each PNG, so that only our own are ever removed


def redirect(
    run: Run, frames: Sequence[Frame], path: CameraPath, view: int | None, degrees: float | None
) -> list[Frame]:
    """The same moments, seen from the camera of frame `view` or on an orbit that starts there.

    An orbit of 360 degrees goes round; a smaller one swings that far to each side.
    """
    if path == "source":
        return list(frames)
    up = held_up(np.array([frame.camera.camera_to_world for frame in run.frames]))
    if view is None:
        level = np.argmin([abs(frame.camera.forward @ up + 0.35) for frame in run.frames])
        view = int(level) if run.sees_all_sides else len(run.frames) // 2
    if not 0 <= view < len(run.frames):
        raise GeodgsError(f"--view {view} is not one of the run's {len(run.frames)} frames")
    camera = run.frames[view].camera
    if path == "fixed":
        return [frame.replace(camera=camera) for frame in frames]
    degrees = (360 if run.sees_all_sides else 15) if degrees is None else degrees
    turns = np.arange(len(frames)) / len(frames)
    angles = degrees * (turns if degrees >= 360 else np.sin(2 * math.pi * turns))
    rotations = Rotation.from_rotvec(angles[:, None] * up, degrees=True).as_matrix()
    pivot = np.array(run.record.normalisation.origin)
    return [
        frame.replace(camera=camera.turned(rotation, pivot))
        for frame, rotation in zip(frames, rotations, strict=True)
    ]


def _make_room(output: Path, is_video: bool, overwrite: bool) -> None:
    """An earlier render's pictures all go, so that a shorter one does not end in them."""
    frames = (p for p in output.glob("frame_*") if re.fullmatch(r"frame_\d{4,}\.png", p.name))
    taken = sorted(filter(Path.exists, [output] if is_video else frames))
    if not is_video and (foreign := [path for path in taken if not is_signed(path, _SIGNATURE)]):
        raise GeodgsError(f"{foreign[0]} is not a render of ours: choose another -o")
    if taken and not overwrite:
        raise GeodgsError(f"{taken[0]} exists: choose another -o, or pass --overwrite")
    (output.parent if is_video else output).mkdir(parents=True, exist_ok=True)
    for path in [] if is_video else taken:
        path.unlink()


def _write_pictures(images: Iterable[Tensor], paths: Sequence[Path]) -> None:
    pictures = zip(map(to_pixels, images), paths, strict=True)
    list(in_threads(lambda picture: save_signed(*picture, _SIGNATURE), pictures))


def render_frames(
    run: Run,
    frames: Sequence[Frame],
    output: Path,
    *,
    target: Target | None = None,
    grey: float = 1.0,
    overwrite: bool = False,
    report: Reporter = lambda progress: None,
) -> None:
    """To an .mp4 file, on a `grey` background, or to a folder of RGBA frame_0000.png files."""
    is_video = output.suffix.lower() == ".mp4"
    if output.suffix.lower() in (".png", ".jpg", ".gif", ".mov", ".mkv", ".avi", ".webm"):
        raise GeodgsError(f"cannot write {output}: give a folder for PNG files, or an .mp4 file")
    paths = [output] if is_video else [output / f"frame_{i:04d}.png" for i in range(len(frames))]
    _make_room(output, is_video, overwrite)
    remove_partials(paths)

    def images() -> Iterable[Tensor]:
        for i, frame in enumerate(frames):
            yield run.render(frame.camera, frame.time, target).rgba
            report(Progress("render", i + 1, len(frames)))

    if is_video:
        pictures = (to_pixels(over(image, grey)) for image in images())
        write_video(pictures, [frame.time for frame in frames], output, run.fps)
    else:
        _write_pictures(images(), paths)
