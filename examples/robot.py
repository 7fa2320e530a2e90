"""A waving toy robot, built from primitives. make_video.py films it."""

import math
from collections.abc import Callable

import bpy
from mathutils import Vector

Vec3 = tuple[float, float, float]

FPS = 30
FRAMES = 150
LOOK_AT = Vector((0.0, 0.0, -0.08))

TEAL: Vec3 = (0.02, 0.42, 0.48)
MINT: Vec3 = (0.16, 0.68, 0.62)
ORANGE: Vec3 = (0.90, 0.26, 0.03)
YELLOW: Vec3 = (0.92, 0.62, 0.05)
RED: Vec3 = (0.75, 0.04, 0.05)
CREAM: Vec3 = (0.86, 0.80, 0.66)
NAVY: Vec3 = (0.015, 0.03, 0.10)
BLUE: Vec3 = (0.08, 0.18, 0.58)


def paint(colour: Vec3) -> bpy.types.Material:
    material = bpy.data.materials.new("paint")
    shader = material.node_tree.nodes["Principled BSDF"]
    shader.inputs["Base Color"].default_value = (*colour, 1.0)
    shader.inputs["Roughness"].default_value = 0.6
    shader.inputs["Specular IOR Level"].default_value = 0.1
    return material


def two_tone(
    low: Vec3, high: Vec3, texture_type: str, threshold: float, offset: Vec3, **inputs: float
) -> bpy.types.Material:
    """Paint `high` where a procedural texture exceeds `threshold`, and `low` elsewhere."""
    material = paint(low)
    nodes, links = material.node_tree.nodes, material.node_tree.links
    # Object coordinates make the pattern move with its part.
    coordinates = nodes.new("ShaderNodeTexCoord")
    texture = nodes.new(texture_type)
    texture.texture_mapping.translation = offset
    for name, value in inputs.items():
        texture.inputs[name].default_value = value
    if texture_type == "ShaderNodeTexWave":
        texture.bands_direction = "Z"
    ramp = nodes.new("ShaderNodeValToRGB").color_ramp
    ramp.interpolation = "CONSTANT"
    ramp.elements[0].color = (*low, 1.0)
    ramp.elements[1].color = (*high, 1.0)
    ramp.elements[1].position = threshold
    links.new(coordinates.outputs["Object"], texture.inputs["Vector"])
    links.new(texture.outputs[0], nodes["Color Ramp"].inputs[0])
    links.new(nodes["Color Ramp"].outputs[0], nodes["Principled BSDF"].inputs["Base Color"])
    return material


def stripes(first: Vec3, second: Vec3) -> bpy.types.Material:
    return two_tone(first, second, "ShaderNodeTexWave", 0.5, (0, 0, 0), Scale=2.4)


def dots(dot: Vec3, ground: Vec3) -> bpy.types.Material:
    return two_tone(dot, ground, "ShaderNodeTexVoronoi", 0.42, (0, 0, 0), Scale=7, Randomness=0.4)


def checks(first: Vec3, second: Vec3) -> bpy.types.Material:
    return two_tone(first, second, "ShaderNodeTexChecker", 0.5, (0, 0, 0.1), Scale=4.5)


def joint(
    parent: bpy.types.Object | None, at: Vec3, degrees_at: Callable[[float], Vec3]
) -> bpy.types.Object:
    """Add a pivot whose Euler angles follow `degrees_at(phase)`, phase going once round 2 pi."""
    pivot = bpy.data.objects.new("joint", None)
    bpy.context.scene.collection.objects.link(pivot)
    pivot.parent, pivot.location = parent, at
    for frame in range(FRAMES):
        phase = math.tau * frame / (FRAMES - 1)
        pivot.rotation_euler = [math.radians(angle) for angle in degrees_at(phase)]
        pivot.keyframe_insert("rotation_euler", frame=frame)
    return pivot


def finish_part(
    parent: bpy.types.Object | None, at: Vec3, material: bpy.types.Material, bevel: float = 0.0
) -> None:
    part = bpy.context.object
    part.parent, part.location = parent, at
    part.data.materials.append(material)
    part.data.shade_smooth()
    if bevel:
        modifier = part.modifiers.new("round", "BEVEL")
        modifier.width, modifier.segments, modifier.harden_normals = bevel, 6, True


def box(parent: bpy.types.Object | None, at: Vec3, size: Vec3, look: bpy.types.Material) -> None:
    bpy.ops.mesh.primitive_cube_add(size=1.0, scale=size)
    finish_part(parent, at, look, bevel=0.22 * min(size))


def ball(
    parent: bpy.types.Object | None, at: Vec3, radius: float, look: bpy.types.Material
) -> None:
    bpy.ops.mesh.primitive_uv_sphere_add(radius=radius)
    finish_part(parent, at, look)


def rod(
    parent: bpy.types.Object | None,
    at: Vec3,
    radius: float,
    length: float,
    look: bpy.types.Material,
    axis: str = "Z",
) -> None:
    bpy.ops.mesh.primitive_cylinder_add(vertices=64, radius=radius, depth=length)
    turn = {"X": (0, math.pi / 2, 0), "Y": (math.pi / 2, 0, 0), "Z": (0, 0, 0)}
    bpy.context.object.rotation_euler = turn[axis]
    finish_part(parent, at, look, bevel=0.2 * min(radius, length))


def build_head(torso: bpy.types.Object) -> None:
    rod(torso, (0, 0, 0.70), 0.10, 0.14, paint(NAVY))
    head = joint(torso, (0, 0, 0.72), lambda p: (4 * math.cos(p), 0, 28 * math.sin(p)))
    box(head, (0, 0, 0.24), (0.66, 0.50, 0.46), paint(MINT))
    box(head, (0, -0.24, 0.24), (0.52, 0.07, 0.32), paint(NAVY))
    box(head, (0, -0.275, 0.14), (0.20, 0.03, 0.04), paint(ORANGE))
    for side in (-1, 1):
        rod(head, (side * 0.13, -0.275, 0.28), 0.080, 0.03, paint(CREAM), "Y")
        rod(head, (side * 0.12, -0.290, 0.28), 0.040, 0.02, paint(BLUE), "Y")
        rod(head, (side * 0.35, 0, 0.24), 0.12, 0.08, paint(ORANGE), "X")
        ball(head, (side * 0.39, 0, 0.24), 0.055, paint(YELLOW))
    for height in (0.15, 0.24, 0.33):
        box(head, (0, 0.25, height), (0.34, 0.03, 0.04), paint(TEAL))
    rod(head, (0, 0, 0.48), 0.11, 0.04, paint(YELLOW))
    rod(head, (0, 0, 0.55), 0.025, 0.14, paint(CREAM))
    ball(head, (0, 0, 0.66), 0.07, paint(RED))


def build_arm(
    torso: bpy.types.Object,
    side: int,
    shoulder_degrees_at: Callable[[float], Vec3],
    elbow_degrees_at: Callable[[float], Vec3],
) -> None:
    shoulder = joint(torso, (side * 0.43, 0, 0.52), shoulder_degrees_at)
    ball(shoulder, (0, 0, 0), 0.12, paint(YELLOW))
    rod(shoulder, (0, 0, -0.17), 0.07, 0.30, stripes(CREAM, RED))
    elbow = joint(shoulder, (0, 0, -0.33), elbow_degrees_at)
    ball(elbow, (0, 0, 0), 0.085, paint(NAVY))
    rod(elbow, (0, 0, -0.16), 0.085, 0.22, paint(MINT))
    ball(elbow, (0, 0, -0.32), 0.095, paint(ORANGE))
    for finger in (-1, 1):
        box(elbow, (finger * 0.06, 0, -0.41), (0.055, 0.10, 0.14), paint(ORANGE))


def build_robot() -> None:
    rod(None, (0, 0, -0.96), 0.76, 0.10, paint(ORANGE))
    rod(None, (0, 0, -0.91), 0.69, 0.04, checks(BLUE, CREAM))
    for side in (-1, 1):
        box(None, (side * 0.19, -0.05, -0.82), (0.26, 0.40, 0.15), paint(RED))
        rod(None, (side * 0.19, 0, -0.60), 0.085, 0.36, stripes(CREAM, NAVY))
    box(None, (0, 0, -0.42), (0.58, 0.36, 0.16), paint(YELLOW))

    torso = joint(None, (0, 0, -0.40), lambda p: (0, 7 * math.sin(p), -8 * math.cos(p)))
    box(torso, (0, 0, 0.35), (0.72, 0.52, 0.62), dots(MINT, TEAL))
    box(torso, (0, -0.26, 0.36), (0.44, 0.05, 0.38), paint(CREAM))
    rod(torso, (0, -0.29, 0.43), 0.09, 0.03, paint(ORANGE), "Y")
    for x, colour in ((-0.13, RED), (0.0, YELLOW), (0.13, BLUE)):
        ball(torso, (x, -0.28, 0.255), 0.045, paint(colour))
    for side in (-1, 1):
        rod(torso, (side * 0.12, 0.32, 0.33), 0.11, 0.36, stripes(YELLOW, ORANGE))
        ball(torso, (side * 0.12, 0.32, 0.51), 0.10, paint(RED))

    build_head(torso)
    build_arm(
        torso,
        1,
        lambda p: (0, -104 - 10 * math.cos(p), 0),
        lambda p: (0, -52 - 26 * math.cos(p - 0.5), 0),
    )
    build_arm(
        torso,
        -1,
        lambda p: (18 * math.sin(p), 22, 0),
        lambda p: (-30 + 15 * math.sin(p), -10, 0),
    )


def build_scene() -> bpy.types.Scene:
    """Replace the open file with the lit, animated robot (facing -Y) and a camera to place."""
    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene = bpy.context.scene
    scene.frame_start, scene.frame_end, scene.render.fps = 0, FRAMES - 1, FPS
    build_robot()

    scene.world = bpy.data.worlds.new("even light")
    scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = (0.75, 0.75, 0.75, 1)
    bpy.ops.object.light_add(type="SUN", rotation=(math.radians(45), 0, math.radians(-30)))
    bpy.context.object.data.energy = 1.3
    bpy.context.object.data.angle = math.radians(50)

    bpy.ops.object.camera_add()
    scene.camera = bpy.context.object

    scene.render.engine = "CYCLES"
    scene.cycles.samples = 36
    scene.cycles.max_bounces = 2
    scene.cycles.denoising_prefilter = "FAST"
    scene.cycles.denoising_quality = "BALANCED"
    scene.render.use_persistent_data = True
    scene.render.film_transparent = True
    scene.render.dither_intensity = 0.0
    scene.view_settings.view_transform = "Standard"
    return scene
