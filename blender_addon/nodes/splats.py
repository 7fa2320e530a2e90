"""Geometry Nodes that decode, pose and thin splats."""

import math

import bpy

from .tree import GeometryTree, Socket

HAS_NATIVE_SPLATS = bpy.app.version >= (5, 3)
FAINTEST = 1 / 255  # the least opacity that a quad draws
_DISC_THICKNESS = 0.01  # of its smaller radius; Cycles' rays miss a much thinner one
_BASE = "radiance:base"  # a native splat's f_dc, then its opacity


def decode_opacity(tree: GeometryTree) -> Socket:
    odds = tree.math("EXPONENT", tree.math("MULTIPLY", tree.read("opacity"), -1))
    return tree.math("DIVIDE", 1, tree.math("ADD", odds, 1))


def opacity_of(tree: GeometryTree) -> Socket:
    """Of splats as this Blender plays them."""
    if not HAS_NATIVE_SPLATS:
        return decode_opacity(tree)
    return tree.feed(tree.node("FunctionNodeSeparateColor"), tree.read(_BASE, "FLOAT_COLOR"))[3]


def is_subject(tree: GeometryTree, subject_count: int) -> Socket:
    return tree.compare(tree.call("GeometryNodeInputIndex"), "LESS_THAN", subject_count)


def made_clear(tree: GeometryTree, splats: Socket, where: Socket) -> Socket:
    if not HAS_NATIVE_SPLATS:
        return tree.store(splats, "opacity", -30, "FLOAT", where)
    base = tree.switch(where, tree.read(_BASE, "FLOAT_COLOR"), (0, 0, 0, 0), "RGBA")
    return tree.store(splats, _BASE, base, "FLOAT_COLOR")


def thickened(tree: GeometryTree, discs: Socket) -> Socket:
    """Add the third scale that 2D Gaussian splatting's files lack."""
    smaller = tree.math("MINIMUM", tree.read("scale_0"), tree.read("scale_1"))
    thickness = tree.math("ADD", smaller, math.log(_DISC_THICKNESS))
    return tree.store(discs, "scale_2", thickness, "FLOAT")


def to_native(tree: GeometryTree, vertices: Socket, sh_degree: int) -> Socket:
    """Native splats, from a PLY file that Blender has loaded as a plain mesh."""
    points = decode_pose(tree, tree.call("GeometryNodeMeshToPoints", vertices))
    base = *(tree.read(f"f_dc_{c}") for c in range(3)), decode_opacity(tree)
    # As a colour, since Store Named Attribute loses a 4D vector's last number.
    points = tree.store(points, _BASE, tree.call("FunctionNodeCombineColor", *base), "FLOAT_COLOR")
    count = (sh_degree + 1) ** 2 - 1
    for i in range(count):
        rgb = (tree.read(f"f_rest_{c * count + i}") for c in range(3))
        value = tree.call("ShaderNodeCombineXYZ", *rgb)
        points = tree.store(points, f"radiance:sh_{i}", value, "FLOAT_VECTOR")
    points = tree.without(points, "f_*", "rot_*", "scale_*", "opacity")
    return tree.call("GeometryNodePointsSetType", points, "3D Gaussian Splat")


def decode_pose(tree: GeometryTree, points: Socket) -> Socket:
    """Add the `scale` and `rotation` that native splats have, from a PLY file's properties."""
    sigmas = (tree.math("EXPONENT", tree.read(f"scale_{i}")) for i in range(3))
    points = tree.store(points, "scale", tree.call("ShaderNodeCombineXYZ", *sigmas), "FLOAT_VECTOR")
    wxyz = (tree.read(f"rot_{i}") for i in range(4))
    rotation = tree.call("FunctionNodeQuaternionToRotation", *wxyz)
    return tree.store(points, "rotation", rotation, "QUATERNION")


def posed(tree: GeometryTree, splats: Socket, poses: Socket, has_lifespans: bool) -> Socket:
    """With lifespans, `poses` also has each frame's base colours and opacities."""
    if HAS_NATIVE_SPLATS:  # this node shares the arrays, where sampling copies them
        transfer = tree.node("GeometryNodeTransferAttributes")
        transfer.inputs["Exclude Names"].default_value = True  # and name none
        tree.group.links.new(poses, transfer.inputs["Source"])
        return tree.feed(transfer, splats)[0]
    index = tree.call("GeometryNodeInputIndex")

    def sample(name: str, kind: str) -> Socket:
        value = tree.read(name, kind)
        return tree.call("GeometryNodeSampleIndex", poses, value, index, data_type=kind)

    vector = "FLOAT_VECTOR"
    for name, kind in ("position", vector), ("scale", vector), ("rotation", "QUATERNION"):
        splats = tree.store(splats, name, sample(name, kind), kind)
    if has_lifespans:
        base = sample(_BASE, "FLOAT_COLOR")
        *colour, opacity = tree.feed(tree.node("FunctionNodeSeparateColor"), base)
        for c, channel in enumerate(colour):
            splats = tree.store(splats, f"f_dc_{c}", channel, "FLOAT")
        clear = tree.math("MAXIMUM", tree.math("SUBTRACT", 1, opacity), 1e-7)
        odds = tree.math("MAXIMUM", tree.math("DIVIDE", opacity, clear), 1e-9)
        splats = tree.store(splats, "opacity", tree.math("LOGARITHM", odds, math.e), "FLOAT")
    return splats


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
