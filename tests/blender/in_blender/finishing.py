"""Look, other cameras, Subject Only, mattes and clean plates. Rendered without the add-on."""

import math
from pathlib import Path

import bpy
from shots import add_green_cube, set_up
from steps import addon, open_without_addon, render, set_controls


class Shots(dict):
    """A saved .blend for each name."""

    def __init__(self, folder):
        self.folder = folder

    def save(self, name):
        self[name] = str(Path(self.folder, f"{name}.blend"))
        bpy.ops.wm.save_as_mainfile(filepath=self[name], copy=True)


def render_each(folder, blends, frame, samples):
    pictures = {}
    for name, blend in blends.items():
        open_without_addon(blend)
        pictures[name] = render(Path(folder, name), frame, samples, transparent=False)
    return pictures


def add_world(colour):
    world = bpy.context.scene.world = bpy.data.worlds.new("World")
    world.use_nodes = True
    world.node_tree.nodes["Background"].inputs[0].default_value = *colour, 1


def looks_and_cameras(bake_dir, folder, grade):
    root, scene, shots = set_up(bake_dir), bpy.context.scene, Shots(folder)
    ball, floor = bpy.data.objects["ball moving"], bpy.data.objects["ball static"]
    scene.cycles.max_bounces = 0
    set_controls(ball, **grade)
    shots.save("graded")
    set_controls(ball, exposure=0.0, temperature=0.0, tint=0.0, saturation=1.0, hue=0.0)

    bpy.ops.object.light_add(type="SUN", rotation=(0, math.pi / 3, 0))  # from the right
    bpy.context.object.data.energy = 2 * math.pi  # so that a level floor keeps its colour
    cube = add_green_cube((0.23, -1.4, 0.6), 0.4)
    for layer in ball, floor:
        set_controls(layer, relight=1.0)
    shots.save("relit")
    for layer in ball, floor:
        set_controls(layer, relight=0.0)
    bpy.data.objects.remove(cube)

    other = scene.camera.copy()
    other.animation_data_clear()
    other.location.x += 0.1
    scene.collection.objects.link(other)
    scene.timeline_markers.new("filmed", frame=1).camera = scene.camera
    marker = scene.timeline_markers.new("other", frame=3)
    marker.camera = other
    shots.save("other camera")
    scene.timeline_markers.clear()

    add_world((0, 0.5, 0))
    for mode in "SUBJECT", "SPLATS":
        root.geodgs.mode = mode
        bpy.ops.geodgs.set_up_shot()
        shots.save(mode)
    return shots


def edges(bake_dir, footage, folder, cubes):
    root, scene, shots = set_up(bake_dir, footage, "Standard"), bpy.context.scene, Shots(folder)
    scene.cycles.max_bounces = 0
    for location, size in cubes:
        add_green_cube(location, size).visible_shadow = False
    scene.view_layers["geodgs Passes"].use = False
    shots.save("composite")
    compositor = addon("scene.compositor")
    tree = compositor.scene_tree(scene)
    tree.links.new(tree.nodes["geodgs Subject Matte"].outputs[0], compositor.output_socket(tree))
    scene.view_settings.view_transform = "Raw"
    shots.save("matte")
    tree.links.new(tree.nodes["geodgs Composite"].outputs[0], compositor.output_socket(tree))
    scene.view_settings.view_transform, root.geodgs.clean_plate = "Standard", True
    bpy.ops.geodgs.set_up_shot()
    scene.view_layers["geodgs Passes"].use = False
    shots.save("clean")
    return shots
