"""What a user does with an imported sequence. Each function returns what the tests then check."""

import contextlib
import io
import os
from itertools import chain

import bpy
import numpy as np
from steps import (
    EXTENSION,
    addon,
    error_of,
    import_bake,
    open_without_addon,
    set_controls,
    start_with_addon,
)

DATA_KINDS = ("objects", "pointclouds", "cameras", "node_groups", "cache_files", "collections")


def centres(item):
    """The world positions of a layer's splats, whether they are native or quads."""
    evaluated = item.evaluated_get(bpy.context.evaluated_depsgraph_get())
    geometry = evaluated.evaluated_geometry()
    data = geometry.mesh or geometry.pointcloud
    if data is None or "position" not in data.attributes:
        return np.zeros((0, 3))
    assert geometry.mesh or data.type == "GAUSSIAN_SPLAT"
    points = np.array([point.vector for point in data.attributes["position"].data])
    corners = 4 if geometry.mesh else 1
    points = points.reshape(-1, corners, 3).mean(1)
    if erased := data.attributes.get("splat_erased"):
        points = points[[not entry.value for entry in erased.data][::corners]]
    matrix = np.array(evaluated.matrix_world)
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def shown(frames):
    """Map each layer's and camera's name to its mean position at each frame; None if empty."""
    scene = bpy.context.scene
    items = [item for item in scene.objects if item.type in ("POINTCLOUD", "CAMERA")]
    items = [item for item in items if not item.hide_render]
    positions = {item.name: [] for item in items}
    for frame in frames:
        scene.frame_set(int(frame // 1), subframe=frame % 1)
        for item in items:
            points = np.array([item.matrix_world.translation], float)
            points = points if item.type == "CAMERA" else centres(item)
            positions[item.name].append(points.mean(0).round(3).tolist() if len(points) else None)
    return positions


def data_names():
    return [item.name for kind in DATA_KINDS for item in getattr(bpy.data, kind)]


def play(imports, frames, frame_start=1):
    start_with_addon()
    bpy.context.scene.frame_start = frame_start
    for options in imports:
        import_bake(**options)
    return shown(frames)


def move_thin_and_crop(filepath):
    start_with_addon()
    root = import_bake(filepath)
    floor, box = (bpy.data.objects[f"{root.name} {part}"] for part in ("static", "crop box"))
    result = {"all": len(centres(floor))}
    set_controls(root, density=0.25)
    result["thinned"] = len(centres(floor))
    box.location, box.scale = (1, 1, 0), (0.5, 1, 1)
    root.location, root.scale = (0, 0, 10), (2, 2, 2)
    set_controls(root, density=1.0, crop=True)
    kept = centres(floor)
    return result | {"bounds": [kept.min(0).tolist(), kept.max(0).tolist()], "moved": shown([3])}


def import_and_save(bake_dir, blends, save_first=False, copy=None):
    start_with_addon()
    if save_first:
        bpy.ops.wm.save_as_mainfile(filepath=blends[0])
    import_bake(bake_dir)
    bpy.ops.geodgs.set_up_shot()
    for blend in blends:
        bpy.ops.wm.save_as_mainfile(filepath=blend)
    if copy:
        bpy.ops.wm.save_as_mainfile(filepath=copy, copy=True)
        bpy.ops.wm.save_mainfile()


def reopen(blends, frames, save_as=None):
    results = []
    for blend in blends:
        open_without_addon(blend)
        if save_as:
            bpy.ops.wm.save_as_mainfile(filepath=save_as)
            open_without_addon(save_as)
        results.append(shown(frames))
    return results


def lose_and_find_files(bake_dir, blend, elsewhere):
    def complaints(action):
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            action()
        return printed.getvalue()

    import_and_save(bake_dir, [blend])
    os.rename(bake_dir, elsewhere)
    result = {"on_load": complaints(lambda: bpy.ops.wm.open_mainfile(filepath=blend))}
    bpy.ops.geodgs.locate_files(filepath=elsewhere)
    result |= {"shown": shown([1, 3]), "problems": dict(addon("scene.bake_links").problems)}
    os.remove(os.path.join(elsewhere, "proxy", "moving_0004.ply"))
    bpy.context.scene.cycles.samples = 1
    bpy.context.scene.cycles.use_denoising = False
    bpy.context.scene.render.compositor_device = "CPU"
    return result | {"on_render": complaints(bpy.ops.render.render)}


def failed_import(filepath):
    start_with_addon()
    return {"error": error_of(bpy.ops.geodgs.import_bake, filepath=filepath), "left": data_names()}


def reports(filepaths):
    start_with_addon()
    bpy.context.scene.view_settings.view_transform = "Standard"
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for filepath in filepaths:
            import_bake(filepath)
    return printed.getvalue().splitlines()


def scene_state():
    scene = bpy.context.scene
    state = {
        f"{type(owner).__name__}.{field.identifier}": getattr(owner, field.identifier)
        for owner in (scene, scene.render, scene.view_settings, scene.cycles)
        for field in owner.bl_rna.properties
        if field.type in {"BOOLEAN", "INT", "FLOAT", "ENUM"}
        and isinstance(getattr(owner, field.identifier), int | float | str)
    }
    handlers = bpy.app.handlers
    state["handlers"] = len(handlers.frame_change_pre) + len(handlers.frame_change_post)
    state["view_layers"] = len(scene.view_layers)
    return state


def import_twice(filepath):
    start_with_addon()
    states, cameras = [scene_state()], []
    for _ in range(2):
        import_bake(filepath)
        states.append(scene_state())
        cameras.append(bpy.context.scene.camera.name)
    return {"states": states, "scene_cameras": cameras}


def undo_and_redo(filepath):
    start_with_addon()
    bpy.ops.ed.undo_push()
    # True asks for the undo step that a call from the menu gets.
    bpy.ops.geodgs.import_bake("EXEC_DEFAULT", True, filepath=filepath)
    imported = scene_state()
    bpy.ops.geodgs.set_up_shot("EXEC_DEFAULT", True)
    bpy.ops.ed.undo()
    shot_is_undone = scene_state() == imported
    bpy.ops.ed.undo()
    left = data_names()
    bpy.ops.ed.redo()
    return {"shot_is_undone": shot_is_undone, "left": left, "redone": shown([2])}


def hooks_on_and_off():
    def count():
        handlers = (h for h in bpy.app.handlers if isinstance(h, list))
        hooks = [*bpy.types.TOPBAR_MT_file_import.draw._draw_funcs, *chain(*handlers)]
        return sum(hook.__module__.startswith(EXTENSION) for hook in hooks)

    start_with_addon()
    enabled = count()
    bpy.ops.preferences.addon_disable(module=EXTENSION)
    return [enabled, count()]
