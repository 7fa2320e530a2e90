"""A rig's cameras besides the first, each with its plate."""

import bpy

from ..io.bake import Bake, View
from . import rig
from .camera import new_moving_camera
from .plates import show_plate

VIEW_NUMBER = "geodgs_view"


def add_views(root: bpy.types.Object, bake: Bake, parent: bpy.types.Collection) -> None:
    if not bake.views:
        return
    collection = rig.new_collection(f"{root.name} cameras", "views", parent)
    for number, view in enumerate(bake.views):
        camera = new_moving_camera(f"{root.name} {view.name}", root, bake, view.cameras)
        rig.adopt(camera, "view", root, collection)[VIEW_NUMBER] = number
        show_plate(camera, root, bake.seen_from(view), None, is_wanted=True)


def active_view(scene: bpy.types.Scene, root: bpy.types.Object, bake: Bake) -> View | None:
    """The one that is the scene's camera."""
    is_ours = scene.camera in rig.parts(root, "view") and scene.camera[VIEW_NUMBER] < len(
        bake.views
    )
    return bake.views[scene.camera[VIEW_NUMBER]] if is_ours else None
