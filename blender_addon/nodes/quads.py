"""Splats for versions of Blender that have none: one see-through quad each.

In the space where a splat is a unit ball, its quad faces the camera. A ray then crosses the quad
where the splat is densest along it, which is the rule that Cycles' native splats follow.
"""

import math

import bpy

from .splats import FAINTEST, decode_opacity
from .tree import GeometryTree, Socket, Tree

_SH_DC = 0.5 / math.sqrt(math.pi)
# The real harmonics after the constant one: pi times the squared norm, and a sum of products.
_HARMONICS: list[tuple[float, dict[str, int]]] = [
    (3 / 4, {"y": -1}),
    (3 / 4, {"z": 1}),
    (3 / 4, {"x": -1}),
    (15 / 4, {"xy": 1}),
    (15 / 4, {"yz": -1}),
    (5 / 16, {"zz": 2, "xx": -1, "yy": -1}),
    (15 / 4, {"xz": -1}),
    (15 / 16, {"xx": 1, "yy": -1}),
    (35 / 32, {"yyy": 1, "xxy": -3}),
    (105 / 4, {"xyz": 1}),
    (21 / 32, {"y": 1, "yzz": -5}),
    (7 / 16, {"zzz": 5, "z": -3}),
    (21 / 32, {"x": 1, "xzz": -5}),
    (105 / 16, {"xxz": 1, "yyz": -1}),
    (35 / 32, {"xyy": 3, "xxx": -1}),
]


def new_quads_group(sh_degree: int) -> bpy.types.NodeTree:
    tree = GeometryTree(".geodgs Quads", points="Geometry")
    eye = tree.object_info(tree.call("GeometryNodeInputActiveCamera"))["Location"]
    position = tree.position()
    sight = tree.vector("NORMALIZE", tree.vector("SUBTRACT", position, eye))
    opacity = decode_opacity(tree)
    log_ratio = tree.math("LOGARITHM", tree.math("DIVIDE", opacity, FAINTEST), math.e)
    reach = tree.math("SQRT", tree.math("MULTIPLY", log_ratio, 2))  # in sigmas

    points = tree.store(
        tree.inputs["Points"], "splat_colour", _colour(tree, sight, sh_degree), "FLOAT_VECTOR"
    )
    points = tree.store(points, "splat_opacity", opacity, "FLOAT")
    scale, rotation = tree.read("scale", "FLOAT_VECTOR"), tree.read("rotation", "QUATERNION")
    local = tree.call(
        "FunctionNodeRotateVector", sight, tree.call("FunctionNodeInvertRotation", rotation)
    )
    normal = tree.vector("NORMALIZE", tree.vector("DIVIDE", local, scale))
    facing = tree.call("FunctionNodeAlignRotationToVector", None, None, normal)
    placement = tree.call(
        "FunctionNodeMatrixMultiply",
        tree.call("FunctionNodeCombineTransform", position, rotation, scale),
        tree.call("FunctionNodeCombineTransform", None, facing, reach),
    )
    points = tree.store(points, "placement", placement, "FLOAT4X4")
    # Or each would be copied to four corners.
    points = tree.without(points, "f_*", "rot*", "scale*", "opacity")

    quad = tree.call("GeometryNodeMeshGrid", 2, 2, 2, 2)
    quad = tree.store(quad, "splat_corner", position, "FLOAT_VECTOR")
    quads = tree.call("GeometryNodeInstanceOnPoints", points, None, quad)
    placement = tree.read("placement", "FLOAT4X4")
    quads = tree.call("GeometryNodeSetInstanceTransform", quads, None, placement)
    quads = tree.without(quads, "placement")
    return tree.finish(tree.call("GeometryNodeRealizeInstances", quads))


def _colour(tree: GeometryTree, sight: Socket, sh_degree: int) -> Socket:
    """In linear light."""
    products = dict(zip("xyz", tree.feed(tree.node("ShaderNodeSeparateXYZ"), sight), strict=True))

    def product(axes: str) -> Socket:
        if axes not in products:
            products[axes] = tree.math("MULTIPLY", product(axes[:-1]), products[axes[-1]])
        return products[axes]

    count = (sh_degree + 1) ** 2 - 1
    channels = [tree.math("MULTIPLY_ADD", tree.read(f"f_dc_{c}"), _SH_DC, 0.5) for c in range(3)]
    for i, (norm, terms) in enumerate(_HARMONICS[:count]):
        basis = 0
        for axes, weight in terms.items():
            factor = weight * math.sqrt(norm / math.pi)
            basis = tree.math("MULTIPLY_ADD", product(axes), factor, basis)
        channels = [
            tree.math("MULTIPLY_ADD", tree.read(f"f_rest_{c * count + i}"), basis, channel)
            for c, channel in enumerate(channels)
        ]
    return tree.call("ShaderNodeCombineXYZ", *(_srgb_to_linear(tree, c) for c in channels))


def _srgb_to_linear(tree: Tree, value: Socket) -> Socket:
    curve = tree.math("POWER", tree.math("MULTIPLY_ADD", value, 1 / 1.055, 0.055 / 1.055), 2.4)
    toe = tree.math("DIVIDE", tree.math("MAXIMUM", value, 0), 12.92)
    return tree.call("ShaderNodeMix", tree.math("GREATER_THAN", value, 0.04045), toe, curve)
