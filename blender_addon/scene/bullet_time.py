"""Bullet Time: a freeze, during which a second camera swings round the subject and back."""

import math

import bpy
import numpy as np
from mathutils import Matrix, Vector

from ..errors import Problem
from ..io.bake import Bake, Camera
from . import rig, timing
from .camera import new_moving_camera
from .probe import visible_splats
from .timing import ORBIT, ORBIT_CENTRE

_STEP, _LEAST = math.radians(2), math.radians(6)
_BEYOND = math.radians(10)  # the filmed path; further off, a near background falls apart
_CELLS = 16, 10  # across and down the picture
_COVERED = 0.98  # of the cells that have splats in the filmed view


def add_bullet_time(
    scene: bpy.types.Scene, root: bpy.types.Object, bake: Bake, length: int, widest: float
) -> tuple[float, float]:
    """Begins at the current frame. Returns how far the camera swings each way, in radians."""
    frame, matched = max(scene.frame_current, root["start_frame"]), rig.parts(root, "camera")
    if not matched:
        raise Problem("Bullet Time needs the footage's camera")
    if any(abs(curve.evaluate(frame)) > 1e-6 for curve in timing.curves(root, ORBIT)):
        raise Problem("The camera is already in orbit here: go to another frame")
    scene.frame_set(frame)
    subject = _in_world(rig.parts(root, "moving"), frame, subject_only=True)
    if not len(subject):
        raise Problem("Nothing moves at this frame, so there is nothing to orbit")
    centre = Vector(np.median(subject, axis=0))
    static = (item for item in rig.parts(root, "static") if not item.hide_render)
    has_background = any(item.visible_get() for item in static) or bake.layers[0].name == "splats"
    pose, lens = matched[0].matrix_world, bake.cameras[0]
    swings = [-widest, widest]
    if has_background:
        seen, filmed = _in_world(rig.layers(root), frame), _filmed_angles(root, bake, pose, centre)
        limits = max(-widest, filmed.min() - _BEYOND), min(widest, filmed.max() + _BEYOND)
        swings = [_widest_swing(seen, pose, lens, centre, limit) for limit in limits]

    timing.freeze(root, frame, length)
    if orbit_camera(root) is None:
        _add_orbit(root, bake)
    root[ORBIT_CENTRE] = root.matrix_world.inverted() @ centre
    root.keyframe_insert(f'["{ORBIT_CENTRE}"]', frame=frame)
    for curve in timing.curves(root, ORBIT_CENTRE):
        for point in curve.keyframe_points:
            point.interpolation = "CONSTANT"
    first, second = sorted(swings, key=abs)
    way = 2 * (abs(first) + abs(second))  # time is shared by distance
    for travelled, angle in (0, 0), (abs(first), first), (way - abs(second), second), (way, 0):
        root[ORBIT] = float(angle)
        share = 0.1 + 0.8 * travelled / way if angle else travelled / way  # room to ease in and out
        root.keyframe_insert(f'["{ORBIT}"]', frame=frame + share * length)
    return swings[0], swings[1]


def orbit_camera(root: bpy.types.Object) -> bpy.types.Object | None:
    pivots = rig.parts(root, "orbit")
    return next((item for pivot in pivots for item in rig.parts(pivot, "orbit camera")), None)


def _in_world(layers: list[bpy.types.Object], frame: int, subject_only: bool = False) -> np.ndarray:
    points = [np.zeros((0, 3))]
    for layer in layers:
        matrix = np.array(layer.parent.matrix_world)
        points.append(visible_splats(layer, frame, subject_only) @ matrix[:3, :3].T + matrix[:3, 3])
    return np.concatenate(points)


def _filmed_angles(root: bpy.types.Object, bake: Bake, pose: Matrix, centre: Vector) -> np.ndarray:
    """How far round `centre` the footage's camera ever goes from `pose`."""
    eyes = [root.matrix_world @ Matrix(c.opencv_to_world).translation for c in bake.cameras]
    places = np.array([complex(*(eye - centre).xy) for eye in (pose.translation, *eyes)])
    return np.angle(places * places[0].conjugate())


def _widest_swing(
    points: np.ndarray, pose: Matrix, lens: Camera, centre: Vector, limit: float
) -> float:
    """Up to `limit`, but only while the splats fill the picture nearly as they do on the path."""

    def coverage(angle: float) -> int:
        turn = Matrix.Translation(centre) @ Matrix.Rotation(angle, 4, "Z")
        to_camera = np.array((turn @ Matrix.Translation(-centre) @ pose).inverted())
        local = points @ to_camera[:3, :3].T + to_camera[:3, 3]
        x, y, z = local[local[:, 2] < 0].T
        across, down = lens.cx - lens.fx * x / z, lens.cy + lens.fy * y / z
        cells = np.histogram2d(across, down, _CELLS, ((0, lens.width), (0, lens.height)))[0]
        return int(np.count_nonzero(cells))

    needed, way = _COVERED * coverage(0), math.copysign(1, limit)
    angle = min(_LEAST, abs(limit))
    while angle < abs(limit) and coverage(way * (angle + _STEP)) >= needed:
        angle += _STEP
    return way * min(angle, abs(limit))


def _add_orbit(root: bpy.types.Object, bake: Bake) -> None:
    """A second matched camera, under an Empty that turns it about the upright through a point."""
    about = "How far the orbit camera has swung round the subject"
    rig.add_control(root, ORBIT, 0.0, about, subtype="ANGLE")
    rig.add_control(root, ORBIT_CENTRE, (0.0, 0.0, 0.0), "What the orbit camera swings round")
    pivot = bpy.data.objects.new(f"{root.name} orbit", None)
    rig.adopt(pivot, "orbit", root, rig.home(root))
    pivot.rotation_mode, pivot.empty_display_size = "AXIS_ANGLE", 0.1
    pivot.rotation_axis_angle = 0, *root.matrix_world.inverted().col[2].xyz.normalized()
    rig.drive(pivot, "rotation_axis_angle", root, "angle", 0, angle=ORBIT)
    camera = new_moving_camera(f"{root.name} orbit camera", root, bake, bake.cameras)
    rig.adopt(camera, "orbit camera", pivot, rig.home(root))
    for i in range(3):
        for item, path, expression in (pivot, "location", "x"), (camera, "delta_location", "-x"):
            driver = rig.new_driver(item, path, i).driver
            rig.add_variable(driver, "x", root, f'["{ORBIT_CENTRE}"][{i}]')
            driver.expression = expression
