"""Geometry Nodes that load a bake's PLY or SPZ files, and the paths that they hold."""

from collections.abc import Iterator
from pathlib import Path

import bpy

from ..io.bake import Bake
from ..io.numbered import Files
from ..paths import absolute, blend_path
from .tree import GeometryTree, Socket

_LOADER = "geodgs Load File"


def load(tree: GeometryTree, bake: Bake, files: Files) -> Socket:
    """The geometry of `files`, at the tree's Frame input if there is one for each frame."""
    name: str | Socket = files.prefix
    if files.digits:
        # The user's text goes in as values, so that braces in it are never read as a format.
        formatter = tree.node("FunctionNodeFormatString")
        for socket_type, item in ("STRING", "prefix"), ("INT", "number"), ("STRING", "suffix"):
            formatter.format_items.new(socket_type, item)
        pattern = f"{{prefix}}{{number:0{files.digits}d}}{{suffix}}"
        name = tree.feed(formatter, pattern, files.prefix, tree.inputs["Frame"], files.suffix)[0]
    anchors = blend_path(bake.anchor), str(bake.anchor)
    node = "GeometryNodeImportSPZ" if files.is_spz else "GeometryNodeImportPLY"
    loader = _new_loader(len(bake.anchor.name), node)
    return tree.call("GeometryNodeGroup", *anchors, name, node_tree=loader, name=_LOADER)


def loaders(item: bpy.types.Object) -> Iterator[bpy.types.Node]:
    for modifier in item.modifiers:
        group = getattr(modifier, "node_group", None)
        yield from (node for node in group.nodes if node.name.startswith(_LOADER)) if group else ()


def anchor(loader: bpy.types.Node) -> Path:
    """Where the loader finds its bake, or else where it looks first."""
    places = [absolute(loader.inputs[name].default_value) for name in ("Beside", "Or Beside")]
    return next((place for place in places if place.is_file()), places[0])


def _new_loader(anchor_length: int, import_node: str) -> bpy.types.NodeTree:
    """Build the group that loads `File` from the folder of `Beside`, else that of `Or Beside`.

    Blender 5 tracks a file path that sits on a node's socket (not on a modifier's input), so Save
    As and File > External Data maintain `Beside`. The other is plain text and stays absolute, for
    a .blend that is moved without its bake.
    """
    tree = GeometryTree(f".{_LOADER}", beside="String", or_beside="String", file="String")
    tree.group.interface.items_tree["Beside"].subtype = "FILE_PATH"

    def import_beside(path: Socket) -> Socket:
        length = tree.math("SUBTRACT", tree.call("FunctionNodeStringLength", path), anchor_length)
        folder = tree.call("FunctionNodeSliceString", path, 0, length)
        joiner = tree.node("FunctionNodeFormatString")
        for item in "folder", "file":
            joiner.format_items.new("STRING", item)
        whole = tree.feed(joiner, "{folder}{file}", folder, tree.inputs["File"])[0]
        return tree.call(import_node, whole)

    first, second = import_beside(tree.inputs["Beside"]), import_beside(tree.inputs["Or Beside"])
    counts = tree.count(first, "POINTCLOUD"), tree.count(first, "MESH")
    return tree.finish(tree.switch(tree.math("ADD", *counts), second, first))
