"""The splats' material: grading and relighting, by the custom properties of the layer's object."""

import math

import bpy

from .splats import FAINTEST, HAS_NATIVE_SPLATS, opacity_of
from .tree import GeometryTree, Socket, Tree

# The stops that each control adds to red, green and blue.
STOPS = {"exposure": (1, 1, 1), "temperature": (0.5, 0, -0.5), "tint": (0.35, -0.15, 0.35)}
# Movers other than the subject are mostly patches of the background, so have controls apart.
IS_OTHER, OTHERS = "splat_is_other", "geodgs_others_"
_TO_WORLD = {"convert_from": "OBJECT", "convert_to": "WORLD"}
_NORMAL, _THICKNESS = "splat_normal", "splat_thickness"


def with_normals(tree: GeometryTree, splats: Socket, surface: Socket) -> Socket:
    """Those of the nearest place on `surface` or, if that is empty, each splat's shortest axis."""
    normal = tree.call("GeometryNodeInputNormal")
    smooth = tree.call("GeometryNodeBlurAttribute", normal, 4, data_type="FLOAT_VECTOR")
    surface = tree.store(surface, _NORMAL, smooth, "FLOAT_VECTOR")
    sampler = tree.node("GeometryNodeSampleNearestSurface", data_type="FLOAT_VECTOR")
    nearest, is_found = tree.feed(sampler, surface, tree.read(_NORMAL, "FLOAT_VECTOR"))

    scale = tree.read("scale", "FLOAT_VECTOR")
    x, y, z = tree.feed(tree.node("ShaderNodeSeparateXYZ"), scale)
    least = tree.math("MINIMUM", x, tree.math("MINIMUM", y, z))
    axis = tree.vector("FLOOR", tree.vector("DIVIDE", least, scale))
    own = tree.call("FunctionNodeRotateVector", axis, tree.read("rotation", "QUATERNION"))
    normal = tree.switch(is_found, own, nearest, "VECTOR")
    splats = tree.store(splats, _NORMAL, normal, "FLOAT_VECTOR")
    is_shown = tree.compare(opacity_of(tree), "GREATER_THAN", 0.1)
    sizes = tree.statistics(splats, tree.vector("LENGTH", scale), where=is_shown)
    return tree.store(splats, _THICKNESS, tree.math("MULTIPLY", sizes["Median"], 2), "FLOAT")


def new_material(is_lit: bool) -> bpy.types.Material:
    material = bpy.data.materials.new("geodgs Relit Splat" if is_lit else "geodgs Splat")
    if material.node_tree is None:
        material.use_nodes = True
    material.cycles.emission_sampling = "NONE"  # or Cycles makes a lamp of every quad
    material.cycles.use_bump_map_correction = False
    material.node_tree.nodes.clear()
    tree = Tree(material.node_tree)
    colour = _graded(tree, _attribute(tree, "radiance" if HAS_NATIVE_SPLATS else "splat_colour")[0])
    shader, clear = tree.call("ShaderNodeEmission", colour), tree.call("ShaderNodeBsdfTransparent")
    if is_lit:
        lit = _lit(tree, colour)
        shader = tree.call("ShaderNodeMixShader", _control(tree, "relight"), shader, lit)
        shader = tree.call("ShaderNodeMixShader", _is_self_shadow(tree), shader, clear)
    if not HAS_NATIVE_SPLATS:
        shader = tree.call("ShaderNodeMixShader", _quad_alpha(tree), clear, shader)
    tree.feed(tree.node("ShaderNodeOutputMaterial"), shader)
    tree.arrange()
    return material


def _attribute(tree: Tree, name: str) -> bpy.types.NodeOutputs:
    """As a colour, a vector and a number."""
    return tree.node("ShaderNodeAttribute", attribute_name=name).outputs


def _control(tree: Tree, name: str) -> Socket:
    own, others = (
        tree.node("ShaderNodeAttribute", attribute_type="OBJECT", attribute_name=key).outputs[2]
        for key in (name, OTHERS + name)
    )
    return tree.call("ShaderNodeMix", _attribute(tree, IS_OTHER)[2], own, others)


def _graded(tree: Tree, colour: Socket) -> Socket:
    stops = 0, 0, 0
    for name, weights in STOPS.items():
        stops = tree.vector("MULTIPLY_ADD", _control(tree, name), weights, stops)
    colour = tree.vector("MULTIPLY", colour, tree.vector("POWER", (2, 2, 2), stops))
    turns = tree.math("FRACT", tree.math("DIVIDE", _control(tree, "hue"), math.tau))
    hue, saturation = tree.math("ADD", turns, 0.5), _control(tree, "saturation")
    return tree.call("ShaderNodeHueSaturation", hue, saturation, 1, 1, colour)


def _lit(tree: Tree, colour: Socket) -> Socket:
    """Matt, with the shape's normal."""
    own = _attribute(tree, _NORMAL)[1]
    normal = tree.call("ShaderNodeVectorTransform", own, vector_type="NORMAL", **_TO_WORLD)
    splat = tree.node("ShaderNodeNewGeometry").outputs
    side = tree.math("SIGN", tree.vector("DOT_PRODUCT", normal, splat["Incoming"]))
    normal = tree.vector("NORMALIZE", tree.vector("SCALE", normal, side))
    # Cycles drops the light from beyond a splat's own plane, so a second normal gathers that.
    cosine = tree.vector("DOT_PRODUCT", normal, splat["Normal"])
    across = tree.vector("SCALE", splat["Normal"], tree.math("MULTIPLY", cosine, 1.01))
    beyond = tree.vector("NORMALIZE", tree.vector("SUBTRACT", normal, across))
    lost = tree.vector("SCALE", colour, tree.math("SUBTRACT", 1, tree.math("ABSOLUTE", cosine)))
    shader = tree.call("ShaderNodeBsdfTranslucent", (0.001, 0.001, 0.001, 1))  # or none is sought
    for albedo, direction in (colour, normal), (lost, beyond):
        matt = tree.call("ShaderNodeBsdfDiffuse", albedo, None, direction)
        shader = tree.call("ShaderNodeAddShader", shader, matt)
    return shader


def _is_self_shadow(tree: Tree) -> Socket:
    """A surface is several splats thick, and its outer ones would shade the rest."""
    ray = tree.node("ShaderNodeLightPath").outputs
    thickness = tree.call("ShaderNodeVectorTransform", _attribute(tree, _THICKNESS)[1], **_TO_WORLD)
    is_near = tree.math("LESS_THAN", ray["Ray Length"], tree.vector("LENGTH", thickness))
    return tree.math("GREATER_THAN", is_near, ray["Is Camera Ray"])


def _quad_alpha(tree: Tree) -> Socket:
    """A Gaussian that falls from the splat's opacity to the faintest at the quad's edge."""
    corner, opacity = _attribute(tree, "splat_corner")[1], _attribute(tree, "splat_opacity")[2]
    radius_squared = tree.vector("DOT_PRODUCT", corner, corner)
    falloff = tree.math("POWER", tree.math("DIVIDE", FAINTEST, opacity), radius_squared)
    return tree.math("MULTIPLY", opacity, falloff)
