"""The shot's compositor nodes, which live beside the user's own and never change them."""

from dataclasses import dataclass

import bpy
import numpy as np

from ..io.bake import Bake
from ..nodes.tree import IS_BLENDER_4, Socket, Tree, choose
from . import rig
from .plates import Plate
from .rig import ROLE

MIST_DEPTH = 1000.0
_WIDEST_HOLE = 2000  # pixels
_OUTPUT = "CompositorNodeComposite" if IS_BLENDER_4 else "NodeGroupOutput"


@dataclass(frozen=True)
class Ingredients:
    root: bpy.types.Object
    bake: Bake
    main: bpy.types.ViewLayer
    camera: bpy.types.Object | None = None  # the one that the plate matches
    orbit: bpy.types.Object | None = None  # Bullet Time's camera
    shadows: bpy.types.ViewLayer | None = None
    passes: bpy.types.ViewLayer | None = None  # only when the splats are held out of `main`
    front: bpy.types.ViewLayer | None = None  # what is in front of the subject, with `matte`
    plate: Plate | None = None
    patch: Plate | None = None  # over the plate, to clean it
    matte: Plate | None = None
    drift: np.ndarray | None = None  # see `plate_drift`
    lens_map: bpy.types.Image | None = None


def scene_tree(scene: bpy.types.Scene) -> bpy.types.NodeTree:
    """The scene's compositor tree, made if there is none."""
    if IS_BLENDER_4:
        scene.use_nodes = True
        return scene.node_tree
    if scene.compositing_node_group is None:
        group = bpy.data.node_groups.new("Compositing", "CompositorNodeTree")
        group.interface.new_socket("Image", in_out="OUTPUT", socket_type="NodeSocketColor")
        scene.compositing_node_group = group
    return scene.compositing_node_group


def output_socket(group: bpy.types.NodeTree) -> Socket:
    outputs = [node for node in group.nodes if node.bl_idname == _OUTPUT]
    active = (node for node in outputs if getattr(node, "is_active_output", True))
    return (next(active, None) or group.nodes.new(_OUTPUT)).inputs[0]


def has_composite(scene: bpy.types.Scene) -> bool:
    group = scene.node_tree if IS_BLENDER_4 else scene.compositing_node_group
    return group is not None and "geodgs Composite" in group.nodes


def build_composite(scene: bpy.types.Scene, shot: Ingredients) -> bool:
    """Replace our nodes. False if the user's own nodes feed the output, and so were left there."""
    group = scene_tree(scene)
    for node in [node for node in group.nodes if node.get(ROLE) == "shot"]:
        for curve in group.animation_data.drivers[:] if group.animation_data else ():
            if curve.data_path.startswith(node.path_from_id()):
                group.animation_data.drivers.remove(curve)
        group.nodes.remove(node)
    top = min((node.location.y for node in group.nodes if ROLE not in node), default=600) - 600

    tree = Tree(group)
    results = _composite(tree, scene, shot)
    for node in tree.nodes:
        node[ROLE], node.select = "shot", False
    tree.arrange(top=top)
    right = max(node.location.x for node in tree.nodes) + 320
    for row, (name, socket) in enumerate(results.items()):
        # These outlive a new set-up, so that the user's links from them do too.
        outlet = group.nodes.get(f"geodgs {name}") or group.nodes.new("NodeReroute")
        outlet.name, outlet.label, outlet[ROLE] = f"geodgs {name}", name, "outlet"
        outlet.location = right, top - 80 * row
        group.links.new(socket, outlet.inputs[0])

    picture, output = group.nodes["geodgs Composite"], output_socket(group)
    source = output.links[0].from_node if output.links else None
    while source and source != picture and source.type == "REROUTE" and source.inputs[0].links:
        source = source.inputs[0].links[0].from_node
    if source is None:
        output.node.location = right + 120, top
    if source is None or source.bl_idname == "CompositorNodeRLayers":
        group.links.new(picture.outputs[0], output)
        return True
    return bool(source == picture or picture.outputs[0].links)


def _composite(tree: Tree, scene: bpy.types.Scene, shot: Ingredients) -> dict[str, Socket]:
    def rendered(layer: bpy.types.ViewLayer) -> bpy.types.NodeOutputs:
        return tree.node("CompositorNodeRLayers", scene=scene, layer=layer.name).outputs

    cg = rendered(shot.main)["Image"]

    def picture(image: bpy.types.Image, plate: Plate | None = None) -> Socket:
        node = tree.node("CompositorNodeImage", image=image)
        if plate:
            plate.follow(node, shot.root, shot.bake)
        fit = tree.node("CompositorNodeScale")  # so that Resolution % still works
        edges = {f"Extension {axis}": "Extend" for axis in "XY"}  # or an odd size frays them
        choose(fit, {"Type": "Render Size", **edges}, space="RENDER_SIZE")
        # Alone, it would get a grid of even size, half a pixel off the render's.
        blank = tree.call("CompositorNodeSetAlpha", cg, 0)
        return _over(tree, tree.feed(fit, node.outputs["Image"])[0], blank)

    lens = picture(shot.lens_map) if shot.lens_map else None

    def bent(image: Socket, blend: bool = True) -> Socket:
        if lens is None:
            return image
        node = tree.node("CompositorNodeMapUV")
        if not blend:
            choose(node, {"Interpolation": "Nearest"}, filter_type="NEAREST")
        return tree.feed(node, image, lens)[0]

    def shaded(image: Socket) -> Socket:
        if shot.shadows is None:
            return image
        shadow = bent(rendered(shot.shadows)["Shadow Catcher"])
        amount = 1 if shot.passes else _unlit_share(tree, shot.root)
        return _mix(tree, amount, image, shadow, "MULTIPLY")

    render = bent(cg)
    if shot.plate is None:
        return {"Composite": shaded(render)}
    plate, is_matched = picture(shot.plate.image, shot.plate), _is_matched(tree, scene, shot.camera)
    if shot.patch:
        plate = _over(tree, picture(shot.patch.image, shot.patch), plate)
    if shot.drift is not None:  # the plate itself fills the edge that this lays bare
        plate = _over(tree, _drifted(tree, plate, shot), plate)
    plate = tree.call("CompositorNodeSetAlpha", plate, is_matched)
    if shot.passes is None:
        if shot.orbit:
            plate = _over(tree, plate, _fill(tree, scene, render, shot.orbit))
        return {"Composite": shaded(_over(tree, render, plate))}

    passes, plate = rendered(shot.passes), shaded(plate)
    composite = _over(tree, render, plate)
    if shot.matte and shot.front:
        matte = tree.math("MULTIPLY", picture(shot.matte.image, shot.matte), is_matched)
        front = bent(rendered(shot.front)["Image"])
        composite = _mix(tree, matte, composite, _over(tree, front, plate))
        hidden = tree.feed(tree.node("CompositorNodeSeparateColor"), front)["Alpha"]
        subject = tree.math("MULTIPLY", matte, tree.math("SUBTRACT", 1, hidden))
    else:
        picker = tree.node("CompositorNodeCryptomatteV2", scene=scene)
        picker.layer_name = f"{shot.passes.name}.CryptoObject"
        picker.matte_id = ",".join(layer.name for layer in rig.parts(shot.root, "moving"))
        subject = bent(tree.feed(picker, passes["Image"])["Matte"])
    depth = bent(_depth(tree, scene, passes), blend=False)
    return {"Composite": composite, "Depth": depth, "Subject Matte": subject}


def _over(tree: Tree, front: Socket, back: Socket) -> Socket:
    factor = (1,) if IS_BLENDER_4 else ()
    return tree.call("CompositorNodeAlphaOver", *factor, back, front)


def _mix(tree: Tree, amount: object, a: Socket, b: Socket, blend: str = "MIX") -> Socket:
    return tree.call("ShaderNodeMix", amount, a, b, data_type="RGBA", blend_type=blend)


def _value(tree: Tree, label: str) -> Socket:
    return tree.call("ShaderNodeValue", label=label)


def _is_matched(tree: Tree, scene: bpy.types.Scene, camera: bpy.types.Object) -> Socket:
    """1 while the scene's camera, whichever that is, has this one's place, aim and lens."""
    result = _value(tree, "Camera Is Matched")
    driver = rig.new_driver(result, "default_value").driver
    cells = (3, 0), (3, 1), (3, 2), (2, 0), (2, 1), (2, 2), (0, 0), (0, 2)
    paths = [*(f"matrix_world[{column}][{row}]" for column, row in cells), "data.lens"]
    for i, path in enumerate(paths):
        rig.add_variable(driver, f"a{i}", scene, f"camera.{path}").use_fallback_value = True
        rig.add_variable(driver, f"b{i}", camera, path)
    driver.expression = "+".join(f"abs(a{i}-b{i})" for i in range(len(paths))) + "<0.002"
    return result


def _fill(tree: Tree, scene: bpy.types.Scene, render: Socket, orbit: bpy.types.Object) -> Socket:
    """Off the path there is no plate, so the colours around each hole go behind it."""
    filled = tree.call("CompositorNodeInpaint", render, _WIDEST_HOLE)
    return tree.call("CompositorNodeSetAlpha", filled, _is_matched(tree, scene, orbit))


def _unlit_share(tree: Tree, root: bpy.types.Object) -> Socket:
    """Relit splats get real shadows, and would otherwise get the proxies' too."""
    result = _value(tree, "Not Relit")
    driver = rig.new_driver(result, "default_value").driver
    for i, layer in enumerate(rig.layers(root)):
        rig.add_variable(driver, f"r{i}", layer, '["relight"]').use_fallback_value = True
    driver.expression = f"1-min(1,{','.join(variable.name for variable in driver.variables)})"
    return result


def _drifted(tree: Tree, plate: Socket, shot: Ingredients) -> Socket:
    """Between two frames the camera glides, so the nearest frame's plate is moved along with it."""
    assert shot.plate and shot.drift is not None
    size = tree.feed(tree.node("CompositorNodeImageInfo"), plate)["Dimensions"]
    sides, offsets = tree.feed(tree.node("ShaderNodeSeparateXYZ"), size), []
    for side, drift in zip(sides, (shot.drift / shot.plate.size).T, strict=False):
        camera, nearest = _value(tree, "Drift"), _value(tree, "Nearest Frame's Drift")
        for value, smooth in (camera, True), (nearest, False):
            rig.play(value, "default_value", shot.root, shot.bake, drift, smooth=smooth)
        offsets.append(tree.math("MULTIPLY", tree.math("SUBTRACT", camera, nearest), side))
    node = tree.node("CompositorNodeTranslate")
    choose(node, {"Interpolation": "Bilinear"}, interpolation="BILINEAR")
    return tree.feed(node, plate, *offsets)[0]


def _depth(tree: Tree, scene: bpy.types.Scene, passes: bpy.types.NodeOutputs) -> Socket:
    """Along the camera's axis, from Mist: that is a mean, where Depth is one random splat."""
    alpha = passes["Alpha"]
    hits = tree.math("SUBTRACT", passes["Mist"], tree.math("SUBTRACT", 1, alpha))  # a miss is 1
    distance = tree.math("DIVIDE", tree.math("MULTIPLY", hits, MIST_DEPTH), alpha)
    top_right, _, bottom_left, _ = (v / -v.z for v in scene.camera.data.view_frame(scene=scene))
    across = tree.feed(tree.node("CompositorNodeImageCoordinates"), passes["Image"])["Normalized"]
    ray = tree.vector("MULTIPLY_ADD", across, top_right - bottom_left, bottom_left)
    depth = tree.math("DIVIDE", distance, tree.vector("LENGTH", ray))
    return tree.math(
        "MAXIMUM", depth, tree.math("MULTIPLY", tree.math("LESS_THAN", alpha, 0.01), MIST_DEPTH)
    )
