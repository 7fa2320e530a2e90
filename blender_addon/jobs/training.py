"""From the panel's settings to splats on the timeline."""

import hashlib
import json
import os
import shutil
from collections.abc import Generator
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import bpy

from ..errors import Problem
from ..io.sources import open_bake
from ..paths import blend_path
from ..scene import preview
from ..scene.clips import picture_times
from . import monitor
from .job import Job, Steps
from .masks import write_masks
from .monitor import when_free
from .request import Request

_WORTH_A_PREVIEW = 60  # seconds of training left
_HAS_PREVIEW = "A preview is on the timeline. The result will take its place"


def train(request: Request, job: Job) -> Steps:
    request.pipeline.output.mkdir(parents=True, exist_ok=True)
    options = request.options
    if request.fps or request.solve or request.mask_name:
        options = options + (yield from _options_from_scene(request, job))
    if request.mask_options:
        options = [*options, f"--masks={(yield from _follow_clicks(request, job))}"]
    yield from _train_with_preview(request, job, options)
    bake = yield from request.pipeline.bake(job)
    yield from _import_result(job, request, bake)


def _train_with_preview(request: Request, job: Job, options: list[str]) -> Steps:
    """The preview is a job of its own, so that it can fail and training go on."""
    side, pictures = None, 0
    try:
        with closing(request.pipeline.train(job, options)) as steps:
            for _ in steps:
                # A picture follows a checkpoint. The first one's estimate counts compiling.
                pictures += bool(job.preview)
                is_long = (job.seconds_left or 0) > _WORTH_A_PREVIEW
                if side is None and pictures > 1 and is_long and not job.is_cancelling:
                    side = Job(
                        "preview", partial(_preview, request), job.log.with_suffix(".preview")
                    )
                if side and side.state == "running" and not job.is_cancelling:
                    side.poll()
                    job.remarks += [side.message] if side.message else []
                yield
    finally:
        if side:
            side.abort(let_it_save=False)


def _preview(request: Request, job: Job) -> Steps:
    pipeline = request.pipeline
    if not pipeline.record()["model"]["lifespan_reach"]:
        return  # only a video's first splats already look like it
    older = _preview_folders(request)
    folder = Path(mkdtemp(prefix=f"geodgs-preview-{_key(request)}-", dir=bpy.app.tempdir))
    yield from pipeline.bake_preview(job, folder)
    yield from when_free(job)
    with _in_scene(request):
        preview.add(bpy.context, open_bake(folder), pipeline.source.stem, _key(request))
    bpy.ops.ed.undo_push(message="Preview")
    _remove(older)
    job.message = _HAS_PREVIEW


def _preview_folders(request: Request) -> list[Path]:
    return [*Path(bpy.app.tempdir).glob(f"geodgs-preview-{_key(request)}-*")]


def _remove(folders: list[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)  # Blender clears the rest when it quits


def _key(request: Request) -> str:
    """Not the path itself, which a saved .blend would give away."""
    return hashlib.sha256(os.fsencode(request.pipeline.output)).hexdigest()[:12]


def _in_scene(request: Request) -> AbstractContextManager[object]:
    scene = bpy.data.scenes.get(request.scene_name, bpy.context.scene)
    layer = bpy.context.view_layer if scene == bpy.context.scene else scene.view_layers[0]
    return bpy.context.temp_override(scene=scene, view_layer=layer)


def _follow_clicks(request: Request, job: Job) -> Generator[None, None, Path]:
    # Named after the request, since an earlier run needs its own masks until it is replaced.
    asked = json.dumps([request.pipeline.source.name, request.mask_options])
    folder = request.pipeline.output / f"masks-{hashlib.sha256(asked.encode()).hexdigest()[:6]}"
    job.begin("Following the clicks")
    yield from request.pipeline.mask(job, folder, [*request.mask_options, "--overwrite"])
    return folder


def _options_from_scene(request: Request, job: Job) -> Generator[None, None, list[str]]:
    """Hands over what only the .blend holds: the frame rate, the solve and the drawn mask."""
    pipeline, clip, options = request.pipeline, request.clip, []
    while (facts := monitor.ask(pipeline.python, "info", str(pipeline.source))) is None:
        yield
    if "problem" in facts:
        raise Problem(facts["problem"])
    if facts["kind"] == "images":
        options.append(f"--fps={request.fps:.7g}")
    indices, times = range(facts["frames"]), picture_times(facts)
    if request.solve and clip:
        path = pipeline.output / "tracker_cameras.json"
        path.write_text(json.dumps(request.solve.cameras_file(clip.marker_frames(times))), "utf-8")
        options.append(f"--cameras={path}")
    if request.mask_name:
        drawn_on = clip.scene_frames(times) if clip else [index + 1 for index in indices]
        if len(drawn_on) != len(indices):
            raise Problem(f"{pipeline.source} holds other pictures than the Movie Clip's")
        frames = {index: drawn_on[index] for index in indices[slice(*request.frames)]}
        size, folder = (facts["width"], facts["height"]), pipeline.output / "drawn_masks"
        yield from write_masks(job, request.mask_name, frames, size, folder)
        options.append(f"--masks={folder}")
    return options


def _import_result(job: Job, request: Request, bake: Path) -> Steps:
    yield from when_free(job)
    with _in_scene(request):
        bpy.ops.geodgs.import_bake(filepath=str(bake), title=request.pipeline.source.stem)
        root = bpy.context.view_layer.objects.active
        preview.give_way(_key(request), root)
        root.geodgs.footage = blend_path(request.footage)
    bpy.ops.ed.undo_push(message="Train from Footage")
    _remove(_preview_folders(request))
    job.remarks = [remark for remark in job.remarks if remark != _HAS_PREVIEW]
    job.message = f"{root.name} is on the timeline. Next, press Set Up Shot"
