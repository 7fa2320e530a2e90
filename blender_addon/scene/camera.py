"""Blender cameras from a bake's cameras."""

from collections.abc import Sequence

import bpy
from mathutils import Matrix

from ..io.bake import Bake, Camera
from .rig import play

BLENDER_TO_OPENCV_AXES = Matrix.Diagonal((1.0, -1.0, -1.0, 1.0))


def new_camera(name: str, camera: Camera) -> bpy.types.Object:
    """Make an unlinked camera object. It lines up once `match_output` has been applied."""
    data = bpy.data.cameras.new(name)
    data.sensor_fit = "HORIZONTAL"
    # A solved scene has no real scale, so the subject can be nearer than the default 0.1.
    data.clip_start, data.clip_end = 0.01, 100_000
    data.display_size = 0.3
    camera_object = bpy.data.objects.new(name, data)
    camera_object.rotation_mode = "QUATERNION"
    _pose(camera_object, camera)
    return camera_object


def new_moving_camera(
    name: str, root: bpy.types.Object, bake: Bake, cameras: Sequence[Camera]
) -> bpy.types.Object:
    """Make an unlinked camera object, in the bake's axes, that follows the root's timing."""
    camera_object = new_camera(name, cameras[0])
    data = camera_object.data
    channels = [
        *((camera_object, "location", i) for i in range(3)),
        *((camera_object, "rotation_quaternion", i) for i in range(4)),
        *((data, path, -1) for path in ("lens", "shift_x", "shift_y")),
    ]
    rows = []
    for camera in cameras:
        _pose(camera_object, camera)
        pose = *camera_object.location, *camera_object.rotation_quaternion
        rows.append((*pose, data.lens, data.shift_x, data.shift_y))
    for (owner, path, index), values in zip(channels, zip(*rows, strict=True), strict=True):
        if len(set(values)) > 1:
            play(owner, path, root, bake, values, smooth=True, index=index)
    return camera_object


def match_output(render: bpy.types.RenderSettings, camera: Camera) -> None:
    """Set the parts of a camera that Blender keeps on the scene."""
    render.resolution_x, render.resolution_y = camera.width, camera.height
    render.resolution_percentage = 100
    render.pixel_aspect_x = max(1.0, camera.fy / camera.fx)
    render.pixel_aspect_y = max(1.0, camera.fx / camera.fy)


def _pose(camera_object: bpy.types.Object, camera: Camera) -> None:
    location, rotation, _ = (Matrix(camera.opencv_to_world) @ BLENDER_TO_OPENCV_AXES).decompose()
    # q and -q are one rotation; the nearer one keeps subframes from spinning the long way round.
    rotation.make_compatible(camera_object.rotation_quaternion)
    camera_object.location, camera_object.rotation_quaternion = location, rotation
    data = camera_object.data
    data.lens = camera.fx * data.sensor_width / camera.width
    data.shift_x = (camera.width / 2 - camera.cx) / camera.width
    data.shift_y = (camera.cy - camera.height / 2) / camera.width * camera.fx / camera.fy
