"""What a user does in Blender. Each function returns what the tests then check."""

import contextlib
import io

import bpy
from steps import EXTENSION, open_without_addon, start_with_addon

DATA_KINDS = ("objects", "pointclouds", "cameras", "node_groups", "actions", "collections")


def shown(frames):
    """Map each object's name to its world position at each frame; None for missing splats."""
    scene = bpy.context.scene
    positions = {item.name: [] for item in scene.objects}
    for frame in frames:
        scene.frame_set(int(frame // 1), subframe=frame % 1)
        for item in scene.objects:
            evaluated = item.evaluated_get(bpy.context.evaluated_depsgraph_get())
            positions[item.name].append(world_position(evaluated))
    return positions


def world_position(evaluated):
    position = evaluated.matrix_world.translation
    if evaluated.type == "POINTCLOUD":
        geometry = evaluated.evaluated_geometry()
        cloud = geometry.pointcloud
        if cloud is None or cloud.type != "GAUSSIAN_SPLAT":
            return None
        position = evaluated.matrix_world @ cloud.points[0].co
    return [round(value, 4) for value in position]


def data_names():
    return [item.name for kind in DATA_KINDS for item in getattr(bpy.data, kind)]


def play(imports, frames, frame_start=1):
    start_with_addon()
    bpy.context.scene.frame_start = frame_start
    for options in imports:
        bpy.ops.geodgs.import_bake(**options)
    return shown(frames)


def import_and_save(bake_dir, blends, save_first):
    start_with_addon()
    if save_first:
        bpy.ops.wm.save_as_mainfile(filepath=blends[0])
    bpy.ops.geodgs.import_bake(filepath=bake_dir)
    for blend in blends:
        bpy.ops.wm.save_as_mainfile(filepath=blend)


def reopen(blend, frames):
    open_without_addon(blend)
    return shown(frames)


def failed_import(filepath):
    start_with_addon()
    try:
        bpy.ops.geodgs.import_bake(filepath=filepath)
    except RuntimeError as error:
        return {"error": str(error), "left": data_names()}
    raise AssertionError("The import succeeded")


def report(filepath, view_transform):
    start_with_addon()
    bpy.context.scene.view_settings.view_transform = view_transform
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        bpy.ops.geodgs.import_bake(filepath=filepath)
    return printed.getvalue()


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
    return state


def import_twice(filepath):
    start_with_addon()
    states, cameras = [scene_state()], []
    for _ in range(2):
        bpy.ops.geodgs.import_bake(filepath=filepath)
        states.append(scene_state())
        cameras.append(bpy.context.scene.camera.name)
    return {"states": states, "scene_cameras": cameras}


def undo_and_redo(filepath):
    start_with_addon()
    bpy.ops.ed.undo_push()
    # True asks for the undo step that a call from the menu gets.
    bpy.ops.geodgs.import_bake("EXEC_DEFAULT", True, filepath=filepath)
    bpy.ops.ed.undo()
    undone = data_names()
    bpy.ops.ed.redo()
    return {"undone": undone, "redone": shown([2])}


def menu_entries_on_and_off():
    def count():
        draws = bpy.types.TOPBAR_MT_file_import.draw._draw_funcs
        return sum(draw.__module__.startswith(EXTENSION) for draw in draws)

    start_with_addon()
    enabled = count()
    bpy.ops.preferences.addon_disable(module=EXTENSION)
    return [enabled, count()]
