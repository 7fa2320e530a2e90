"""Connecting a sequence's objects to its bake and its root: when it is new, older, or a copy."""

from uuid import uuid4

import bpy
from bpy.app.handlers import persistent

from ..errors import Problem
from ..io.bake import Bake
from ..nodes.splats import HAS_NATIVE_SPLATS
from ..nodes.tree import set_input
from . import bake_links, cleanup, rig, timing
from .bake_links import bake_of
from .playback import CLEANUP, DRAW, connect_layer

_BUILD, _IDENTITY = "geodgs_build", "geodgs_identity"
_THIS_BUILD = "2, native" if HAS_NATIVE_SPLATS else "2, quads"
_COPIED = "moving", "static", "camera", "crop", "volume", "orbit"
_MADE_BY_SET_UP = "proxy", "holdout", "overscan camera"


def connect(root: bpy.types.Object, bake: Bake) -> None:
    rig.add_controls(root)
    if not rig.parts(root, "crop"):
        box = bpy.data.objects.new(f"{root.name} crop box", None)
        rig.adopt(box, "crop", root, rig.home(root)).empty_display_type = "CUBE"
    box = rig.parts(root, "crop")[0]
    rig.drive(box, "hide_viewport", root, "not crop", crop="crop")
    for colours in rig.parts(root, "colours"):
        bpy.data.objects.remove(colours)
    for item in reversed(rig.layers(root)):  # a moving layer follows the static one's look
        connect_layer(item, bake, box)
    root[_BUILD], root[_IDENTITY] = _THIS_BUILD, uuid4().hex


def is_current(root: bpy.types.Object) -> bool:
    """Not if an earlier add-on made it, or a Blender that draws splats the other way."""
    if root.get(_BUILD) != _THIS_BUILD:
        return False
    return all(CLEANUP in item.modifiers and DRAW in item.modifiers for item in rig.layers(root))


def update(root: bpy.types.Object) -> None:
    if is_current(root):
        return
    bake = bake_of(root)
    connect(root, bake)
    trees = (getattr(scene, "node_tree", None) for scene in bpy.data.scenes)  # Blender 4.5's
    for owner in *bpy.data.objects, *bpy.data.cameras, *bpy.data.node_groups, *filter(None, trees):
        for driver in _drivers(owner) if owner != root else ():
            targets = [variable.targets[0] for variable in driver.variables]
            paths = {target.data_path for target in targets if target.id == root}
            if paths == {'["start_frame"]', '["speed"]', '["ends"]'}:
                rig.follow_time(driver, root, bake)


def duplicate(root: bpy.types.Object, delay: int) -> bpy.types.Object:
    copy = root.copy()
    rig.home(root).objects.link(copy)
    _separate(copy, root)
    timing.delay(copy, delay)
    for layer in rig.parts(copy, "moving"):  # one set of passers-by and shadows is enough
        set_input(layer.modifiers[CLEANUP], "Subject Only", True)
    return copy


def separate_copies(root: bpy.types.Object) -> None:
    """Blender's own ways to duplicate leave the copy on the original's cache and collections."""
    if identity := root.get(_IDENTITY):
        twins = (o for o in bpy.data.objects if o.get(_IDENTITY) == identity and not o.library)
        in_use = sorted((o for o in twins if o.users_scene), key=lambda o: o.session_uid)
        for copy in in_use[1:]:
            _separate(copy, in_use[0])


def _separate(copy: bpy.types.Object, original: bpy.types.Object) -> None:
    """Complete a copy of the root, which may have come with copies of any of its children."""
    bake = bake_of(original)
    copy[_IDENTITY] = uuid4().hex
    for item in rig.parts(copy, *_MADE_BY_SET_UP):
        rig.move_to(item)
    home = rig.home(copy)
    if home == rig.home(original):
        home = rig.new_collection(copy.name, "sequence", _parent_of(home))
    rig.move_to(copy, home)
    for role in _COPIED:
        for item in () if rig.parts(copy, role) else rig.parts(original, role):
            twin = _copy_branch(item, copy)
            if role == "static":  # one background is enough
                twin.hide_viewport = twin.hide_render = True

    splats = None
    shared = {c for item in original.children_recursive for c in item.users_collection}
    for item in copy.children_recursive:
        role = item.get(rig.ROLE)
        if role in ("moving", "static") and shared & {*item.users_collection}:
            splats = splats or rig.new_collection(f"{copy.name} splats", "splats", home)
            rig.move_to(item, splats)
        elif role != "volume" and shared & {*item.users_collection}:
            rig.move_to(item, home)
        if item.type == "CAMERA" and item.data.users > 1:
            item.data = item.data.copy()
    for owner in filter(None, (o for c in (copy, *copy.children_recursive) for o in (c, c.data))):
        _take_over(owner, original, copy)
    connect(copy, bake)
    cleanup.separate(copy, original)


def _copy_branch(item: bpy.types.Object, parent: bpy.types.Object) -> bpy.types.Object:
    twin = item.copy()
    twin.parent, twin.matrix_parent_inverse = parent, item.matrix_parent_inverse
    if item.name.startswith(item.parent.name):
        twin.name = parent.name + item.name.removeprefix(item.parent.name)
    rig.move_to(twin, *item.users_collection)
    for child in item.children:
        if rig.ROLE in child:
            _copy_branch(child, twin)
    return twin


def _take_over(owner: bpy.types.ID, original: bpy.types.Object, copy: bpy.types.Object) -> None:
    """Give `owner` keys of its own, and turn its drivers to the copy."""
    animation = owner.animation_data
    if animation and animation.action and animation.action.users > 1:
        animation.action = animation.action.copy()
    for driver in _drivers(owner):
        for target in (variable.targets[0] for variable in driver.variables):
            if target.id == original:
                target.id = copy


def _drivers(owner: bpy.types.ID) -> list[bpy.types.Driver]:
    return [curve.driver for curve in owner.animation_data.drivers] if owner.animation_data else []


def _parent_of(collection: bpy.types.Collection) -> bpy.types.Collection:
    tops = (scene.collection for scene in bpy.data.scenes)
    parents = (c for c in (*tops, *bpy.data.collections) if collection in c.children[:])
    return next(parents, collection)


@persistent
def _after_edit(_: bpy.types.Scene, depsgraph: bpy.types.Depsgraph) -> None:
    updated = (update.id.original for update in depsgraph.updates)
    for root in [o for o in updated if isinstance(o, bpy.types.Object) and is_current(o)]:
        if root.is_editable:
            _keep_working(root)


@persistent
def _before_save(_: str) -> None:
    for root in [o for o in bpy.data.objects if is_current(o) and o.is_editable]:
        _keep_working(root)


def _keep_working(root: bpy.types.Object) -> None:
    try:
        separate_copies(root)
    except Problem as problem:
        bake_links.problems[root.name] = f"This copy still follows its original: {problem}"
    if not (root.animation_data and root.animation_data.drivers.find(f'["{rig.TIME}"]')):
        rig.add_controls(root)  # its animation was cleared
    timing.follow_keyed_speed(root)


HANDLERS = [
    (bpy.app.handlers.depsgraph_update_post, _after_edit),
    (bpy.app.handlers.save_pre, _before_save),
]
