"""Set Up Shot: the only code that changes a scene's settings."""

import math
from collections.abc import Iterator
from pathlib import Path

import bpy

from ..errors import Problem
from ..io.bake import Bake
from ..nodes.splats import HAS_NATIVE_SPLATS
from . import rig
from .bake_links import bake_of
from .camera import match_output, new_moving_camera
from .compositor import MIST_DEPTH, Ingredients, build_composite
from .importer import QUAD_BOUNCES, new_collection
from .plates import Plate, load_image, original_plate, undistorted_plate
from .playback import new_proxy

SHADOWS, PASSES = "geodgs Shadows", "geodgs Passes"
FILTER_WIDTH = 1.0  # pixels; the splats already hold the footage's own blur


def set_up_shot(
    context: bpy.types.Context, root: bpy.types.Object, footage: Path | None
) -> list[str]:
    """With `footage`, composite over that instead of showing the splats. Returns warnings."""
    scene, bake = context.scene, bake_of(root)
    if footage and not bake.cameras:
        raise Problem("These splats came without a camera, so they cannot be matched to footage")
    views = [layer for layer in scene.view_layers if layer.name not in (SHADOWS, PASSES)]
    if not views:
        raise Problem("Add a view layer of your own first")
    main = context.view_layer if context.view_layer in views else views[0]
    view = scene.view_settings.view_transform
    plate = original_plate(footage, bake, view) if footage else undistorted_plate(bake)
    lens_map = None
    if footage and bake.lens_map:
        lens_map = load_image(bake.path(bake.lens_map))
        lens_map.colorspace_settings.is_data = True

    _match_timing(scene, root, bake)
    _match_look(scene, shows_splats=footage is None)
    if bake.cameras:
        _match_camera(scene, root, bake, plate if footage else None)
    if bake.proxies and not rig.parts(root, "proxy"):
        collection = new_collection(f"{root.name} proxy", "proxy", root.users_collection[0])
        for files in bake.proxies:
            rig.adopt(new_proxy(root, bake, files), "proxy", root, collection)
    shadows = _helper_layer(scene, SHADOWS, wanted=bool(bake.proxies))
    passes = _helper_layer(scene, PASSES, wanted=footage is not None)
    _sort_into_layers(scene, root, hold_out=footage is not None)

    warnings = []
    if not (bake.proxies and plate) and bake.cameras:
        lacking = "plate" if bake.proxies else "proxy mesh, so the splats catch no shadows"
        warnings.append(f"The bake has no {lacking}")
    if plate or shadows:
        scene.render.film_transparent = scene.render.use_compositing = True
        ingredients = Ingredients(root, bake, main, shadows, passes, plate, lens_map)
        if not build_composite(scene, ingredients):
            warnings.append("Your compositor nodes were left as they are: link in geodgs Composite")
    return warnings


def _match_timing(scene: bpy.types.Scene, root: bpy.types.Object, bake: Bake) -> None:
    if bake.fps:
        scene.render.fps = math.ceil(bake.fps - 1e-3)
        scene.render.fps_base = scene.render.fps / bake.fps
    start = root["start_frame"]
    scene.frame_start, scene.frame_end = start, start + round((bake.length - 1) / root["speed"])
    scene.frame_current = min(max(scene.frame_current, scene.frame_start), scene.frame_end)


def _match_look(scene: bpy.types.Scene, shows_splats: bool) -> None:
    scene.render.engine = "CYCLES"  # the only one with shadow catchers
    if not HAS_NATIVE_SPLATS:
        scene.cycles.transparent_max_bounces = QUAD_BOUNCES
        if not shows_splats:  # rays that end early, by chance, would speckle the holdout
            scene.cycles.min_transparent_bounces = QUAD_BOUNCES
    if shows_splats:
        view = scene.view_settings
        view.view_transform, view.look, view.exposure, view.gamma = "Standard", "None", 0, 1
        scene.cycles.filter_width = scene.render.filter_size = FILTER_WIDTH


def _match_camera(
    scene: bpy.types.Scene, root: bpy.types.Object, bake: Bake, original: Plate | None
) -> None:
    cameras, role = list(bake.cameras), "camera"
    if original:
        cameras = [camera.reframed(*original.size, bake.overscan) for camera in cameras]
        role = "overscan camera" if bake.lens_map else role
    if not rig.parts(root, role):
        new = new_moving_camera(f"{root.name} {role}", root, bake, cameras)
        rig.adopt(new, role, root, root.users_collection[0])
    scene.camera = rig.parts(root, role)[0]
    match_output(scene.render, cameras[0])

    data = scene.camera.data
    data.show_background_images = True
    if not data.background_images and (plate := undistorted_plate(bake)):
        background = data.background_images.new()
        background.image, background.alpha = plate.image, 1
        background.scale = 1 / bake.overscan if role != "camera" else 1
        plate.follow(background.image_user, root, bake)


def _helper_layer(scene: bpy.types.Scene, name: str, wanted: bool) -> bpy.types.ViewLayer | None:
    layer = scene.view_layers.get(name)
    if not wanted:
        if layer:
            layer.use = False
        return None
    layer = layer or scene.view_layers.new(name)
    layer.use = True
    if name == SHADOWS:
        layer.cycles.use_pass_shadow_catcher = True
    else:
        layer.use_pass_z = layer.use_pass_mist = layer.use_pass_cryptomatte_object = True
        layer.cycles.use_denoising = False
        scene.world = scene.world or bpy.data.worlds.new("World")
        mist = scene.world.mist_settings
        mist.start, mist.depth, mist.falloff = 0, MIST_DEPTH, "LINEAR"
    return layer


def _sort_into_layers(scene: bpy.types.Scene, root: bpy.types.Object, hold_out: bool) -> None:
    """A proxy would hide half of its splats, so the two never share a view layer."""
    for layer in scene.view_layers:
        for branch in _branches(layer.layer_collection):
            role = branch.collection.get(rig.ROLE)
            if role == "proxy":
                branch.exclude = layer.name != SHADOWS
            elif role == "splats" and layer.name in (SHADOWS, PASSES):
                branch.exclude = layer.name == SHADOWS
            elif role == "splats" and any(o.parent == root for o in branch.collection.objects):
                branch.holdout = hold_out


def _branches(parent: bpy.types.LayerCollection) -> Iterator[bpy.types.LayerCollection]:
    for child in parent.children:
        yield child
        yield from _branches(child)
