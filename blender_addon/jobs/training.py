"""From the panel's settings to splats on the timeline."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bpy

from ..errors import Problem
from ..io.bake import MANIFEST_NAME
from ..io.sources import open_bake
from ..paths import absolute, blend_path
from ..scene.tracker import describe_solve
from . import monitor
from .child import Command, module_command
from .job import Job, Steps
from .masks import write_masks

# Roughly what the trainer makes of footage: splats for each pixel of the picture's mean side.
_SPLATS = {"draft": 100, "standard": 250, "high": 500}
_MOVING_SHARE = 0.25
_DEFAULT_MAX_SIZE = 1280
_FORMAT = "usd" if bpy.app.build_options.usd else "ply"


def source_path(settings: bpy.types.PropertyGroup) -> Path | None:
    """Blender's file browser picks files, so a picture or a JSON file stands for its folder."""
    if not settings.source:
        return None
    path = absolute(settings.source)
    is_member = path.suffix.lower() in {".json", *bpy.path.extensions_image} and path.is_file()
    return path.parent if is_member else path


def output_folder(settings: bpy.types.PropertyGroup) -> Path | None:
    if settings.output:
        return absolute(settings.output)
    if source := source_path(settings):
        home = Path(bpy.data.filepath).parent if bpy.data.is_saved else source.parent
        return home / f"{source.stem}_splats"
    return None


def run_folder(output: Path) -> Path:
    """Inside the output folder, which may also hold masks, bakes and the user's own files."""
    return output / "run"


def has_run(settings: bpy.types.PropertyGroup) -> bool:
    output = output_folder(settings)
    return output is not None and any(run_folder(output).glob("*"))


def chosen_frames(settings: bpy.types.PropertyGroup, count: int) -> range:
    return range(count)[settings.first - 1 : settings.last] if settings.use_range else range(count)


def disk_bytes(settings: bpy.types.PropertyGroup, facts: dict[str, Any]) -> int:
    """An estimate for the run and its bake, which each hold the plate."""
    width, height = facts["width"], facts["height"]
    shrink = min(1, (settings.max_size or _DEFAULT_MAX_SIZE) / max(width, height))
    pixels = width * height * shrink**2
    splats, plate = _SPLATS[settings.quality] * pixels**0.5, 1.8 * pixels
    proxy, pose = 300_000, 40 if _FORMAT == "usd" else 104
    frame = 2 * plate + proxy + _MOVING_SHARE * splats * pose
    return round(600 * splats + frame * len(chosen_frames(settings, facts["frames"])))


@dataclass(frozen=True)
class Request:
    """The settings when the button was pressed, as plain values: an undo frees Blender's own."""

    python: Path
    source: Path
    output: Path
    scene_name: str
    device: str
    options: list[str]
    frames: tuple[int, int | None] = (0, None)
    mask_name: str | None = None
    mask_start: int = 1
    solve: dict[str, Any] | None = None


def read_request(scene: bpy.types.Scene, python: Path, resume: bool, overwrite: bool) -> Request:
    settings = scene.geodgs
    source, output = source_path(settings), output_folder(settings)
    if source is None or output is None:
        raise Problem("Choose the footage first")
    if not source.exists():
        raise Problem(f"{source} does not exist")
    common = python, source, output, scene.name, settings.device
    if resume and (run_folder(output) / "run.json").is_file():  # which has the other settings
        return Request(*common, ["--resume"])
    if has_run(settings) and not (resume or overwrite):
        raise Problem(f"{output} already holds a run: resume it, or choose another folder")

    options, frames = [f"--preset={settings.quality}"], Request.frames
    options += ["--overwrite"] if has_run(settings) else []
    if settings.use_range:
        if settings.last <= settings.first:
            raise Problem("The last frame must come after the first")
        frames = settings.first - 1, settings.last
        options.append(f"--frames={frames[0]}:{frames[1]}")
    for name in "steps", "max_size", "subject_distance":
        if value := getattr(settings, name):
            options.append(f"--{name.replace('_', '-')}={value}")
    if settings.masks == "FOLDER":
        if not settings.mask_folder:
            raise Problem("Choose the folder of masks first")
        options.append(f"--masks={absolute(settings.mask_folder)}")
    if settings.masks == "MASK" and not settings.mask:
        raise Problem("Choose the mask first")
    mask_name = settings.mask.name if settings.masks == "MASK" else None
    clips = [c for c in bpy.data.movieclips if source in absolute(c.filepath).parents[:1]]
    clips += [c for c in bpy.data.movieclips if source == absolute(c.filepath)]
    if settings.solved_clip and settings.solved_clip not in clips:
        raise Problem(f"The solve of {settings.solved_clip.name} is of other footage")
    solve = describe_solve(settings.solved_clip, scene) if settings.solved_clip else None
    mask_start = clips[0].frame_start - clips[0].frame_offset if clips else 1
    return Request(*common, options, frames, mask_name, mask_start, solve)


def train(request: Request, job: Job) -> Steps:
    output, run, options = request.output, run_folder(request.output), list(request.options)
    output.mkdir(parents=True, exist_ok=True)
    if request.solve:
        (output / "tracker_cameras.json").write_text(json.dumps(request.solve), "utf-8")
        options.append(f"--cameras={output / 'tracker_cameras.json'}")
    if request.mask_name:
        while (facts := monitor.ask(request.python, "info", str(request.source))) is None:
            yield
        if "problem" in facts:
            raise Problem(facts["problem"])
        indices = range(facts["frames"])[slice(*request.frames)]
        frames = {index: request.mask_start + index for index in indices}
        size = facts["width"], facts["height"]
        yield from write_masks(job, request.mask_name, frames, size, output / "drawn_masks")
        options.append(f"--masks={output / 'drawn_masks'}")

    shared = f"--device={request.device}", "--progress=json"
    job.begin("Starting the trainer")
    arguments: Command = "train", request.source, "-o", run, *options, *shared
    command = module_command(request.python, "geodgs", *arguments)
    yield from job.run("The trainer", command, listens=True)

    # Named after the run, so that training again never changes the files of an earlier import.
    run_id = json.loads((run / "run.json").read_text("utf-8"))["id"]
    bake = output / f"bake-{_FORMAT}-{run_id[:6]}"
    if not _is_complete(bake):  # Windows could not replace a file that Blender is playing
        job.begin("Starting the bake")
        arguments = run, "-o", bake, f"--format={_FORMAT}", "--layers=split", "--plate", "--proxy"
        command = module_command(request.python, "geodgs_export", *arguments, *shared)
        yield from job.run("The bake", command, listens=True)
    yield from _import_result(job, request, bake)


def _is_complete(bake: Path) -> bool:
    try:
        return open_bake(bake).anchor.name == MANIFEST_NAME
    except Problem:
        return False


def _import_result(job: Job, request: Request, bake: Path) -> Steps:
    while bpy.context.mode != "OBJECT" or bpy.app.is_job_running("RENDER"):
        job.begin("Waiting for Object Mode" if bpy.context.mode != "OBJECT" else "Waiting")
        yield
    scene = bpy.data.scenes.get(request.scene_name, bpy.context.scene)
    layer = bpy.context.view_layer if scene == bpy.context.scene else scene.view_layers[0]
    with bpy.context.temp_override(scene=scene, view_layer=layer):
        bpy.ops.geodgs.import_bake(filepath=str(bake), title=request.source.stem)
        root = layer.objects.active
        root.geodgs.footage = blend_path(request.source)
    bpy.ops.ed.undo_push(message="Train from Footage")
    job.message = f"{root.name} is on the timeline. Next, press Set Up Shot"
