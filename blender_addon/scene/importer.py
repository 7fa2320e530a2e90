"""Put a checked bake into a scene, and say what the user should know about it."""

import math

import bpy

from ..errors import Problem
from ..io.bake import Bake
from ..nodes.splats import HAS_NATIVE_SPLATS
from . import rig
from .camera import new_moving_camera
from .playback import new_layer
from .sequence import connect
from .views import add_views

QUAD_BOUNCES = 1024  # Cycles' limit; a ray crosses hundreds of quads


def add_bake(
    context: bpy.types.Context, bake: Bake, start_frame: int, up: str, add_camera: bool
) -> bpy.types.Object:
    """Add a collection with a parent object, which becomes active, and one child for each layer."""
    if not bake.layers:
        raise Problem(f"{bake.anchor.parent} holds a clean plate, but no splats")
    if bake.usd and not bpy.app.build_options.usd:
        raise Problem("This build of Blender cannot read USD: bake with --format ply")
    if not HAS_NATIVE_SPLATS and any(layer.files.is_spz for layer in bake.layers):
        raise Problem("Only Blender 5.3 and newer read SPZ: bake with --format usd")
    collection = rig.new_collection(bake.name, "sequence", context.scene.collection)
    root = rig.new_root(bake, start_frame, up)
    collection.objects.link(root)
    splats = rig.new_collection(f"{root.name} splats", "splats", collection)
    for layer in bake.layers:
        new_layer(root, layer, splats)
    connect(root, bake)
    if add_camera and bake.cameras:
        camera = new_moving_camera(f"{root.name} camera", root, bake, bake.cameras)
        rig.adopt(camera, "camera", root, collection)
        context.scene.camera = context.scene.camera or camera
        add_views(root, bake, collection)
    rig.select_only(context.view_layer, root)
    return root


def remarks(scene: bpy.types.Scene, bake: Bake) -> list[str]:
    """Say why the bake will not play or look in this scene as it was trained."""
    notes, unmatched = [], []
    if gaps := bake.gaps():
        first = f"{gaps[0][0]} to {gaps[0][-1]}" if len(gaps[0]) > 1 else gaps[0][0]
        more = f", and {len(gaps) - 1} more gaps" if len(gaps) > 1 else ""
        notes.append(f"There is no frame {first}{more}")
    if bake.blending == "srgb":
        notes.append(
            "The bake is made for sRGB blending, but Blender blends in linear light: "
            "export it with --for blender"
        )
    scene_fps = rig.scene_fps(scene)
    if bake.fps and not math.isclose(scene_fps, bake.fps, rel_tol=1e-4):
        unmatched.append(f"frame rate ({scene_fps:g} fps, for a bake of {bake.fps:g} fps)")
    if scene.view_settings.view_transform != "Standard":
        unmatched.append(f"view transform ({scene.view_settings.view_transform})")
    if not HAS_NATIVE_SPLATS and scene.cycles.transparent_max_bounces < QUAD_BOUNCES // 4:
        unmatched.append("transparent bounces")
    if unmatched:
        notes.append(f"Set Up Shot will match the scene's {' and '.join(unmatched)}")
    return notes
