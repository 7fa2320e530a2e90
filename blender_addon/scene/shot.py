"""Set Up Shot: the only code that changes a scene's settings."""

import math
from dataclasses import replace
from pathlib import Path

import bpy
import numpy as np

from ..errors import Problem
from ..io.bake import Bake, Camera
from ..nodes.splats import HAS_NATIVE_SPLATS
from . import plates, rig, timing, view_layers
from .bake_links import bake_of
from .bullet_time import orbit_camera
from .camera import match_output, new_moving_camera
from .compositor import Ingredients, build_composite, has_composite
from .importer import QUAD_BOUNCES
from .plates import Plate, baked_pictures
from .probe import visible_splats
from .view_layers import FRONT, PASSES, SHADOWS
from .views import active_view

FILTER_WIDTH = 1.0  # pixels; the splats already hold the footage's own blur


def set_up_shot(
    context: bpy.types.Context,
    root: bpy.types.Object,
    mode: str,
    footage: Path,
    cleaned: Bake | None,
) -> list[str]:
    """`footage` is for the mode ORIGINAL, and `cleaned` has a clean plate. Returns warnings."""
    scene, bake, is_original = context.scene, bake_of(root), mode == "ORIGINAL"
    if is_original and not bake.cameras:
        raise Problem("These splats came without a camera, so they cannot be matched to footage")
    if view := active_view(scene, root, bake):
        bake, cleaned = bake.seen_from(view), None
    shot = Ingredients(root, bake, view_layers.users_layer(context))
    if is_original and bake.views:
        shot = _with_rigs_plate(shot, cleaned, scene.view_settings.view_transform)
    elif is_original:
        shot = _with_original(shot, footage, cleaned, scene.view_settings.view_transform)
    elif mode == "SPLATS":
        plate = baked_pictures(cleaned or bake, cleaned.clean_plate if cleaned else bake.plate)
        shot = replace(shot, plate=plate, drift=_drift(scene, root, bake) if plate else None)

    _match_timing(scene, root, bake, is_original)
    _match_look(scene, shows_splats=not is_original)
    if bake.cameras:
        original = shot.plate if is_original and not bake.views else None
        camera = scene.camera if view else _matched_camera(root, bake, original)
        match_output(scene.render, _cameras(bake, original)[0])
        plates.show_plate(camera, root, bake, cleaned, is_wanted=mode != "SUBJECT")
        orbit = None if is_original or view else orbit_camera(root)
        scene.camera, shot = orbit or camera, replace(shot, camera=camera, orbit=orbit)
    helpers = view_layers.arrange(scene, shot.main, root, bake, mode, cleaned is not None)
    shot = replace(shot, shadows=helpers[SHADOWS], passes=helpers[PASSES], front=helpers[FRONT])

    warnings = []
    if mode == "SUBJECT":
        scene.render.film_transparent = False
    elif not (bake.proxies and shot.plate) and bake.cameras:
        lacking = "plate" if bake.proxies else "proxy mesh, so the splats catch no shadows"
        warnings.append(f"The bake has no {lacking}")
    if shot.plate or shot.shadows:
        scene.render.film_transparent = scene.render.use_compositing = True
    is_needed = shot.plate or shot.shadows or has_composite(scene)
    if is_needed and not build_composite(scene, shot):
        warnings.append("Your compositor nodes were left as they are: link in geodgs Composite")
    return warnings


def _with_original(
    shot: Ingredients, footage: Path, cleaned: Bake | None, view: str
) -> Ingredients:
    bake = shot.bake
    plate = plates.original_plate(footage, bake, view)
    lens_map = plates.load_image(bake.path(bake.lens_map)) if bake.lens_map else None
    patch = baked_pictures(cleaned, cleaned.clean_patch) if cleaned else None
    matte = None if cleaned else baked_pictures(bake, bake.matte)
    for image in filter(None, (lens_map, matte.image if matte else None)):
        image.colorspace_settings.is_data = True
    if patch:
        plates.undo_view(patch.image, view)
    return replace(shot, plate=plate, patch=patch, matte=matte, lens_map=lens_map)


def _with_rigs_plate(shot: Ingredients, cleaned: Bake | None, view: str) -> Ingredients:
    """A rig's clips have clocks and lenses of their own, so its plate stands for the footage."""
    bake = shot.bake
    plate = baked_pictures(cleaned or bake, cleaned.clean_plate if cleaned else bake.plate)
    if plate is None:
        raise Problem("A rig's bake needs its plates for this: export it with --plate")
    plates.undo_view(plate.image, view)
    if matte := None if cleaned or bake.lens_map else baked_pictures(bake, bake.matte):
        matte.image.colorspace_settings.is_data = True
    return replace(shot, plate=plate, matte=matte)


def _drift(scene: bpy.types.Scene, root: bpy.types.Object, bake: Bake) -> np.ndarray:
    points = [visible_splats(layer, scene.frame_current) for layer in rig.parts(root, "static")]
    return plates.plate_drift(bake, np.concatenate([np.zeros((0, 3)), *points]))


def _match_timing(
    scene: bpy.types.Scene, root: bpy.types.Object, bake: Bake, is_original: bool
) -> None:
    if bake.fps:
        scene.render.fps = math.ceil(bake.fps - 1e-3)
        scene.render.fps_base = scene.render.fps / bake.fps
    root["whole_frames"] = is_original  # which has nothing to show between them
    root.update_tag()
    timing.follow_keyed_speed(root)
    scene.frame_start, scene.frame_end = timing.frame_range(root, bake)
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


def _cameras(bake: Bake, original: Plate | None) -> list[Camera]:
    return [c.reframed(*original.size, bake.overscan) if original else c for c in bake.cameras]


def _matched_camera(root: bpy.types.Object, bake: Bake, original: Plate | None) -> bpy.types.Object:
    role = "overscan camera" if original and bake.lens_map else "camera"
    if not rig.parts(root, role):
        new = new_moving_camera(f"{root.name} {role}", root, bake, _cameras(bake, original))
        rig.adopt(new, role, root, rig.home(root))
    return rig.parts(root, role)[0]
