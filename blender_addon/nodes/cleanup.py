"""Geometry Nodes that erase splats.

An erased splat keeps its row, and loses its opacity. That is several times as quick as deleting
it, and motion blur needs a constant count.
"""

import math

import bpy

from .splats import is_subject, made_clear, opacity_of
from .tree import GeometryTree, Socket

ERASED = "splat_erased"
_KEPT, _VOLUME = "splat_kept", "geodgs Volume"
_RAY = 0.013, 0.007, 1  # askew, so that it does not run along a regular mesh's edges


def new_cleanup_group(subject_count: int | None) -> bpy.types.NodeTree:
    """`subject_count` is that of the layer's first rows, if other things move in it too."""
    tree = GeometryTree(
        "geodgs Clean-up",
        geometry="Geometry",
        min_opacity="Float",
        min_size="Float",
        max_size="Float",
        subject_only="Bool",
        keep="Collection",
        erase="Collection",
        crop="Bool",
        crop_box="Object",
        lassoed="Object",
        frame="Int",
    )
    tree.describe("Min Opacity", "Erase fainter splats", subtype="FACTOR", max_value=1)
    tree.describe("Min Size", "Erase splats whose longest radius is less", subtype="DISTANCE")
    about = "Erase splats whose longest radius is more. 0 keeps all"
    tree.describe("Max Size", about, subtype="DISTANCE")
    tree.describe("Subject Only", "Erase the other things that move, such as shadows")
    given, marker = tree.inputs, _new_marker()
    splats, keep_count = _marked(tree, given["Geometry"], given["Keep"], _KEPT, marker)
    splats, erase_count = _marked(tree, splats, given["Erase"], ERASED, marker)
    marks = tree.object_info(given["Lassoed"])["Geometry"]
    scale, box = tree.read("scale", "FLOAT_VECTOR"), tree.object_info(given["Crop Box"])
    rules = [
        (erase_count, tree.read(ERASED, "BOOLEAN")),
        (keep_count, tree.logic("NOT", tree.read(_KEPT, "BOOLEAN"))),
        (given["Crop"], tree.logic("NOT", _in_cube(tree, _within(tree, box["Transform"])))),
        (given["Min Opacity"], tree.compare(opacity_of(tree), "LESS_THAN", given["Min Opacity"])),
        (given["Min Size"], _all_below(tree, scale, given["Min Size"])),
        (given["Max Size"], tree.logic("NOT", _all_below(tree, scale, given["Max Size"]))),
        (tree.count(marks, "MESH"), _is_lassoed(tree, marks)),
    ]
    if subject_count is not None:
        rules.append((given["Subject Only"], tree.logic("NOT", is_subject(tree, subject_count))))
    is_any_on = is_erased = False
    for is_on, rule in rules:  # a rule that is off costs nothing
        with_rule = tree.switch(is_any_on, rule, tree.logic("OR", is_erased, rule), "BOOLEAN")
        is_erased = tree.switch(is_on, is_erased, with_rule, "BOOLEAN")
        is_any_on = tree.logic("OR", is_any_on, is_on)
    splats = tree.store(splats, ERASED, is_erased, "BOOLEAN")
    splats = made_clear(tree, splats, tree.read(ERASED, "BOOLEAN"))
    return tree.finish(tree.switch(is_any_on, given["Geometry"], splats))


def _within(tree: GeometryTree, transform: Socket) -> Socket:
    """Each point's position, in the space that `transform` places."""
    inverse = tree.call("FunctionNodeInvertMatrix", transform)
    return tree.call("FunctionNodeTransformPoint", tree.position(), inverse)


def _all_below(tree: GeometryTree, vector: Socket, limit: object) -> Socket:
    return tree.compare(vector, "LESS_THAN", limit, data_type="VECTOR", mode="ELEMENT")


def _in_cube(tree: GeometryTree, point: Socket) -> Socket:
    return _all_below(tree, tree.vector("ABSOLUTE", point), (1, 1, 1))


def _is_lassoed(tree: GeometryTree, marks: Socket) -> Socket:
    """`marks` has a vertex for each row, and an edge from it for each span that it is erased in."""
    frame = tree.inputs["Frame"]
    is_now = tree.logic(
        "AND",
        tree.compare(tree.read("first"), "LESS_EQUAL", frame),
        tree.compare(tree.read("last"), "GREATER_EQUAL", frame),
    )
    by_row = tree.call("GeometryNodeFieldOnDomain", is_now, domain="EDGE", data_type="BOOLEAN")
    row = tree.call("GeometryNodeInputIndex")
    return tree.call("GeometryNodeSampleIndex", marks, by_row, row, data_type="BOOLEAN")


def _marked(
    tree: GeometryTree, splats: Socket, collection: Socket, name: str, marker: bpy.types.NodeTree
) -> tuple[Socket, Socket]:
    """The splats, with `name` true of those in any of the volumes; and the number of volumes."""
    volumes = tree.call("GeometryNodeCollectionInfo", collection, True, transform_space="RELATIVE")
    count = tree.count(volumes, "INSTANCES")
    first, last = tree.node("GeometryNodeRepeatInput"), tree.node("GeometryNodeRepeatOutput")
    first.pair_with_output(last)
    number, splats = tree.feed(first, count, splats)[:2]
    splats = tree.call("GeometryNodeGroup", splats, volumes, number, name, node_tree=marker)
    return tree.feed(last, splats)[0], count


def _new_marker() -> bpy.types.NodeTree:
    """Build the group that marks the splats inside one of several instanced meshes."""
    tree = GeometryTree(
        f".{_VOLUME}", splats="Geometry", volumes="Geometry", number="Int", name="String"
    )
    splats, volumes, number, name = tree.inputs[:4]
    is_chosen = tree.compare(tree.call("GeometryNodeInputIndex"), "EQUAL", number)
    volume = tree.call("GeometryNodeSeparateGeometry", volumes, is_chosen, domain="INSTANCE")
    transform = tree.call("GeometryNodeInstanceTransform")
    placement = tree.call(
        "GeometryNodeSampleIndex", volume, transform, data_type="FLOAT4X4", domain="INSTANCE"
    )
    identity = tree.call("FunctionNodeCombineTransform")
    volume = tree.call("GeometryNodeSetInstanceTransform", volume, None, identity)
    mesh = tree.call("GeometryNodeRealizeInstances", volume)

    # From here on, in the space where the mesh's bounds are the cube from -1 to 1.
    _, low, high = tree.feed(tree.node("GeometryNodeBoundBox"), mesh)
    centre, half = (
        tree.vector("SCALE", tree.vector(way, high, low), 0.5) for way in ("ADD", "SUBTRACT")
    )
    bounds = tree.call("FunctionNodeCombineTransform", centre, None, half)
    mesh = tree.call("GeometryNodeSetPosition", mesh, None, _within(tree, bounds))
    point = _within(tree, tree.call("FunctionNodeMatrixMultiply", placement, bounds))

    area = tree.call("GeometryNodeInputMeshFaceArea")
    height = tree.vector("DOT_PRODUCT", tree.position(), tree.call("GeometryNodeInputNormal"))
    cones = tree.statistics(mesh, tree.math("MULTIPLY", area, height), "FACE")["Sum"]
    content = tree.math("DIVIDE", tree.math("ABSOLUTE", cones), 3)
    reach = tree.statistics(mesh, tree.vector("LENGTH", tree.position()))["Max"]
    # Boxes and balls need no rays, which are slow.
    is_box = tree.compare(content, "GREATER_THAN", 7.999)
    is_full = tree.compare(content, "GREATER_THAN", 0.95 * 4 / 3 * math.pi)
    is_ball = tree.logic("AND", is_full, tree.compare(reach, "LESS_THAN", 1.01))
    in_ball = tree.compare(tree.vector("LENGTH", point), "LESS_THAN", 1)
    is_near = tree.switch(is_ball, _in_cube(tree, point), in_ball, "BOOLEAN")

    ray = tree.node("GeometryNodeRaycast")
    tree.feed(ray, mesh)
    tree.group.links.new(point, ray.inputs["Source Position"])
    ray.inputs["Ray Direction"].default_value = _RAY
    # From inside, it meets the back of a face. `cones` is negative if the normals point inwards.
    facing = tree.vector("DOT_PRODUCT", ray.outputs["Hit Normal"], _RAY)
    is_inside = tree.compare(tree.math("MULTIPLY", facing, cones), "GREATER_THAN", 0)
    was_marked = tree.read(name, "BOOLEAN")
    by_rays = tree.store(splats, name, tree.logic("OR", is_inside, was_marked), "BOOLEAN", is_near)
    by_bounds = tree.store(splats, name, tree.logic("OR", is_near, was_marked), "BOOLEAN")
    marked = tree.switch(tree.logic("OR", is_box, is_ball), by_rays, by_bounds)
    return tree.finish(tree.switch(content, splats, marked))
