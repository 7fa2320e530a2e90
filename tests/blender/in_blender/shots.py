"""Set Up Shot, CG objects and renders."""

import math
from pathlib import Path

import bpy
from steps import (
    addon,
    error_of,
    import_bake,
    open_without_addon,
    render,
    set_controls,
    start_with_addon,
)


def set_up(bake_dir, footage=None, view="AgX"):
    start_with_addon()
    bpy.context.scene.view_settings.view_transform = view
    root = import_bake(bake_dir)
    if footage:
        root.geodgs.mode, root.geodgs.footage = "ORIGINAL", footage
    bpy.ops.geodgs.set_up_shot()
    return root


def add_green_cube(location, size):
    bpy.ops.mesh.primitive_cube_add(size=size, location=location)
    material = bpy.data.materials.new("green")
    material.use_nodes = True
    inputs = material.node_tree.nodes["Principled BSDF"].inputs
    inputs["Base Color"].default_value, inputs["Specular IOR Level"].default_value = (0, 0, 0, 1), 0
    inputs["Emission Color"].default_value = (0, 1, 0, 1)
    inputs["Emission Strength"].default_value = 1
    material.cycles.emission_sampling = "NONE"
    bpy.context.object.data.materials.append(material)
    # Its glow would colour the shadows.
    bpy.context.object.visible_diffuse = bpy.context.object.visible_glossy = False
    return bpy.context.object


def farm(folder, blend, frames):
    open_without_addon(blend)
    return {str(frame): render(Path(folder, str(frame)), frame, 32) for frame in frames}


def retimed_plate(folder, bake_dir, frames, **controls):
    root = set_up(bake_dir)
    set_controls(root, **controls)
    for child in root.children:
        child.hide_render = True
    return {str(frame): render(Path(folder, str(frame)), frame, 1) for frame in frames}


def with_cubes(folder, bake_dir, cubes, footage=None):
    """One picture of frame 3 for each cube, under a sun that shines straight down."""
    set_up(bake_dir, footage, view="Standard")
    if footage:
        bpy.context.scene.view_layers["geodgs Passes"].use = False
    bpy.context.scene.cycles.max_bounces = 0
    bpy.ops.object.light_add(type="SUN")
    pictures = {"bare": render(Path(folder, "bare"), 3, 4)}
    for name, (location, size) in cubes.items():
        cube = add_green_cube(location, size)
        pictures[name] = render(Path(folder, name), 3, 16 if name == "dot" else 4)
        bpy.data.objects.remove(cube)
    bpy.context.scene.render.resolution_percentage = 52  # an odd width
    return pictures | {"smaller": render(Path(folder, "smaller"), 3, 1)}


def passes(folder, bake_dir, footage):
    set_up(bake_dir, footage)
    scene, compositor = bpy.context.scene, addon("scene.compositor")
    pictures = {"plate": render(Path(folder, "plate"), 3, 1)}
    tree = compositor.scene_tree(scene)
    scene.view_settings.view_transform = "Raw"
    for layer in scene.view_layers:
        layer.use = layer.name == "geodgs Passes"
    tenth = tree.nodes.new("ShaderNodeMath")
    tenth.operation, tenth.inputs[1].default_value = "MULTIPLY", 0.1
    tree.links.new(tenth.outputs[0], compositor.output_socket(tree))
    for name in "Depth", "Subject Matte":
        tree.links.new(tree.nodes[f"geodgs {name}"].outputs[0], tenth.inputs[0])
        pictures[name] = render(Path(folder, name), 3)
    return pictures


def motion_blur(folder, bake_dir):
    root = set_up(bake_dir)
    scene = bpy.context.scene
    scene.render.use_compositing = False
    scene.camera.animation_data_clear()
    bpy.data.objects[f"{root.name} static"].hide_render = True
    pictures = {"sharp": render(Path(folder, "sharp"), 3)}
    scene.render.use_motion_blur, scene.render.motion_blur_shutter = True, 1
    return pictures | {"blurred": render(Path(folder, "blurred"), 3)}


def around_the_users_nodes(bake_dir, short_footage):
    start_with_addon()
    scene, compositor = bpy.context.scene, addon("scene.compositor")
    tree = compositor.scene_tree(scene)
    blur = tree.nodes.new("CompositorNodeBlur")
    tree.links.new(blur.outputs[0], compositor.output_socket(tree))
    root = import_bake(bake_dir, {"speed": 0.5}, start_frame=10)

    def state():
        return {
            "nodes": len(tree.nodes),
            "objects": len(scene.objects),
            "output": compositor.output_socket(tree).links[0].from_node.name,
            "into_blur": [link.from_node.name for link in blur.inputs[0].links],
            "range": [scene.frame_start, scene.frame_end],
            "fps": scene.render.fps / scene.render.fps_base,
            "size": [scene.render.resolution_x, scene.render.resolution_y],
            "view": scene.view_settings.view_transform,
            "background": scene.camera.data.background_images[0].image.source,
        }

    bpy.ops.geodgs.set_up_shot()
    tree.links.new(tree.nodes["geodgs Composite"].outputs[0], blur.inputs[0])
    once = state()
    bpy.ops.geodgs.set_up_shot()
    twice = state()
    root.geodgs.mode, root.geodgs.footage = "ORIGINAL", short_footage
    return {
        "states": [once, twice],
        "refusal": error_of(bpy.ops.geodgs.set_up_shot),
        "last": state(),
    }


def original_frames(folder, bake_dir, footage, frames):
    root = set_up(bake_dir, footage, view="Standard")
    bpy.context.scene.view_layers["geodgs Passes"].use = False
    for child in root.children:
        child.hide_render = True
    return {str(frame): render(Path(folder, str(frame)), frame, 1) for frame in frames}


def splats_alone(folder, bake_dir, frames, working_space=None, **controls):
    """From the origin's -Y side if the splats bring no camera."""
    start_with_addon()
    scene = bpy.context.scene
    if working_space:
        bpy.ops.wm.set_working_color_space(working_space=working_space)
    import_bake(bake_dir, controls, up="+Z")
    bpy.ops.geodgs.set_up_shot()
    if scene.camera is None:
        bpy.ops.object.camera_add(location=(0, -4, 0), rotation=(math.pi / 2, 0, 0))
        scene.camera = bpy.context.object
        scene.render.resolution_x = scene.render.resolution_y = 32
    return {str(frame): render(Path(folder, str(frame)), frame, 32) for frame in frames}


def through_each_view(bake_dir, folder, mode):
    """Renders of frame 3, by the name of the camera."""
    root, scene, renders = set_up(bake_dir), bpy.context.scene, {}
    root.geodgs.mode = mode
    for camera in addon("scene.rig").parts(root, "camera", "view")[::-1]:
        scene.camera = camera
        bpy.ops.geodgs.set_up_shot()
        assert scene.camera == camera and camera.data.background_images[0].image
        renders[camera.name] = render(Path(folder, str(len(renders))), 3, 8)
    return renders
