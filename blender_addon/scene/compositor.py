"""The shot's compositor nodes, which live beside the user's own and never change them."""

from dataclasses import dataclass

import bpy

from ..io.bake import Bake
from ..nodes.tree import IS_BLENDER_4, Socket, Tree, choose
from .plates import Plate
from .rig import ROLE, parts

MIST_DEPTH = 1000.0
_OUTPUT = "CompositorNodeComposite" if IS_BLENDER_4 else "NodeGroupOutput"


@dataclass(frozen=True)
class Ingredients:
    root: bpy.types.Object
    bake: Bake
    main: bpy.types.ViewLayer
    shadows: bpy.types.ViewLayer | None
    passes: bpy.types.ViewLayer | None  # only when the splats are held out of `main`
    plate: Plate | None
    lens_map: bpy.types.Image | None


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


def build_composite(scene: bpy.types.Scene, shot: Ingredients) -> bool:
    """Replace our nodes. False if the user's own nodes feed the output, and so were left there."""
    group = scene_tree(scene)
    for node in [node for node in group.nodes if node.get(ROLE) == "shot"]:
        if node.bl_idname == "CompositorNodeImage":
            node.driver_remove("frame_offset")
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

    def picture(image: bpy.types.Image, plate: Plate | None = None) -> Socket:
        node = tree.node("CompositorNodeImage", image=image)
        if plate:
            plate.follow(node, shot.root, shot.bake)
        fit = tree.node("CompositorNodeScale")  # so that Resolution % still works
        choose(fit, {"Type": "Render Size"}, space="RENDER_SIZE")
        return tree.feed(fit, node.outputs["Image"])[0]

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
        return tree.call("ShaderNodeMix", 1, image, shadow, data_type="RGBA", blend_type="MULTIPLY")

    def over(front: Socket, back: Socket) -> Socket:
        factor = (1,) if IS_BLENDER_4 else ()
        return tree.call("CompositorNodeAlphaOver", *factor, back, front)

    render = bent(rendered(shot.main)["Image"])
    plate = picture(shot.plate.image, shot.plate) if shot.plate else None
    if shot.passes is None:
        return {"Composite": shaded(over(render, plate) if plate else render)}

    passes = rendered(shot.passes)
    matte = tree.node("CompositorNodeCryptomatteV2", scene=scene)
    matte.layer_name = f"{shot.passes.name}.CryptoObject"
    matte.matte_id = ",".join(layer.name for layer in parts(shot.root, "moving"))
    return {
        "Composite": over(render, shaded(plate)),
        "Depth": bent(_depth(tree, scene, passes), blend=False),
        "Subject Matte": bent(tree.feed(matte, passes["Image"])["Matte"]),
    }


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
