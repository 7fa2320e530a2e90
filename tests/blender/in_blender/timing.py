"""The parts of benchmarks/playback.py, speed.py and panel.py that run inside Blender."""

import os
import subprocess
import time

import bpy
import numpy as np
from jobs import fill_in
from mathutils import Matrix
from steps import addon, import_bake, set_controls, start_with_addon


def megabytes(python):
    """Without mapped files, which the system drops at will. Blender's Python has no psutil."""
    info = f"psutil.Process({os.getpid()}).memory_info()"
    code = f"import psutil; m = {info}; print(m.rss - getattr(m, 'shared', 0))"
    return int(subprocess.check_output([python, "-c", code])) / 1e6


def first_x(layer, frame):
    bpy.context.scene.frame_set(frame)
    geometry = layer.evaluated_get(bpy.context.evaluated_depsgraph_get()).evaluated_geometry()
    return (geometry.mesh or geometry.pointcloud).attributes["position"].data[0].vector.x


def erase_and_grade(layer):
    """A Keep box, an Erase sphere, two filters, a lasso, and every control of the grade."""
    cleanup, bake = addon("scene.cleanup"), addon("scene.bake_links").bake_of(layer.parent)
    for action, shape, size in ("Keep", "BOX", 2.5), ("Erase", "SPHERE", 0.7):
        cleanup.add_volume(layer, action, cleanup.new_shape(action, shape, Matrix.Scale(size, 4)))
    modifier = layer.modifiers[addon("scene.playback").CLEANUP]
    for name, value in ("Min Opacity", 0.1), ("Max Size", 0.02):
        addon("nodes.tree").set_input(modifier, name, value)
    triangle = np.array([(0.5, 0.5), (1.5, 0.5), (1, 1.5)])
    assert cleanup.lasso(layer, bake, 1, Matrix.Identity(4), triangle)
    set_controls(layer, exposure=0.5, temperature=0.3, tint=0.1, saturation=0.8, hue=0.2)


def change_frames(bake_dir, changes, seconds, python, is_edited=False):
    start_with_addon()
    # A real shot has more frames than Blender's file cache holds; these few must not fit either.
    bpy.context.preferences.system.memory_cache_limit = 1
    root = import_bake(bake_dir, {"ends": addon("scene.rig").LOOP})
    scene, [layer] = bpy.context.scene, addon("scene.rig").parts(root, "moving")
    if is_edited:
        erase_and_grade(layer)
    assert len({first_x(layer, frame) for frame in (1, 2, 3)}) == 3
    early, milliseconds = megabytes(python), []
    spent = time.process_time()
    while len(milliseconds) < changes and sum(milliseconds) < 1000 * seconds:
        start = time.perf_counter()
        scene.frame_set(scene.frame_current + 1)
        milliseconds.append(1000 * (time.perf_counter() - start))
    return {
        "version": bpy.app.version_string,
        "milliseconds": milliseconds,
        "processor_ms": 1000 * (time.process_time() - spent) / len(milliseconds),  # of all threads
        "megabytes": [early, megabytes(python)],
    }


def import_each(bakes, python):
    """For each bake, the seconds until its first frame is evaluated, and the megabytes then."""
    results = {}
    for name, folder in bakes.items():
        start_with_addon()
        start = time.perf_counter()
        [layer] = addon("scene.rig").parts(import_bake(folder), "moving")
        first_x(layer, 1)
        results[name] = time.perf_counter() - start, megabytes(python)
    return results


def train(python, settings):
    import resource  # Windows has none

    start_with_addon()
    fill_in(python, **settings)
    monitor, start, begins = addon("jobs.monitor"), time.perf_counter(), {}
    bpy.ops.geodgs.train(overwrite=True)
    while monitor.poll() and monitor.is_busy():
        has_preview = any(item.name.endswith("preview") for item in bpy.data.objects)
        for stage in monitor.job.stage, *["The preview plays"] * has_preview:
            begins.setdefault(stage, round(time.perf_counter() - start))
        time.sleep(0.1)
    assert monitor.job.state == "done", monitor.job.log.read_text("utf-8")
    begins["The result plays"] = round(time.perf_counter() - start)
    return {
        "begins": begins,
        "bytes": 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss,
    }
