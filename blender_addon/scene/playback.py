"""Objects that play a bake with modifiers and drivers alone, so that the .blend needs no add-on."""

import math

import bpy

from ..io.bake import Bake, Layer
from ..io.numbered import Files
from ..nodes.cleanup import new_cleanup_group
from ..nodes.files import load
from ..nodes.look import IS_OTHER, OTHERS, new_material, with_normals
from ..nodes.quads import new_quads_group
from ..nodes.splats import (
    HAS_NATIVE_SPLATS,
    decode_pose,
    is_subject,
    posed,
    thickened,
    thinned,
    to_native,
)
from ..nodes.tree import GeometryTree, input_path, set_input
from ..paths import blend_path
from . import rig

MOTION, PLAYBACK, CLEANUP, DRAW = (
    f"geodgs {n}" for n in ("Motion", "Playback", "Clean-up", "Draw")
)
_LAYER = "geodgs_layer"  # its name in the bake
_SIGNED: dict[str, object] = {"soft_min": -2.0, "soft_max": 2.0, "min": -10.0, "max": 10.0}
LOOK: dict[str, tuple[float, str, dict[str, object]]] = {
    "exposure": (0.0, "In stops", _SIGNED),
    "temperature": (0.0, "From blue to orange", _SIGNED),
    "tint": (0.0, "From green to magenta", _SIGNED),
    "saturation": (1.0, "0 is grey", {"min": 0.0, "soft_max": 2.0}),
    "hue": (0.0, "Turn the colours round the colour wheel", {"subtype": "ANGLE"}),
    "relight": (0.0, "How far lamps and shadows replace the filmed light", dict(rig.SHARE)),
}


def new_layer(root: bpy.types.Object, layer: Layer, collection: bpy.types.Collection) -> None:
    """It is empty until `connect_layer`."""
    name = f"{root.name} {layer.name}"
    item = bpy.data.objects.new(name, bpy.data.pointclouds.new(name))
    item[_LAYER] = layer.name
    item.visible_shadow = layer.moves  # a background's sky would shut out the sun
    if layer.files.is_spz:  # Blender turns these as it loads them, but not the camera or proxies
        item.rotation_euler.x = -math.pi / 2
    rig.adopt(item, "moving" if layer.moves else "static", root, collection)


def layer_of(item: bpy.types.Object, bake: Bake) -> Layer:
    """Version 0.5 stored no name, but its bakes have one layer of each kind."""
    alike = [layer for layer in bake.layers if layer.moves == (item[rig.ROLE] == "moving")]
    return next((layer for layer in alike if layer.name == item.get(_LAYER)), alike[0])


def connect_layer(item: bpy.types.Object, bake: Bake, crop_box: bpy.types.Object) -> None:
    """Give a layer nodes and drivers of its own. What the user has set on it stays."""
    root, layer = item.parent, layer_of(item, bake)
    for name, (default, description, limits) in LOOK.items():
        rig.add_control(item, name, default, description, **limits)
        rig.add_control(item, OTHERS + name, default, "Follows the background")
        source = next(iter(rig.parts(root, "static")), item)
        rig.drive(item, f'["{OTHERS}{name}"]', source, "value", value=name)

    tree = _new_tree(item.name, layer.files)
    if layer.motion_prim:
        _connect_cache(item, bake, layer)
        colours = tree.feed(tree.node("GeometryNodeObjectInfo"), _add_colours(root, bake, layer))
        splats = posed(tree, colours["Geometry"], tree.inputs["Geometry"], layer.has_lifespans)
    else:
        splats = load(tree, bake, layer.files)
        splats = thickened(tree, splats) if layer.is_flat else splats
        if not HAS_NATIVE_SPLATS:
            splats = decode_pose(tree, splats)
        elif layer.is_flat:
            splats = to_native(tree, splats, bake.sh_degree)
    set_modifier(item, PLAYBACK, tree.finish(splats), bake)

    group = new_cleanup_group(layer.subject_count)
    cleanup = set_modifier(item, CLEANUP, group, bake, after=PLAYBACK)
    set_input(cleanup, "Crop Box", crop_box)
    rig.drive(item, input_path(cleanup, "Crop"), root, "value", value="crop")

    draw = set_modifier(item, DRAW, _new_draw_group(bake, layer), bake, after=CLEANUP)
    rig.drive(item, input_path(draw, "Density"), root, "value", value="density")
    rig.drive(item, input_path(draw, "Relight"), item, "a+b", a="relight", b=OTHERS + "relight")


def connect_proxy(item: bpy.types.Object, bake: Bake, files: Files) -> None:
    tree = _new_tree(item.name, files)
    mesh = tree.call("GeometryNodeSetShadeSmooth", load(tree, bake, files))
    set_modifier(item, PLAYBACK, tree.finish(mesh), bake, moves=bool(files.digits))
    # The footage already has the scene's own shadows, and a rough mesh would add false ones.
    item.is_shadow_catcher, item.visible_shadow = True, False


def set_modifier(
    item: bpy.types.Object,
    name: str,
    group: bpy.types.NodeTree,
    bake: Bake,
    after: str | None = None,
    moves: bool = False,
) -> bpy.types.NodesModifier:
    """On an object that moves, a Frame input gets the bake's frame number."""
    stack = item.modifiers
    if name not in stack:
        stack.new(name, "NODES")
        if after:
            stack.move(len(stack) - 1, stack.find(after) + 1)
    modifier = stack[name]
    for curve in item.animation_data.drivers[:] if item.animation_data else ():
        if curve.data_path.startswith(modifier.path_from_id()):
            item.animation_data.drivers.remove(curve)
    modifier.node_group, group.is_modifier = group, True
    if "Frame" in group.interface.items_tree and (moves or item[rig.ROLE] == "moving"):
        numbers = [frame.index for frame in bake.frames]
        rig.play(item, input_path(modifier, "Frame"), item.parent, bake, numbers, smooth=False)
    return modifier


def _new_tree(name: str, files: Files) -> GeometryTree:
    return GeometryTree(name, geometry="Geometry", **({"frame": "Int"} if files.digits else {}))


def _new_draw_group(bake: Bake, layer: Layer) -> bpy.types.NodeTree:
    tree = GeometryTree(DRAW, geometry="Geometry", density="Float", relight="Float", frame="Int")
    surface = tree.node("GeometryNodeJoinGeometry")
    for files in bake.proxies:
        if layer.moves or not files.digits:
            tree.feed(surface, load(tree, bake, files))
    mesh = surface.outputs[0]
    if layer.files.is_spz:
        turned = tree.call("FunctionNodeRotateVector", tree.position(), (math.pi / 2, 0, 0))
        mesh = tree.call("GeometryNodeSetPosition", mesh, None, turned)
    splats = tree.inputs["Geometry"]
    if layer.subject_count is not None:
        is_other = tree.logic("NOT", is_subject(tree, layer.subject_count))
        splats = tree.store(splats, IS_OTHER, is_other, "BOOLEAN")
    splats = thinned(tree, splats)
    splats = tree.switch(tree.inputs["Relight"], splats, with_normals(tree, splats, mesh))
    if not HAS_NATIVE_SPLATS:
        splats = tree.call("GeometryNodeGroup", splats, node_tree=new_quads_group(bake.sh_degree))
    plain, lit = map(new_material, (False, True))
    material = tree.switch(tree.inputs["Relight"], plain, lit, "MATERIAL")
    return tree.finish(tree.call("GeometryNodeSetMaterial", splats, None, material))


def _add_colours(root: bpy.types.Object, bake: Bake, layer: Layer) -> bpy.types.Object:
    """A hidden object that nothing animates, so that Blender loads its file once."""
    name = f"{root.name} {layer.name} colours"
    item = bpy.data.objects.new(name, bpy.data.pointclouds.new(name))
    item.hide_viewport = item.hide_render = True
    rig.adopt(item, "colours", root, rig.home(root))
    tree = _new_tree(name, layer.files)
    set_modifier(item, PLAYBACK, tree.finish(load(tree, bake, layer.files)), bake)
    return item


def _connect_cache(item: bpy.types.Object, bake: Bake, layer: Layer) -> None:
    assert bake.usd
    modifier = item.modifiers.get(MOTION) or item.modifiers.new(MOTION, "MESH_SEQUENCE_CACHE")
    if (cache := modifier.cache_file) is None:
        known = set(bpy.data.cache_files)
        bpy.ops.cachefile.open(filepath=str(bake.path(bake.usd)))
        [cache] = set(bpy.data.cache_files) - known
    elif cache.users > 1:
        cache = cache.copy()
    cache.filepath, cache.override_frame = blend_path(bake.path(bake.usd)), True
    # Across skipped footage a row can pass to another splat, which would fly in between the two.
    smooth = not (layer.has_lifespans and bake.skips_footage)
    numbers = [frame.index for frame in bake.frames]
    rig.play(cache, "frame", item.parent, bake, numbers, smooth=smooth)
    modifier.cache_file, modifier.object_path = cache, layer.motion_prim
