"""What the panel's settings ask the trainer for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ..errors import Problem
from ..paths import absolute
from ..scene.clips import ClipTiming
from ..scene.rig import scene_fps
from ..scene.tracker import Solve, read_solve
from .clicks import Click
from .pipeline import Pipeline, can_resume, run_folder

CLIP_KINDS = "video", "images"  # of source, as `geodgs info` names them
BAKE_FORMAT = "usd" if bpy.app.build_options.usd else "ply"
_PICTURES = {*bpy.path.extensions_image, ".exr", ".dpx", ".heic", ".heif", ".hif"}


def source_path(settings: bpy.types.PropertyGroup) -> Path | None:
    return _footage(settings.source) if settings.source else None


def _footage(picked: str) -> Path:
    """Blender's file browser picks files, so a picture or a JSON file stands for its folder."""
    path = absolute(picked)
    is_member = path.suffix.lower() in {".json", *_PICTURES} and path.is_file()
    return path.parent if is_member else path


def output_folder(settings: bpy.types.PropertyGroup) -> Path | None:
    if settings.output:
        return absolute(settings.output)
    if source := source_path(settings):
        home = Path(bpy.data.filepath).parent if bpy.data.is_saved else source.parent
        return home / f"{source.stem}_splats"
    return None


def has_run(settings: bpy.types.PropertyGroup) -> bool:
    output = output_folder(settings)
    return output is not None and any(run_folder(output).glob("*"))


def chosen_frames(settings: bpy.types.PropertyGroup, count: int) -> range:
    return range(count)[settings.first - 1 : settings.last] if settings.use_range else range(count)


def stored_clicks(settings: bpy.types.PropertyGroup) -> list[Click]:
    """None while other footage is chosen than they were made on."""
    if not settings.clicks or _footage(settings.clicked_source) != source_path(settings):
        return []
    return [Click(click.index, click.x, click.y, click.is_subject) for click in settings.clicks]


def stored_floor(settings: bpy.types.PropertyGroup) -> tuple[int, list[float]] | None:
    """The picture's index and the corners' pixels, unless they are of other footage."""
    if not settings.floor_source or _footage(settings.floor_source) != source_path(settings):
        return None
    return settings.floor_index, list(settings.floor_corners)


def is_convex(corners: np.ndarray) -> bool:
    """As every view of a rectangle is."""
    x, y = (corners - np.roll(corners, 1, 0)).T
    turns = x * np.roll(y, 1) - y * np.roll(x, 1)
    return bool((turns > 0).all() or (turns < 0).all())


def has_height(settings: bpy.types.PropertyGroup) -> bool:
    """Whether Subject Height sets the size, in place of Distance. A solve brings its own world."""
    return bool(settings.subject_height) and not settings.solved_clip


def at_scene_rate(facts: dict[str, Any], scene: bpy.types.Scene) -> dict[str, Any]:
    """What `geodgs info` says of the footage, given that pictures play at the scene's rate."""
    if facts["kind"] != "images":
        return facts
    fps = scene_fps(scene)
    return facts | {"fps": fps, "seconds": facts["seconds"] * facts["fps"] / fps}


@dataclass(frozen=True)
class Request:
    """The settings when the button was pressed, as plain values: an undo frees Blender's own."""

    pipeline: Pipeline
    footage: Path  # as it was picked
    scene_name: str
    options: list[str]
    fps: float | None = None  # the scene's, if the footage may have none of its own
    frames: tuple[int, int | None] = (0, None)
    mask_name: str | None = None
    mask_options: tuple[str, ...] = ()  # for `geodgs mask`, if the subject was clicked on
    solve: Solve | None = None
    clip: ClipTiming | None = None  # which the mask and the solve were made on


def read_pipeline(settings: bpy.types.PropertyGroup, python: Path) -> Pipeline:
    source, output = source_path(settings), output_folder(settings)
    if source is None or output is None:
        raise Problem("Choose the footage first")
    if not source.exists():
        raise Problem(f"{source} does not exist")
    return Pipeline(python, source, output, settings.device, BAKE_FORMAT, bpy.app.online_access)


def read_request(scene: bpy.types.Scene, python: Path, resume: bool, overwrite: bool) -> Request:
    settings = scene.geodgs
    pipeline, picked = read_pipeline(settings, python), absolute(settings.source)
    source, output = pipeline.source, pipeline.output
    common = pipeline, source if picked.suffix.lower() == ".json" else picked, scene.name
    if resume and can_resume(output):
        return Request(*common, ["--resume"])
    if has_run(settings) and not (resume or overwrite):
        raise Problem(f"{output} already holds a run: resume it, or choose another folder")
    if settings.masks == "MASK" and not settings.mask:
        raise Problem("Choose the mask first")
    solved = settings.solved_clip
    clips = [c for c in bpy.data.movieclips if source in (p := absolute(c.filepath), p.parent)]
    if solved and solved not in clips:
        raise Problem(f"The solve of {solved.name} is of other footage")
    return Request(
        *common,
        _options(settings),
        fps=scene_fps(scene) if source.is_dir() else None,
        frames=(settings.first - 1, settings.last) if settings.use_range else Request.frames,
        mask_name=settings.mask.name if settings.masks == "MASK" else None,
        mask_options=_mask_options(settings),
        solve=read_solve(solved, scene) if solved else None,
        clip=ClipTiming.of(solved or clips[0]) if clips else None,
    )


def _range_options(settings: bpy.types.PropertyGroup) -> list[str]:
    if not settings.use_range:
        return []
    if settings.last <= settings.first:
        raise Problem("The last frame must come after the first")
    return [f"--frames={settings.first - 1}:{settings.last}"]


def _is_in_range(settings: bpy.types.PropertyGroup, index: int) -> bool:
    return not settings.use_range or settings.first <= index + 1 <= settings.last


def _mask_options(settings: bpy.types.PropertyGroup) -> tuple[str, ...]:
    if settings.masks != "NONE" or not (clicks := stored_clicks(settings)):
        return ()
    for index in (click.index for click in clicks):
        if not _is_in_range(settings, index):
            raise Problem(f"Frame {index + 1} has a click: widen the range, or clear the clicks")
    detail = [] if settings.quality == "draft" else ["--thorough"]  # as the trainer's own masks
    return *(click.option for click in clicks), *_range_options(settings), *detail


def _options(settings: bpy.types.PropertyGroup) -> list[str]:
    options = [f"--preset={settings.quality}", f"--camera-motion={settings.camera_motion}"]
    options += ["--overwrite"] if has_run(settings) else []
    options += _range_options(settings)
    for name in "steps", "max_size":
        if value := getattr(settings, name):
            options.append(f"--{name.replace('_', '-')}={value}")
    if has_height(settings):
        options.append(f"--subject-height={settings.subject_height:.7g}")
    elif settings.subject_distance:
        options.append(f"--subject-distance={settings.subject_distance:.7g}")
    if (floor := stored_floor(settings)) and not settings.solved_clip:
        if not _is_in_range(settings, floor[0]):
            raise Problem(
                f"The floor is placed on frame {floor[0] + 1}: widen the range, or clear it"
            )
        if not is_convex(np.reshape(floor[1], (4, 2))):
            raise Problem("The floor's corners cross: place it again, or clear it")
        options.append(f"--floor={floor[0]}:{','.join(f'{pixel:.1f}' for pixel in floor[1])}")
    if settings.test_cameras:
        options.append(f"--test-cameras={settings.test_cameras}")
    if settings.depth_folder:
        options.append(f"--depths={absolute(settings.depth_folder)}")
    if settings.masks == "FOLDER":
        if not settings.mask_folder:
            raise Problem("Choose the folder of masks first")
        options.append(f"--masks={absolute(settings.mask_folder)}")
    return options
