"""A yard with true depth, traced in numpy: an egg that walks on z = 0, before a fence."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from geodgs.capture import Capture, Frame, FrameImage
from geodgs.priors.grids import Grid
from reference import look_at, looking

SIZE, FOCAL, FRAMES = (320, 200), 300.0, 20
HEIGHT, EYE_HEIGHT, FENCE_Y = 1.7, 1.5, 4.0
_RADII = np.array([0.4, 0.3, HEIGHT / 2])
_LEAN = np.array([[1, 0.6, 0], [0, 1, 0], [0, 0, 1]])  # one side is nearer, as no outline shows
_NOISE = cv2.GaussianBlur(
    np.random.default_rng(0).normal(size=(512, 512, 3)).astype(np.float32), (0, 0), 1.5
)
# From a moment between -1 and 1: where the camera is, what it looks at, and where the egg stands.
SHOTS = {
    "arc": lambda t: ((1.2 * t, -5, EYE_HEIGHT), (0, 0, 0.7), (0.1 * t, 0)),
    "follow": lambda t: ((0.8 * t, -5, EYE_HEIGHT), (0.8 * t, 0, 0.7), (0.8 * t, 0)),
    "pan": lambda t: ((0, -5, EYE_HEIGHT), (t, 0, 0.7), (t, -0.5 * t)),
    "fixed": lambda t: ((0, -5, EYE_HEIGHT), (0, 0, 0.7), (t, -0.5 * t)),
}


def _pattern(uv):
    return cv2.remap(_NOISE, np.float32(uv), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def _trace(camera, place):
    eye, centre = camera.position, np.array([*place, HEIGHT / 2])
    pixels = Grid(np.empty(SIZE[::-1])).centres()
    rays = camera.rays(pixels) @ np.array(camera.camera_to_world)[:3, :3].T
    start, way = (eye - centre) @ _LEAN / _RADII, rays @ _LEAN / _RADII
    a, b = (way * way).sum(2), way @ start
    with np.errstate(invalid="ignore"):
        egg = (-b - np.sqrt(b * b - a * (start @ start - 1))) / a
    depths = np.array([egg, -eye[2] / rays[..., 2], (FENCE_Y - eye[1]) / rays[..., 1]])
    depths = np.where(depths > 0, depths, np.inf)
    which, depth = depths.argmin(0), depths.min(0)
    hits = eye + rays * depth[..., None]
    boards = 0.15 * np.tanh(6 * np.sin(6 * hits[..., :1]))
    looks = (
        (0.7, 0.3, 0.3) + 0.9 * _pattern(50 * (hits - centre)[..., ::2] + 200),
        (0.3, 0.5, 0.25) + 0.6 * _pattern(18 * hits[..., :2]),
        (0.6, 0.55, 0.6) + 0.3 * _pattern(20 * hits[..., ::2]) + boards,
    )
    rgba = np.dstack([np.choose(which[..., None], looks).clip(0, 1), np.ones(depth.shape)])
    return (255 * rgba).astype(np.uint8), (which == 0) * np.uint8(255), depth, hits[which > 0]


@cache
def filmed(shot):
    """The capture in the true world, and each frame's mask and depth."""
    images, masks, depths, points = [], [], [], []
    for i, t in enumerate(np.linspace(-1, 1, FRAMES)):
        eye, target, place = SHOTS[shot](t)
        camera = look_at(eye, *SIZE, fx=FOCAL, fy=FOCAL)
        camera = camera.replace(camera_to_world=looking(eye, target))
        rgba, mask, depth, still = _trace(camera, place)
        frame = Frame(source_index=i, time=i / 24, camera=camera)
        images.append(FrameImage(frame, lambda w, h, a=rgba: a, lambda w, h, a=mask: a))
        masks.append(mask > 0)
        depths.append(depth)
        points.append(still[i::997])
    moves = shot in ("arc", "follow")
    capture = Capture(
        [image.frame for image in images],
        images,
        [],
        24,
        np.concatenate(points) if moves else None,
        camera_motion="moving" if moves else shot,
        is_sequence=True,
    )
    return capture, masks, depths


def as_solved(shot, zoom=1.0):
    """In a world of any tilt, place and size. `zoom` spoils the focal length."""
    capture, turn = filmed(shot)[0], Rotation.from_rotvec([0.9, -0.4, 2]).as_matrix()

    def moved(frame):
        pose = np.array(frame.camera.camera_to_world)
        pose[:3] = turn @ np.c_[pose[:3, :3], 0.37 * pose[:3, 3] + 2]
        lens = {"fx": zoom * FOCAL, "fy": zoom * FOCAL}
        return frame.replace(camera=frame.camera.replace(camera_to_world=pose, **lens))

    images = [replace(image, frame=moved(image.frame)) for image in capture.train]
    points = None if capture.points is None else (0.37 * capture.points + 2) @ turn.T
    return replace(capture, frames=[i.frame for i in images], train=images, points=points)
