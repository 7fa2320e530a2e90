"""Blender's own importers, without the add-on."""

import bpy
import numpy as np
from bpy_extras.object_utils import world_to_camera_view
from mathutils import Vector


def _splats(item):
    data = item.evaluated_get(bpy.context.evaluated_depsgraph_get()).data
    assert data.type == "GAUSSIAN_SPLAT"
    np.testing.assert_allclose(item.matrix_world, np.eye(4), atol=1e-6)
    return {
        attribute.name: [list(getattr(x, "vector", None) or x.value) for x in attribute.data]
        for attribute in data.attributes
        if attribute.name.startswith(("position", "scale", "rotation", "radiance"))
    }


def import_each(files, frame, points, size):
    """The splats of each format's file, and where the USD file's camera sees `points`."""
    result = {}
    for name, path in files.items():
        bpy.ops.wm.read_homefile(use_empty=True)
        getattr(bpy.ops.wm, f"{name}_import")(filepath=path)
        scene = bpy.context.scene
        scene.frame_set(frame)
        [cloud] = (item for item in scene.objects if item.type == "POINTCLOUD")
        result[name] = _splats(cloud)
        for camera in (item for item in scene.objects if item.type == "CAMERA"):
            scene.render.resolution_x, scene.render.resolution_y = size
            seen = (world_to_camera_view(scene, camera, Vector(point)) for point in points)
            result["pixels"] = [(x * size[0], (1 - y) * size[1]) for x, y, _ in seen]
    return result
