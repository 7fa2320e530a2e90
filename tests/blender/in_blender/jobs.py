"""The panel's jobs. A Blender without a window has no timers, so `wait` stands in for them."""

import json
import os
import time
from pathlib import Path
from unittest.mock import MagicMock, patch

import bpy
from mathutils import Vector
from scenarios import shown
from steps import EXTENSION, addon, error_of, start_with_addon

PATIENCE = 600  # seconds; a first run compiles the trainer's kernels


def wait(until=lambda job: False):
    """Poll until the job ends or `until` holds. Returns the job, and the stages that it showed."""
    monitor, stages, deadline = addon("jobs.monitor"), [], time.monotonic() + PATIENCE
    while monitor.poll() and monitor.is_busy() and not until(monitor.job):
        assert time.monotonic() < deadline, monitor.job.log.read_text()
        stages.append(monitor.job.stage)
        time.sleep(0.02)
    return monitor.job, list(dict.fromkeys(stages))


def outcome(job):
    return {"state": job.state, "message": job.message, "log": job.log.read_text("utf-8")}


def fill_in(python, **settings):
    bpy.context.preferences.addons[EXTENSION].preferences.environment = python
    for name, value in settings.items():
        setattr(bpy.context.scene.geodgs, name, value)


def train_cancel_resume(python, settings):
    start_with_addon()
    fill_in(python, **settings)
    bpy.ops.geodgs.train()
    job, stages = wait(until=lambda job: job.stage == "Training" and job.fraction > 0)
    bpy.ops.geodgs.cancel()
    result = {"cancelled": outcome(wait()[0]), "objects_after_cancel": len(bpy.data.objects)}
    result["refusal"] = error_of(bpy.ops.geodgs.train)
    bpy.ops.geodgs.train(resume=True)
    job, more_stages = wait()
    result |= {"resumed": outcome(job), "stages": stages + more_stages, "shown": shown([1, 6])}
    assert job.state == "done", result
    bpy.ops.geodgs.set_up_shot()
    return result | {
        "footage": bpy.context.object.geodgs.footage,
        "range": [bpy.context.scene.frame_start, bpy.context.scene.frame_end],
    }


def train_with_preview(python, settings, blend):
    """Moves the preview and hangs a prop on it. `blend` is saved while it is there."""
    start_with_addon()
    fill_in(python, **settings)
    addon("jobs.training")._WORTH_A_PREVIEW = 0
    scene, prop = bpy.context.scene, bpy.data.objects.new("prop", None)
    scene.collection.objects.link(prop)
    addon("scene.rig").select_only(bpy.context.view_layer, prop)

    def preview(job=None):
        return next((o for o in scene.objects if o.name.endswith("preview")), None)

    bpy.ops.geodgs.train()
    job, _ = wait(until=preview)
    assert preview(), outcome(job)
    result = {"stage": job.stage, "early": shown([1, 6]), "active": bpy.context.object.name}
    result["set_up"] = error_of(bpy.ops.geodgs.set_up_shot)
    preview().location.x, prop.parent = 3, preview()
    bpy.context.view_layer.update()
    bpy.ops.wm.save_as_mainfile(filepath=blend, copy=True)
    bpy.ops.geodgs.cancel()
    wait()
    # The run as it stands passes for finished.
    with patch.object(addon("jobs.pipeline").Pipeline, "train", lambda *_: (yield)):
        bpy.ops.geodgs.train(resume=True)
        result["state"] = wait()[0].state
    result |= {
        "late": shown([1, 6]),
        "names": [*bpy.data.objects.keys(), *bpy.data.collections.keys()],
    }
    result |= {"camera": scene.camera.name, "prop": [prop.parent.name, prop.matrix_world[0][3]]}
    result["files"] = [path.name for path in Path(bpy.app.tempdir).glob("geodgs-preview-*")]
    bpy.ops.wm.open_mainfile(filepath=blend)
    return result | {"reopened": {o.name: o.location.x for o in bpy.data.objects}}


def train_once(python, settings, kill=False):
    start_with_addon()
    fill_in(python, **settings)
    bpy.ops.geodgs.train()
    if kill:
        wait(until=lambda job: job.child)[0].child.process.kill()
    job, _ = wait()
    bpy.ops.geodgs.show_log()
    return outcome(job) | {"shown_log": bpy.data.texts[0].as_string()}


def leave_while_training(python, settings, way):
    """Returns the trainer's process id, and whether it still ran when Blender had control again."""
    start_with_addon()
    fill_in(python, **settings)
    bpy.ops.geodgs.train()
    process = wait(until=lambda job: job.child)[0].child.process
    if way == "load":
        bpy.ops.wm.read_homefile(use_empty=True)
    elif way == "disable":
        bpy.ops.preferences.addon_disable(module=EXTENSION)
    return {"pid": process.pid, "running": process.poll() is None}


def set_up_trainer(bundled):
    start_with_addon()
    environment = addon("jobs.environment")
    result = {"bare": error_of(bpy.ops.geodgs.set_up_trainer)}
    environment.BUNDLED = Path(bundled)
    environment._trainer_digest.cache_clear()
    result["offline"] = error_of(bpy.ops.geodgs.set_up_trainer)
    result["untrained"] = error_of(bpy.ops.geodgs.train)
    bpy.context.preferences.system.use_online_access = True
    bpy.ops.geodgs.set_up_trainer()
    job, stages = wait()
    result |= outcome(job) | {"stages": stages, "python": str(environment.trainer_python())}
    next(Path(bundled).glob("geodgs*")).write_text("a newer trainer")
    environment._trainer_digest.cache_clear()
    result["after_update"] = environment.trainer_python()
    bpy.ops.geodgs.remove_trainer()
    return result | {"removal": wait()[0].state}


def in_clip_editor(clip):
    area = bpy.context.window_manager.windows[0].screen.areas[0]
    area.type = "CLIP_EDITOR"
    area.spaces.active.clip = clip
    return bpy.context.temp_override(window=bpy.context.window_manager.windows[0], area=area)


def train_with_solve_and_mask(python, settings, picture, markers, lens):
    """Solves `markers` (for each track, its pixel in each frame), and draws a sliding mask."""
    start_with_addon()
    scene, clip = bpy.context.scene, bpy.data.movieclips.load(picture)
    clip.frame_start = 11
    for name, value in lens.items():
        setattr(clip.tracking.camera, name, value)
    _track(clip, markers)
    solved = clip.tracking.objects[0]
    solved.keyframe_a, solved.keyframe_b = 1, len(markers[0])
    fill_in(python, **settings, solved_clip=clip)
    unsolved = error_of(bpy.ops.geodgs.train)
    with in_clip_editor(clip):
        bpy.ops.clip.solve_camera()
    bpy.ops.object.camera_add(location=(1, 2, 3), rotation=(1, 0.2, 0.3))
    scene.camera, scene.active_clip = bpy.context.object, clip
    scene.camera.constraints.new("CAMERA_SOLVER")
    scene.frame_set(13)

    mask = bpy.data.masks.new("subject")
    spline = mask.layers.new().splines.new()
    spline.points.add(3)
    spline.use_cyclic = True
    for point, corner in zip(
        spline.points, ((0, 0), (0.25, 0), (0.25, 0.5), (0, 0.5)), strict=True
    ):
        point.co, point.handle_type = Vector(corner), "VECTOR"
    fill_in(python, masks="MASK", mask=mask)
    bpy.ops.geodgs.train()
    job, _ = wait()
    assert job.state == "done", outcome(job)
    bpy.context.object["start_frame"] = 12
    bpy.context.object.update_tag()
    return {
        "unsolved": unsolved,
        "has_preview": addon("jobs.monitor").preview_icon() is not None,
        "cameras": json.loads(Path(settings["output"], "tracker_cameras.json").read_text()),
        "masks": sorted(os.listdir(Path(settings["output"], "drawn_masks"))),
        "scenes": len(bpy.data.scenes),
        "shown": shown([12, 17]),
    }


def _track(clip, markers):
    width, height = clip.size
    for pixels in markers:
        track = clip.tracking.tracks.new(frame=1)
        for frame, (x, y) in enumerate(pixels, start=1):
            track.markers.insert_frame(frame, co=(x / width, 1 - y / height))


def train_with_tripod_solve(python, settings, markers, focal):
    start_with_addon()
    clip = bpy.data.movieclips.load(settings["source"])
    clip.tracking.camera.focal_length_pixels = focal
    clip.tracking.settings.use_tripod_solver = True
    _track(clip, markers)
    with in_clip_editor(clip):
        bpy.ops.clip.solve_camera()
    fill_in(python, **settings, solved_clip=clip)
    bpy.ops.geodgs.train()
    return outcome(wait()[0])


def requests(python, sources, **settings):
    """What the trainer would be given for each picked file, in a scene at 23.976 fps."""
    start_with_addon()
    scene, results = bpy.context.scene, []
    scene.render.fps, scene.render.fps_base = 24, 1.001
    for source in sources:
        fill_in(python, source=source, **settings)
        request = addon("jobs.request").read_request(scene, Path(python), False, False)
        results.append([str(request.pipeline.source), request.fps, request.options])
    return results


def clip_frames(path, times, start, offset):
    start_with_addon()
    clip = bpy.data.movieclips.load(path)
    clip.frame_start, clip.frame_offset = start, offset
    return addon("scene.clips").ClipTiming.of(clip).scene_frames(times)


def draw(python, source):
    """Every text, property and operator that the panel and the preferences put in a layout."""
    start_with_addon()
    layout, panels = MagicMock(), addon("ui.panels")
    for part in layout.column, layout.row, layout.box:
        part.return_value = layout
    layout.panel.return_value = layout, layout
    methods = {**vars(panels.GEODGS_PT_train), "form": panels.Panel.form}
    panel = type("Panel", (), {k: v for k, v in methods.items() if callable(v)})()
    panel.layout = layout
    window = {"context.region.width": 2000, "context.preferences.system.ui_scale": 1}
    with patch.object(addon("ui.widgets"), "bpy", MagicMock(app=bpy.app, **window)):
        panel.draw(bpy.context)
        addon("ui.preferences").Preferences.draw(MagicMock(layout=layout, environment=""), None)
        fill_in(python, source=source)
        panel.draw(bpy.context)
        while addon("jobs.monitor").poll():
            time.sleep(0.05)
        panel.draw(bpy.context)
    values = (v for call in layout.mock_calls for v in (*call.args, *call.kwargs.values()))
    return [value for value in values if isinstance(value, str)]
