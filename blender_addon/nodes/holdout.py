"""Geometry Nodes that make holdouts from a moving layer, as it is drawn: native, or as quads."""

import bpy

from .splats import HAS_NATIVE_SPLATS, is_subject, opacity_of
from .tree import GeometryTree

_SOLID = 0.15  # fainter splats say little about where the surface is


def new_subject_group(layer: bpy.types.Object, subject_count: int | None) -> bpy.types.NodeTree:
    """An opaque ball for each of the subject's splats, and behind them a wall to close the gaps."""
    tree = GeometryTree("geodgs Subject Holdout")
    splats = tree.object_info(layer)["Geometry"]
    if HAS_NATIVE_SPLATS:
        splats = tree.call("GeometryNodePointsToVertices", splats)
        opacity = opacity_of(tree)
        radius = tree.vector("LENGTH", tree.read("scale", "FLOAT_VECTOR"))
    else:
        opacity, area = tree.read("splat_opacity"), tree.call("GeometryNodeInputMeshFaceArea")
        radius = tree.math("DIVIDE", tree.math("SQRT", area), 4)
    is_solid = tree.compare(opacity, "GREATER_THAN", _SOLID)
    if subject_count is not None:
        is_solid = tree.logic("AND", is_solid, is_subject(tree, subject_count))
    mode = "VERTICES" if HAS_NATIVE_SPLATS else "FACES"
    balls = tree.call("GeometryNodeMeshToPoints", splats, is_solid, None, radius, mode=mode)

    camera = tree.object_info(tree.call("GeometryNodeInputActiveCamera"))
    eye, turn = camera["Location"], camera["Rotation"]
    forward = tree.call("FunctionNodeRotateVector", (0, 0, -1), turn)
    depth = tree.vector("DOT_PRODUCT", tree.vector("SUBTRACT", tree.position(), eye), forward)
    depths = tree.statistics(balls, depth)
    back = tree.math("MULTIPLY_ADD", depths["Standard Deviation"], 2, depths["Mean"])
    places = tree.call("GeometryNodePoints", 1, tree.vector("MULTIPLY_ADD", forward, back, eye))
    sheet = tree.call("GeometryNodeMeshGrid", 20, 20, 2, 2)
    wall = tree.call("GeometryNodeInstanceOnPoints", places, None, sheet, None, None, turn, back)
    whole = tree.node("GeometryNodeJoinGeometry")
    tree.feed(whole, balls)
    return tree.finish(tree.feed(whole, wall)[0])


def new_others_group(layer: bpy.types.Object, subject_count: int) -> bpy.types.NodeTree:
    """The splats that move but are not the subject's, and so have no matte."""
    tree = GeometryTree("geodgs Others Holdout")
    splats, subject = tree.object_info(layer)["Geometry"], is_subject(tree, subject_count)
    domain = "POINT" if HAS_NATIVE_SPLATS else "FACE"
    return tree.finish(tree.call("GeometryNodeDeleteGeometry", splats, subject, domain=domain))
