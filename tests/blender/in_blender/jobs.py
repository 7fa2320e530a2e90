"""The panel's jobs. A Blender without a window has no timers, so `wait` stands in for them."""

import json
import os
import shutil
import time
from pathlib import Path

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
    shutil.rmtree(addon("extension").user_folder())
    return result


def in_clip_editor(clip):
    area = bpy.context.window_manager.windows[0].screen.areas[0]
    area.type = "CLIP_EDITOR"
    area.spaces.active.clip = clip
    return bpy.context.temp_override(window=bpy.context.window_manager.windows[0], area=area)


def train_with_solve_and_mask(python, settings, picture, markers, lens):
    """Solves `markers` (for each track, its pixel in each frame), and draws a sliding mask."""
    start_with_addon()
    scene, clip = bpy.context.scene, bpy.data.movieclips.load(picture)
    width, height = clip.size
    clip.frame_start = 11
    for name, value in lens.items():
        setattr(clip.tracking.camera, name, value)
    for pixels in markers:
        track = clip.tracking.tracks.new(frame=1)
        for frame, (x, y) in enumerate(pixels, start=1):
            track.markers.insert_frame(frame, co=(x / width, 1 - y / height))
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
