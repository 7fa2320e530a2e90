"""Play a layer's PLY files with Geometry Nodes alone, so that the .blend needs no add-on.

The object's own points are a table of the baked frame indices. Its modifier picks the latest one
that has been reached, and replaces the table with that frame's splats.
"""

import bpy

from .bake import MANIFEST_NAME, Bake, Layer
from .nodes import Tree

INDEX_ATTRIBUTE = "frame_index"


def new_ply_sequence(
    name: str, bake: Bake, layer: Layer, start_frame: int, manifest_blend_path: str
) -> bpy.types.Object:
    """Make an unlinked object. `manifest_blend_path` may be relative to the .blend (`//`)."""
    table = bpy.data.pointclouds.new(name)
    table.resize(len(bake.frames))
    indices = table.attributes.new(INDEX_ATTRIBUTE, "INT", "POINT")
    indices.data.foreach_set("value", [frame.index for frame in bake.frames])

    tree = Tree(name, geometry="NodeSocketGeometry", start_frame="NodeSocketInt")
    tree.group.is_modifier = True
    start_input = tree.group.interface.items_tree["Start Frame"]
    start_input.default_value = start_frame
    start_input.description = "Scene frame that shows the first baked frame"
    index = _shown_index(tree, bake.frames[0].index)
    splats = tree.call(
        "GeometryNodeGroup",
        manifest_blend_path,
        str(bake.folder / MANIFEST_NAME),
        layer.prefix,
        index,
        node_tree=_new_frame_loader(),
    )

    sequence = bpy.data.objects.new(name, table)
    sequence.modifiers.new("geodgs Playback", "NODES").node_group = tree.finish(splats)
    return sequence


def _shown_index(tree: Tree, first_index: int) -> bpy.types.NodeSocket:
    scene_frame = tree.node("GeometryNodeInputSceneTime").outputs["Frame"]
    # Rounding, unlike flooring, keeps a centred motion blur shutter inside one file.
    elapsed = tree.math("ROUND", tree.math("SUBTRACT", scene_frame, tree.inputs["Start Frame"]))
    wanted = tree.math("ADD", tree.math("MAXIMUM", elapsed, 0), first_index)
    baked = tree.call("GeometryNodeInputNamedAttribute", INDEX_ATTRIBUTE)
    reached = tree.call("FunctionNodeCompare", baked, wanted, operation="LESS_EQUAL")
    statistic = tree.node("GeometryNodeAttributeStatistic")
    return tree.feed(statistic, tree.inputs["Geometry"], reached, baked)["Max"]


def _new_frame_loader() -> bpy.types.NodeTree:
    """Build the group that loads one frame from beside `Manifest`, else `Fallback Manifest`.

    Blender tracks a file path that sits on a node's socket (not on a modifier's input), so Save
    As and File > External Data maintain `Manifest`. The fallback is plain text and stays absolute,
    for a .blend that is moved without its bake.
    """
    tree = Tree(
        "geodgs Load Frame",
        manifest="NodeSocketString",
        fallback_manifest="NodeSocketString",
        prefix="NodeSocketString",
        index="NodeSocketInt",
    )
    tree.group.interface.items_tree["Manifest"].subtype = "FILE_PATH"
    splats = _import_beside(tree, tree.inputs["Manifest"])
    fallback = _import_beside(tree, tree.inputs["Fallback Manifest"])
    count = tree.call("GeometryNodeAttributeDomainSize", splats, component="POINTCLOUD")
    return tree.finish(
        tree.call("GeometryNodeSwitch", count, fallback, splats, input_type="GEOMETRY")
    )


def _import_beside(tree: Tree, manifest: bpy.types.NodeSocket) -> bpy.types.NodeSocket:
    length = tree.call("FunctionNodeStringLength", manifest)
    folder_length = tree.math("SUBTRACT", length, len(MANIFEST_NAME))
    folder = tree.call("FunctionNodeSliceString", manifest, 0, folder_length)
    # The user's text goes in as values, so that braces in it are never read as a format.
    formatter = tree.node("FunctionNodeFormatString")
    for socket_type, name in (("STRING", "folder"), ("STRING", "prefix"), ("INT", "index")):
        formatter.format_items.new(socket_type, name)
    pattern = "{folder}{prefix}{index:04d}.ply"
    path = tree.feed(formatter, pattern, folder, tree.inputs["Prefix"], tree.inputs["Index"])[0]
    return tree.call("GeometryNodeImportPLY", path)
