"""The view layers that a shot is composited from, and what each of them shows."""

from collections.abc import Iterator

import bpy

from ..errors import Problem
from ..io.bake import Bake
from ..nodes import holdout
from ..nodes.tree import set_input
from . import rig
from .compositor import MIST_DEPTH
from .playback import CLEANUP, PLAYBACK, connect_proxy, layer_of, set_modifier

HELPERS = SHADOWS, PASSES, FRONT = "geodgs Shadows", "geodgs Passes", "geodgs Front"
_MODE = "geodgs_mode"  # that the shot was last set up in
_OTHER_RAYS = "diffuse", "glossy", "transmission", "volume_scatter", "shadow"


def users_layer(context: bpy.types.Context) -> bpy.types.ViewLayer:
    own = [layer for layer in context.scene.view_layers if layer.name not in HELPERS]
    if not own:
        raise Problem("Add a view layer of your own first")
    return context.view_layer if context.view_layer in own else own[0]


def arrange(
    scene: bpy.types.Scene,
    main: bpy.types.ViewLayer,
    root: bpy.types.Object,
    bake: Bake,
    mode: str,
    is_clean: bool,
) -> dict[str, bpy.types.ViewLayer | None]:
    """Returns each helper layer, or None if this shot does not render it."""
    is_original = mode == "ORIGINAL"
    is_removed = is_original and is_clean  # the subject, from the plate and so from all else
    has_matte = is_original and not is_clean and bake.matte is not None
    has_shadows = mode != "SUBJECT" and bool(bake.proxies)
    wanted = {SHADOWS: has_shadows, PASSES: is_original, FRONT: has_matte}
    helpers = {name: _helper_layer(scene, name, wanted[name]) for name in HELPERS}
    for item in rig.parts(root, "holdout"):
        bpy.data.objects.remove(item)
    if has_shadows and not rig.parts(root, "proxy"):
        for files in bake.proxies:
            name = f"{root.name} {'moving' if files.digits else 'static'} proxy"
            connect_proxy(_new_mesh(root, name, "proxy", "proxy"), bake, files)
    for item in rig.parts(root, "proxy"):
        if item.animation_data:  # it moves
            item.hide_render = is_removed
    for item in rig.parts(root, "moving"):
        rig.move_to(item, _collection(root, "moving"))
        if has_matte:
            _add_holdouts(item, bake)
        if (mode == "SUBJECT") != (root.get(_MODE) == "SUBJECT"):
            set_input(item.modifiers[CLEANUP], "Subject Only", mode == "SUBJECT")
    root[_MODE] = mode

    own = {collection for item in rig.layers(root) for collection in item.users_collection}
    if front := helpers[FRONT]:
        for theirs, ours in zip(_branches(main), _branches(front), strict=True):
            for flag in "exclude", "holdout", "indirect_only":
                setattr(ours, flag, getattr(theirs, flag))
    for layer in scene.view_layers:
        for branch in _branches(layer):
            role = branch.collection.get(rig.ROLE)
            if role == "proxy":  # it would hide half of its splats, so the two never meet
                branch.exclude = layer.name != SHADOWS
            elif role == "subject holdout":
                branch.exclude = layer.name != FRONT
            elif role == "others holdout":
                branch.exclude = layer.name in (SHADOWS, PASSES)
            elif role in ("splats", "moving") and layer.name == SHADOWS:
                owners = {item.parent for item in branch.collection.objects if item.parent}
                branch.exclude = any(rig.parts(owner, "proxy") for owner in owners)
            elif role in ("splats", "moving") and branch.collection in own:
                moves, is_hidden = role == "moving", is_original and layer.name != PASSES
                branch.exclude = is_removed if moves else mode == "SUBJECT"
                branch.indirect_only = is_hidden and moves and has_matte
                branch.holdout = is_hidden and not branch.indirect_only
    return helpers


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
    elif name == PASSES:
        layer.use_pass_z = layer.use_pass_mist = layer.use_pass_cryptomatte_object = True
        layer.cycles.use_denoising = False
        scene.world = scene.world or bpy.data.worlds.new("World")
        mist = scene.world.mist_settings
        mist.start, mist.depth, mist.falloff = 0, MIST_DEPTH, "LINEAR"
    return layer


def _collection(root: bpy.types.Object, role: str) -> bpy.types.Collection:
    home = rig.home(root)
    found = next((child for child in home.children if child.get(rig.ROLE) == role), None)
    return found or rig.new_collection(f"{root.name} {role}", role, home)


def _new_mesh(root: bpy.types.Object, name: str, role: str, place: str) -> bpy.types.Object:
    item = bpy.data.objects.new(name, bpy.data.meshes.new(name))
    return rig.adopt(item, role, root, _collection(root, place))


def _add_holdouts(layer: bpy.types.Object, bake: Bake) -> None:
    """The matte gives the subject's outline, and these its depth."""
    root, count = layer.parent, layer_of(layer, bake).subject_count
    groups = {"subject holdout": holdout.new_subject_group(layer, count)}
    if count is not None:
        groups["others holdout"] = holdout.new_others_group(layer, count)
    for kind, group in groups.items():
        item = _new_mesh(root, f"{root.name} {kind}", "holdout", kind)
        set_modifier(item, PLAYBACK, group, bake)
        item.is_holdout = item.hide_viewport = True
        for rays in _OTHER_RAYS:
            setattr(item, f"visible_{rays}", False)


def _branches(layer: bpy.types.ViewLayer) -> Iterator[bpy.types.LayerCollection]:
    waiting = layer.layer_collection.children[:]
    while waiting:
        yield (branch := waiting.pop(0))
        waiting += branch.children[:]
