"""Film the toy robot in a yard: examples/robot.mp4, and the truth about it in examples/robot_truth.

Run it with a Python that has bpy 5.3: `python examples/make_video.py [OUTPUT_FOLDER]`.

The truth is in the Blender scene's frame, in metres with Z up. NNNN is the video frame, from 0:

    cameras.json            the filming camera in every frame, as a geodgs-cameras file
    depth_NNNN.png          its depth along the optical axis: 16-bit grey, in millimetres
    mask_NNNN.png           white on the robot, without its plinth
    empty_NNNN.webp         its picture without the robot, in three of the frames
    second_cameras.json     a camera that stands 15 degrees above the path, in ten of the frames
    second_NNNN.webp        its picture
    second_depth_NNNN.png   its depth
    second_mask_NNNN.png    its mask
"""

import argparse
import json
import math
from collections.abc import Iterable
from pathlib import Path

import bpy
import robot as toy
from mathutils import Matrix, Vector

WIDTH, HEIGHT, FOCAL_PX = 480, 272, 400.0
FRAMES = range(toy.FRAMES)
TRUTH_FRAMES = FRAMES[7::15]
ARC_DEGREES, OFF_PATH_DEGREES = 66, 15
GROUND_Z, WALL_RADIUS = -1.01, 3.6
OPENGL_TO_OPENCV = Matrix.Diagonal((1, -1, -1, 1))


def mosaic(scale: float, *colours: toy.Vec3) -> bpy.types.Material:
    """Irregular cells in shades of `colours`: a pattern that never repeats, for the solve."""
    material = toy.paint(colours[0])
    nodes, links = material.node_tree.nodes, material.node_tree.links
    position, cells = nodes.new("ShaderNodeNewGeometry"), nodes.new("ShaderNodeTexVoronoi")
    cells.inputs["Scale"].default_value = scale
    ramp = nodes.new("ShaderNodeValToRGB")
    stops = ramp.color_ramp.elements
    stops[0].color, stops[1].color = (*colours[0], 1), (*colours[-1], 1)
    for i, colour in enumerate(colours[1:-1], 1):
        stops.new(i / (len(colours) - 1)).color = (*colour, 1)
    links.new(position.outputs["Position"], cells.inputs["Vector"])
    links.new(cells.outputs["Color"], ramp.inputs[0])
    links.new(ramp.outputs[0], nodes["Principled BSDF"].inputs["Base Color"])
    return material


def build_yard() -> None:
    bpy.ops.mesh.primitive_plane_add(size=16)
    paving = mosaic(4.5, (0.10, 0.09, 0.08), (0.30, 0.26, 0.20), (0.55, 0.46, 0.33), toy.CREAM)
    toy.finish_part(None, (0, 0, GROUND_Z), paving)

    stone = mosaic(3.2, (0.10, 0.04, 0.03), (0.36, 0.14, 0.08), (0.58, 0.34, 0.20), toy.CREAM)
    for degrees in range(-30, 211, 30):
        angle = math.radians(degrees)
        bpy.ops.mesh.primitive_plane_add(size=1, rotation=(math.pi / 2, 0, angle - math.pi / 2))
        wall = bpy.context.object
        wall.scale, wall.visible_shadow = (2.0, 3.6, 1), False
        at = (WALL_RADIUS * math.cos(angle), WALL_RADIUS * math.sin(angle), GROUND_Z + 1.8)
        toy.finish_part(None, at, stone)

    leaves = mosaic(9, (0.01, 0.04, 0.01), (0.05, 0.22, 0.03), (0.45, 0.60, 0.12))
    tiles = mosaic(7, toy.NAVY, toy.BLUE, toy.CREAM)
    for x, y, height in ((-1.9, 1.2, 0.6), (2.1, 1.5, 0.8)):
        toy.rod(None, (x, y, GROUND_Z + height / 2), 0.3, height, tiles)
        toy.ball(None, (x, y, GROUND_Z + height + 0.35), 0.48, leaves)
    crate = mosaic(6, toy.RED, toy.ORANGE, toy.YELLOW, toy.CREAM)
    for x, y, size in ((1.65, -0.1, 0.55), (-0.9, 2.4, 0.8), (-1.6, -0.35, 0.4)):
        toy.box(None, (x, y, GROUND_Z + size / 2), (size, size, size), crate)
        bpy.context.object.rotation_euler.z = x


def build_scene() -> bpy.types.Scene:
    scene = toy.build_scene()
    for part in scene.objects:
        part.pass_index = part.parent is not None or part.location.z > -0.9  # above the plinth
    build_yard()
    scene.camera.data.angle_x = 2 * math.atan(WIDTH / 2 / FOCAL_PX)
    scene.render.resolution_x, scene.render.resolution_y = WIDTH, HEIGHT
    scene.render.film_transparent = False
    scene.cycles.samples, scene.cycles.max_bounces = 6, 0
    scene.cycles.denoising_quality = "FAST"
    scene.world.node_tree.nodes["Background"].inputs["Strength"].default_value = 1.15
    return scene


def hand_held(frame: int, raised_degrees: float = 0) -> Matrix:
    """An arc in front of the robot that rises, dips and sways a little."""
    t = frame / FRAMES[-1]
    progress = t - 0.5 - 0.06 * math.sin(math.tau * t)
    azimuth = math.radians(-90 + ARC_DEGREES * progress)
    elevation = math.radians(17 + 5 * math.sin(5.5 * t) + 0.3 * math.sin(23 * t) + raised_degrees)
    ring = math.cos(elevation)
    back = Vector((ring * math.cos(azimuth), ring * math.sin(azimuth), math.sin(elevation)))
    eye = toy.LOOK_AT + (4.0 + 0.12 * math.sin(7 * t)) * back
    sway = Vector((0.05 * math.sin(11 * t), 0, 0.03 * math.sin(17 * t + 1)))
    facing = (eye - toy.LOOK_AT - sway).to_track_quat("Z", "Y")
    roll = Matrix.Rotation(math.radians(0.8 * math.sin(13 * t)), 4, "Z")
    return Matrix.LocRotScale(eye, facing, None) @ roll


def write_cameras(path: Path, frames: Iterable[int], raised_degrees: float) -> None:
    entries = []
    for frame in frames:
        pose = hand_held(frame, raised_degrees) @ OPENGL_TO_OPENCV
        rows = [[round(value, 7) for value in row] for row in pose]
        entries.append({"source_index": frame, "camera_to_world": rows})
    lens = {"fx": FOCAL_PX, "fy": FOCAL_PX, "cx": WIDTH / 2, "cy": HEIGHT / 2}
    header = {"format": "geodgs-cameras", "version": 1, "width": WIDTH, "height": HEIGHT}
    path.write_text(json.dumps(header | lens | {"frames": entries, "points": []}) + "\n", "utf-8")


def render_stills(
    scene: bpy.types.Scene,
    folder: Path,
    name: str,
    raised_degrees: float,
    frames: range = TRUTH_FRAMES,
) -> None:
    for frame in frames:
        scene.frame_set(frame)
        scene.camera.matrix_world = hand_held(frame, raised_degrees)
        scene.render.filepath = str(folder / f"{name}_{frame:04d}")
        bpy.ops.render.render(write_still=True)


def render_video(scene: bpy.types.Scene, path: Path) -> None:
    for frame in FRAMES:
        scene.camera.matrix_world = hand_held(frame)
        scene.camera.keyframe_insert("location", frame=frame)
        scene.camera.keyframe_insert("rotation_euler", frame=frame)
    scene.render.image_settings.media_type = "VIDEO"
    video = scene.render.ffmpeg
    video.format, video.codec, video.gopsize = "MPEG4", "H264", 75
    video.constant_rate_factor, video.custom_constant_rate_factor = "CUSTOM", 15
    video.use_max_b_frames, video.max_b_frames = True, 2
    scene.render.filepath = str(path)
    bpy.ops.render.render(animation=True)
    scene.render.image_settings.media_type = "IMAGE"
    scene.camera.animation_data_clear()


def show_only(node_type: str, output: str, gain: float) -> None:
    """Make every surface glow with one of its properties."""
    material = bpy.data.materials.new("truth")
    material.cycles.emission_sampling = "NONE"
    nodes, links = material.node_tree.nodes, material.node_tree.links
    glow = nodes.new("ShaderNodeEmission")
    glow.inputs["Color"].default_value = (gain, gain, gain, 1)
    links.new(nodes.new(node_type).outputs[output], glow.inputs["Strength"])
    links.new(glow.outputs[0], nodes["Material Output"].inputs["Surface"])
    bpy.context.view_layer.material_override = material


def render_empty(scene: bpy.types.Scene, folder: Path) -> None:
    parts = [part for part in scene.objects if part.type == "MESH" and part.pass_index]
    for part in parts:
        part.hide_render = True
    render_stills(scene, folder, "empty", 0, TRUTH_FRAMES[1::3])
    for part in parts:
        part.hide_render = False


def render_truth(scene: bpy.types.Scene, folder: Path) -> None:
    write_cameras(folder / "cameras.json", FRAMES, 0)
    write_cameras(folder / "second_cameras.json", TRUTH_FRAMES, OFF_PATH_DEGREES)
    image = scene.render.image_settings
    image.file_format, image.color_mode, image.quality = "WEBP", "RGB", 98
    render_stills(scene, folder, "second", OFF_PATH_DEGREES)
    render_empty(scene, folder)

    # One ray through each pixel's centre, so that no outline blends two depths.
    scene.cycles.samples, scene.cycles.filter_width, scene.cycles.use_denoising = 1, 0.01, False
    scene.view_settings.view_transform = "Raw"
    image.file_format, image.color_mode, image.compression = "PNG", "BW", 100
    for name, bits, source in (
        ("depth", "16", ("ShaderNodeCameraData", "View Z Depth", 1000 / 65535)),
        ("mask", "8", ("ShaderNodeObjectInfo", "Object Index", 1.0)),
    ):
        image.color_depth = bits
        show_only(*source)
        render_stills(scene, folder, name, 0)
        render_stills(scene, folder, f"second_{name}", OFF_PATH_DEGREES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    folder = parser.parse_args().folder.resolve()
    (folder / "robot_truth").mkdir(parents=True, exist_ok=True)
    scene = build_scene()
    for stamp in dir(scene.render):  # or the files would carry the date and the computer's name
        if stamp.startswith("use_stamp"):
            setattr(scene.render, stamp, False)
    render_video(scene, folder / "robot.mp4")
    render_truth(scene, folder / "robot_truth")


if __name__ == "__main__":
    main()
