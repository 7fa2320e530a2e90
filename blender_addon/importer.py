"""Put a checked bake into a scene, and find the scene settings that do not suit it."""

import math
from contextlib import suppress

import bpy

from .bake import MANIFEST_NAME, Bake
from .camera import new_animated_camera
from .ply_playback import new_ply_sequence

UPRIGHT_X_ROTATION = {"+Z": 0.0, "-Y": -math.pi / 2}


def add_bake(context: bpy.types.Context, bake: Bake, start_frame: int, add_camera: bool) -> None:
    """Add one object per layer. The first becomes active, and is the parent of all the rest."""
    manifest_blend_path = _manifest_blend_path(context, bake)
    root, *children = (
        new_ply_sequence(f"{bake.name} {layer.name}", bake, layer, start_frame, manifest_blend_path)
        for layer in bake.layers
    )
    root.rotation_euler.x = UPRIGHT_X_ROTATION[bake.up]
    context.collection.objects.link(root)
    if add_camera:
        children.append(new_animated_camera(f"{bake.name} camera", bake, start_frame))
    for child in children:
        child.parent = root
        context.collection.objects.link(child)
    if add_camera and context.scene.camera is None:
        context.scene.camera = children[-1]

    for selected in context.selected_objects:
        selected.select_set(False)
    root.select_set(True)
    context.view_layer.objects.active = root


def mismatches(scene: bpy.types.Scene, bake: Bake) -> list[str]:
    """Say why the bake will not play or look in this scene as it was trained."""
    notes = []
    scene_fps = scene.render.fps / scene.render.fps_base
    if not math.isclose(scene_fps, bake.fps, rel_tol=1e-4):
        notes.append(f"The bake is {bake.fps:g} fps, but the scene plays at {scene_fps:g} fps")
    if bake.blending != "linear":
        notes.append(
            "The bake is made for sRGB blending, but Blender blends in linear light: "
            "export it with --for blender"
        )
    if scene.view_settings.view_transform != "Standard":
        notes.append(
            f"The view transform is {scene.view_settings.view_transform}: "
            "choose Standard to see the trained colours"
        )
    return notes


def _manifest_blend_path(context: bpy.types.Context, bake: Bake) -> str:
    path = str(bake.folder / MANIFEST_NAME)
    # In an unsaved file, Blender makes the path relative at the first save.
    if bpy.data.is_saved and context.preferences.filepaths.use_relative_paths:
        with suppress(ValueError):  # Windows has no relative path to another drive.
            path = bpy.path.relpath(path)
    return path
