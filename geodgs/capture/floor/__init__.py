"""Finding a shot's floor, and giving its world an up, an origin and a size that suit Blender."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from geodgs.capture.centring import depth_ahead
from geodgs.capture.floor.gravity import Gravity
from geodgs.capture.floor.outlines import Outline, find_outlines, slopes
from geodgs.capture.floor.plane import find_plane
from geodgs.capture.floor.rectangle import Rectangle, read_rectangle
from geodgs.capture.floor.relief import reliefs
from geodgs.capture.types import SUBJECT_DISTANCE, Capture, Floor, Selection
from geodgs.errors import GeodgsError
from geodgs.geometry.camera import Camera, unit
from geodgs.io.sampling import spread

_FLATTEST = 0.02  # the slope of a line of sight that still measures where it meets the floor
_UNDERFOOT = 0.35  # of the subject's height in the picture, around its feet
_FEWEST_POINTS = 10
# A deeper relief is taken if it levels the floor by much, and costs the cameras little.
_RELIEF_TILT, _RELIEF_MISS = np.radians(2), 3.5e-4  # the miss is of the long side
_UPRIGHT = 0.8  # of the frames show the subject no taller than it stands
_log = logging.getLogger(__name__)


def _with_cameras(capture: Capture, change: Callable[[Camera], Camera]) -> Capture:
    frames = {f.source_index: f.replace(camera=change(f.camera)) for f in capture.frames}
    images = [replace(image, frame=frames[image.frame.source_index]) for image in capture.train]
    return replace(capture, frames=[*frames.values()], train=images)


def _middle(capture: Capture) -> Camera:
    return capture.frames[len(capture.frames) // 2].camera


def _floor_below(
    camera: Camera, outlines: Sequence[Outline], up: np.ndarray, distance: float
) -> Floor:
    """Under a camera that stays in one place, so low that the subject is `distance` away."""
    if whole := [each.ends for each in outlines if each.shows_feet]:
        head, foot = np.median(slopes(np.array(whole), up), axis=0)
    elif outlines:  # half as much again is taken to be out of the picture
        head, foot = np.median(slopes(np.array([each.ends for each in outlines]), up), axis=0)
        foot += (foot - head) / 2
    else:
        column = np.array([[0.5, 0.25], [0.5, 0.9]]) * (camera.width, camera.height)
        head, foot = slopes(camera.bearings(column), up)
    height = distance * max(foot, _FLATTEST) / np.hypot(1, (head + foot) / 2)
    return Floor(up, float(camera.position @ up - height))


def floor_of_still_camera(capture: Capture) -> Floor:
    """Of a pan or a tripod shot, in the world that it has."""
    outlines = find_outlines(capture.train)
    up, distance = Gravity(capture.train, outlines).up(), capture.subject_distance
    return _floor_below(_middle(capture), outlines, up, distance or SUBJECT_DISTANCE)


def _underfoot(points: np.ndarray, outlines: Sequence[Outline]) -> np.ndarray:
    is_near = np.zeros(len(points), bool)
    for each in outlines:
        xy, depths = each.camera.project(points)
        reach = _UNDERFOOT * (each.foot - each.head)[1] * np.array([2, 1]) * each.shows_feet
        is_near |= (np.abs(xy - each.foot - (0, reach[1] / 2)) < reach).all(1) & (depths > 0)
    return is_near


def _measured_floor(
    capture: Capture, outlines: Sequence[Outline], given: Rectangle | None, may_deepen: bool
) -> tuple[Capture, Floor]:
    """If no plane will do, a level that is not seen: that of the feet, or else the lowest."""
    points = capture.points
    assert points is not None
    cameras = [frame.camera for frame in spread(capture.frames, 12)]
    eyes = np.array([camera.position for camera in cameras])
    gravity = given or Gravity(capture.train, outlines)
    up, near = gravity.up(), given.holds(points) if given else _underfoot(points, outlines)
    among = near if given and near.sum() >= _FEWEST_POINTS else np.s_[:]
    least, options = gravity.cost(up[None])[0], []
    for relief in reliefs(points, eyes.mean(0))[: None if may_deepen else 1]:
        miss = np.mean([relief.camera(camera)[1] for camera in cameras])
        if (miss := miss / (_RELIEF_MISS * max(cameras[0].width, cameras[0].height))) > 2:
            break
        floor, cost = find_plane(relief.points[among], near[among], eyes, gravity.cost)
        if cost < least:
            tilt = np.log1p(2 * (1 - floor.up @ up) / _RELIEF_TILT**2)
            options.append((cost + tilt + miss**2 + (miss > 0), relief, floor))
    if options:
        _, relief, floor = min(options, key=lambda option: option[0])
        capture = _with_cameras(capture, lambda camera: relief.camera(camera)[0])
        return replace(capture, points=relief.points), floor
    level = np.median(points[near] @ up) if near.any() else np.inf
    if level > (eyes @ up).min():
        level = np.quantile(points @ up, 0.02)
    return capture, Floor(up, float(level), is_seen=False)


def _footing(outlines: Sequence[Outline], floor: Floor) -> tuple[np.ndarray, np.ndarray]:
    """Where the subject stands in the frames that show it whole, and how tall it is in each."""
    places, heights = [], []
    for each in outlines:
        head, foot = slopes(each.ends, floor.up)
        above = floor.height(each.camera.position)
        if each.shows_feet and foot > _FLATTEST and above > 0:
            places.append(each.camera.position - each.ends[1] * above / (each.ends[1] @ floor.up))
            heights += [above * (1 - head / foot)] * each.shows_head
    return np.reshape(places, (-1, 3)), np.array(heights)


def _stood(capture: Capture, floor: Floor, target: np.ndarray, scale: float) -> Capture:
    """Z is up, the origin is on the floor under `target`, and the middle frame faces +Y."""
    origin = target - floor.up * floor.height(target)
    ahead = unit(np.cross(floor.up, np.array(_middle(capture).camera_to_world)[:3, 0]))
    axes = np.array([np.cross(ahead, floor.up), ahead, floor.up])

    def moved(camera: Camera) -> Camera:
        pose = np.array(camera.camera_to_world)
        pose[:3] = axes @ np.c_[pose[:3, :3], scale * (camera.position - origin)]
        return camera.replace(camera_to_world=pose)

    return replace(
        _with_cameras(capture, moved),
        points=None if capture.points is None else scale * (capture.points - origin) @ axes.T,
        subject_distance=capture.subject_distance and scale * capture.subject_distance,
        floor=replace(floor, up=np.array([0.0, 0, 1]), level=0),
    )


def _standing_height(heights: np.ndarray) -> float:
    if not len(heights):
        raise GeodgsError(
            "--subject-height needs a subject that is seen from head to foot, on the floor: "
            "leave it out, and scale the result"
        )
    return float(np.quantile(heights, _UPRIGHT))


def on_floor(capture: Capture, selection: Selection) -> Capture:
    """Footage, before any is held out. The world of `--cameras` is kept."""
    given = read_rectangle(selection.floor, capture) if selection.floor else None
    if given and capture.camera_motion == "fixed":  # its focal length was only assumed
        zoom = given.zoom

        def zoomed(camera: Camera) -> Camera:
            return camera.replace(fx=zoom * camera.fx, fy=zoom * camera.fy)

        capture, given = _with_cameras(capture, zoomed), replace(given, camera=zoomed(given.camera))
    outlines = find_outlines(capture.train)
    if not capture.has_parallax:
        seen = depth_ahead([image.frame.camera for image in capture.train], capture.points)
        distance = selection.subject_distance or seen or SUBJECT_DISTANCE
        up = (given or Gravity(capture.train, outlines)).up()
        floor = _floor_below(camera := _middle(capture), outlines, up, distance)
        capture = replace(capture, subject_distance=distance)
        target = camera.position + distance * camera.forward
        _log.warning(
            "the camera %s, so depth is not measured: it is inferred from the floor%s",
            "only turns" if capture.camera_motion == "pan" else "is fixed",
            "" if given else ", which --floor can correct",
        )
    elif capture.points is not None and len(capture.points) >= _FEWEST_POINTS:
        capture, floor = _measured_floor(capture, outlines, given, not selection.cameras)
        cameras = [frame.camera for frame in capture.frames]
        distance = depth_ahead(cameras, capture.points) or SUBJECT_DISTANCE
        target = np.median([c.position + distance * c.forward for c in cameras], axis=0)
    else:
        return capture
    if selection.cameras:
        return replace(capture, floor=floor)
    places, heights = _footing(outlines, floor)
    if len(places) and not capture.has_parallax:
        target = np.median(places, axis=0)
    if selection.subject_height:
        return _stood(capture, floor, target, selection.subject_height / _standing_height(heights))
    return _stood(
        capture, floor, target, SUBJECT_DISTANCE / distance if capture.has_parallax else 1
    )
