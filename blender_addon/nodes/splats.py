"""Geometry Nodes that pose, crop and thin splats."""

import bpy

from .tree import GeometryTree, Socket

HAS_NATIVE_SPLATS = bpy.app.version >= (5, 3)


def decode_pose(tree: GeometryTree, points: Socket) -> Socket:
    """Add the `scale` and `rotation` that native splats have, from a PLY file's properties."""
    sigmas = (tree.math("EXPONENT", tree.read(f"scale_{i}")) for i in range(3))
    points = tree.store(points, "scale", tree.call("ShaderNodeCombineXYZ", *sigmas), "FLOAT_VECTOR")
    wxyz = (tree.read(f"rot_{i}") for i in range(4))
    rotation = tree.call("FunctionNodeQuaternionToRotation", *wxyz)
    return tree.store(points, "rotation", rotation, "QUATERNION")


def posed(tree: GeometryTree, splats: Socket, poses: Socket) -> Socket:
    if HAS_NATIVE_SPLATS:  # this node shares the arrays, where sampling copies them
        transfer = tree.node("GeometryNodeTransferAttributes")
        transfer.inputs["Exclude Names"].default_value = True  # and name none
        tree.group.links.new(poses, transfer.inputs["Source"])
        return tree.feed(transfer, splats)[0]
    index = tree.call("GeometryNodeInputIndex")
    vector = "FLOAT_VECTOR"
    for name, kind in ("position", vector), ("scale", vector), ("rotation", "QUATERNION"):
        value = tree.call(
            "GeometryNodeSampleIndex", poses, tree.read(name, kind), index, data_type=kind
        )
        splats = tree.store(splats, name, value, kind)
    return splats


def cropped(tree: GeometryTree, splats: Socket, box: bpy.types.Object) -> Socket:
    box_to_layer = tree.call("GeometryNodeObjectInfo", box, transform_space="RELATIVE")
    in_box = tree.call(
        "FunctionNodeTransformPoint",
        tree.call("GeometryNodeInputPosition"),
        tree.call("FunctionNodeInvertMatrix", box_to_layer),
    )
    beyond = tree.vector("SUBTRACT", tree.vector("ABSOLUTE", in_box), (1, 1, 1))
    distance = tree.vector("LENGTH", tree.vector("MAXIMUM", beyond, (0, 0, 0)))
    inside = tree.call("GeometryNodeDeleteGeometry", splats, distance)
    return tree.switch(tree.inputs["Crop"], splats, inside)


def thinned(tree: GeometryTree, splats: Socket) -> Socket:
    density = tree.inputs["Density"]
    draw = tree.call("FunctionNodeRandomValue")
    fewer = tree.call(
        "GeometryNodeDeleteGeometry", splats, tree.math("GREATER_THAN", draw, density)
    )
    is_thin = tree.math("LESS_THAN", density, 1)
    return tree.switch(
        tree.math("MULTIPLY", is_thin, tree.call("GeometryNodeIsViewport")), splats, fewer
    )
