"""A run in training, on the timeline. It has the result's world, so CG placed by it stays right."""

from dataclasses import replace

import bpy
from bpy.app.handlers import persistent

from ..errors import Problem
from ..io.bake import Bake
from . import rig
from .bake_links import bake_of
from .importer import add_bake
from .views import VIEW_NUMBER

_ROLE = "preview"  # in place of "root", so that no shot is set up on files that will not last
_PARTS = "moving", "static", "colours", "crop", "camera", "view"
_RUN = "geodgs_preview_of"


def add(context: bpy.types.Context, bake: Bake, name: str, run: str) -> None:
    """`run` tells its folder from others. The user is at work, so the selection stays."""
    objects, old = context.view_layer.objects, _of(run)
    active, selected = objects.active, objects.selected[:]
    named = replace(bake, name=f"{name} preview")
    root = add_bake(context, named, context.scene.frame_start, bake.up, add_camera=True)
    root[rig.ROLE], root[_RUN], rig.home(root).hide_render = _ROLE, run, True
    root.select_set(False)
    for item in selected:
        item.select_set(True)
    objects.active = active
    for each in old:
        _remove(each, root)


def give_way(run: str, root: bpy.types.Object) -> None:
    for each in _of(run):
        _remove(each, root)


def _all() -> list[bpy.types.Object]:
    return [o for o in bpy.data.objects if o.get(rig.ROLE) == _ROLE and o.is_editable]


def _of(run: str) -> list[bpy.types.Object]:
    return [item for item in _all() if item[_RUN] == run]


def _place(item: bpy.types.Object) -> tuple[str | None, int | None]:
    return item.get(rig.ROLE), item.get(VIEW_NUMBER)


def _remove(preview: bpy.types.Object, heir: bpy.types.Object | None) -> None:
    """The `heir` takes its place and its timing, and all that refers to it or to its cameras."""
    own, heirs = [preview, *rig.parts(preview, *_PARTS)], {}
    if heir:
        heir.parent, heir.matrix_parent_inverse = preview.parent, preview.matrix_parent_inverse
        heir.matrix_basis, heir["start_frame"] = preview.matrix_basis, preview["start_frame"]
        heirs = {_place(item): item for item in rig.parts(heir, "camera", "view")}
        heirs[_place(preview)] = heir
    homes = {c for item in own for c in item.users_collection if rig.ROLE in c}
    caches = {m.cache_file for item in own for m in item.modifiers if hasattr(m, "cache_file")}
    for item in own:
        rig.move_to(item)  # or its collections would get the heir too
        if successor := heirs.get(_place(item)):
            item.user_remap(successor)
        for child in [child for child in item.children if child not in own]:
            place, child.parent = child.matrix_world.copy(), None
            child.matrix_world = place
    bpy.data.batch_remove([*own, *(cache for cache in caches if cache and cache.users == 1)])
    for home in homes:
        home.hide_render = False  # the user's own objects may be in it
    bpy.data.batch_remove([home for home in homes if not home.all_objects])


@persistent
def _drop_lost(*_: object) -> None:
    """A preview's files last only as long as the Blender that made them."""
    for preview in _all():
        try:
            bake_of(preview)
        except Problem:
            for scene in preview.users_scene:
                scene.view_layers[0].update()  # a file does not hold where its objects end up
            _remove(preview, None)


HANDLERS = [(bpy.app.handlers.load_post, _drop_lost)]
