"""Objects that play a bake with modifiers and drivers alone, so that the .blend needs no add-on."""

import math

import bpy

from ..io.bake import Bake, Layer
from ..io.numbered import Files
from ..nodes import quads
from ..nodes.files import load
from ..nodes.splats import (
    HAS_NATIVE_SPLATS,
    cropped,
    decode_pose,
    posed,
    thickened,
    thinned,
    to_native,
)
from ..nodes.tree import GeometryTree, input_path
from ..paths import blend_path
from .rig import adopt, drive, play


def new_layer(
    root: bpy.types.Object, bake: Bake, layer: Layer, crop_box: bpy.types.Object
) -> bpy.types.Object:
    """Make an unlinked object that shows a layer's splats."""
    name = f"{root.name} {layer.name}"
    item = bpy.data.objects.new(name, bpy.data.pointclouds.new(name))
    if layer.files.is_spz:  # Blender turns these as it loads them, but not the camera or proxies
        item.rotation_euler.x = -math.pi / 2
    tree = _new_tree(name, layer.files, density="Float", crop="Bool")
    if layer.motion_prim:
        _add_cache(item, root, bake, layer)
        colours = tree.feed(tree.node("GeometryNodeObjectInfo"), _add_colours(root, bake, layer))
        splats = posed(tree, colours["Geometry"], tree.inputs["Geometry"], layer.has_lifespans)
    else:
        splats = load(tree, bake, layer.files)
        splats = thickened(tree, splats) if layer.is_flat else splats
        if not HAS_NATIVE_SPLATS:
            splats = decode_pose(tree, splats)
        elif layer.is_flat:
            splats = to_native(tree, splats, bake.sh_degree)
    splats = thinned(tree, cropped(tree, splats, crop_box))
    if not HAS_NATIVE_SPLATS:
        group = quads.new_quads_group(bake.sh_degree)
        splats = tree.call("GeometryNodeGroup", splats, node_tree=group)
    modifier = _add_modifier(item, tree.finish(splats), root, bake, layer.files)
    for control in "density", "crop":
        drive(item, input_path(modifier, control.title()), root, "value", value=control)
    return item


def new_proxy(root: bpy.types.Object, bake: Bake, files: Files) -> bpy.types.Object:
    """Make an unlinked mesh object that only catches shadows."""
    name = f"{root.name} {'moving' if files.digits else 'static'} proxy"
    item = bpy.data.objects.new(name, bpy.data.meshes.new(name))
    tree = _new_tree(name, files)
    mesh = tree.call("GeometryNodeSetShadeSmooth", load(tree, bake, files))
    _add_modifier(item, tree.finish(mesh), root, bake, files)
    # The footage already has the scene's own shadows, and a rough mesh would add false ones.
    item.is_shadow_catcher, item.visible_shadow = True, False
    return item


def _new_tree(name: str, files: Files, **inputs: str) -> GeometryTree:
    frame = {"frame": "Int"} if files.digits else {}
    tree = GeometryTree(name, geometry="Geometry", **frame, **inputs)
    tree.group.is_modifier = True
    return tree


def _add_modifier(
    item: bpy.types.Object,
    group: bpy.types.NodeTree,
    root: bpy.types.Object,
    bake: Bake,
    files: Files,
) -> bpy.types.NodesModifier:
    modifier = item.modifiers.new("geodgs Playback", "NODES")
    modifier.node_group = group
    if files.digits:
        numbers = [frame.index for frame in bake.frames]
        play(item, input_path(modifier, "Frame"), root, bake, numbers, smooth=False)
    return modifier


def _add_colours(root: bpy.types.Object, bake: Bake, layer: Layer) -> bpy.types.Object:
    """A hidden object that nothing animates, so that Blender loads its file once."""
    name = f"{root.name} {layer.name} colours"
    item = bpy.data.objects.new(name, bpy.data.pointclouds.new(name))
    tree = _new_tree(name, layer.files)
    _add_modifier(item, tree.finish(load(tree, bake, layer.files)), root, bake, layer.files)
    item.hide_viewport = item.hide_render = True
    return adopt(item, "colours", root, root.users_collection[0])


def _add_cache(item: bpy.types.Object, root: bpy.types.Object, bake: Bake, layer: Layer) -> None:
    assert bake.usd
    known = set(bpy.data.cache_files)
    bpy.ops.cachefile.open(filepath=str(bake.path(bake.usd)))
    [cache] = set(bpy.data.cache_files) - known
    cache.filepath, cache.override_frame = blend_path(bake.path(bake.usd)), True
    # Across skipped footage a row can pass to another splat, which would fly in between the two.
    smooth = not (layer.has_lifespans and bake.skips_footage)
    play(cache, "frame", root, bake, [frame.index for frame in bake.frames], smooth=smooth)
    modifier = item.modifiers.new("geodgs Motion", "MESH_SEQUENCE_CACHE")
    modifier.cache_file, modifier.object_path = cache, layer.motion_prim
