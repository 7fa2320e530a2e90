"""Blender cameras from a bake's cameras."""

from itertools import pairwise

import bpy
from bpy_extras.anim_utils import action_get_channelbag_for_slot
from mathutils import Matrix

from .bake import Bake, Camera

BLENDER_TO_OPENCV_AXES = Matrix.Diagonal((1.0, -1.0, -1.0, 1.0))


def new_camera(name: str, camera: Camera) -> bpy.types.Object:
    """Make an unlinked camera object. It lines up once `match_output` has been applied."""
    data = bpy.data.cameras.new(name)
    data.sensor_fit = "HORIZONTAL"
    # A solved scene has no real scale, so the subject can be nearer than the default 0.1.
    data.clip_start = 0.01
    camera_object = bpy.data.objects.new(name, data)
    camera_object.rotation_mode = "QUATERNION"
    _pose(camera_object, camera)
    return camera_object


def new_animated_camera(name: str, bake: Bake, start_frame: int) -> bpy.types.Object:
    """Make an unlinked camera object, in the bake's axes, with a key on every baked frame."""
    camera_object = new_camera(name, bake.frames[0].camera)
    for frame in bake.frames:
        _pose(camera_object, frame.camera)
        scene_frame = bake.scene_frame(frame, start_frame)
        for path in ("location", "rotation_quaternion"):
            camera_object.keyframe_insert(path, frame=scene_frame)
        for path in ("lens", "shift_x", "shift_y"):
            camera_object.data.keyframe_insert(path, frame=scene_frame)
    _hold_across_gaps(camera_object.animation_data)
    _hold_across_gaps(camera_object.data.animation_data)
    return camera_object


def pixel_aspect(camera: Camera) -> tuple[float, float]:
    return max(1.0, camera.fy / camera.fx), max(1.0, camera.fx / camera.fy)


def match_output(render: bpy.types.RenderSettings, camera: Camera) -> None:
    """Set the parts of a camera that Blender keeps on the scene."""
    render.resolution_x, render.resolution_y = camera.width, camera.height
    render.resolution_percentage = 100
    render.pixel_aspect_x, render.pixel_aspect_y = pixel_aspect(camera)


def _pose(camera_object: bpy.types.Object, camera: Camera) -> None:
    location, rotation, _ = (Matrix(camera.opencv_to_world) @ BLENDER_TO_OPENCV_AXES).decompose()
    # q and -q are one rotation; the nearer one keeps subframes from spinning the long way round.
    rotation.make_compatible(camera_object.rotation_quaternion)
    camera_object.location, camera_object.rotation_quaternion = location, rotation
    data = camera_object.data
    data.lens = camera.fx * data.sensor_width / camera.width
    data.shift_x = (camera.width / 2 - camera.cx) / camera.width
    data.shift_y = (camera.cy - camera.height / 2) / camera.width * camera.fx / camera.fy


def _hold_across_gaps(animation: bpy.types.AnimData) -> None:
    for curve in action_get_channelbag_for_slot(animation.action, animation.action_slot).fcurves:
        for key, next_key in pairwise(curve.keyframe_points):
            key.interpolation = "CONSTANT" if next_key.co.x - key.co.x > 1 else "LINEAR"
