"""A patterned ball that flies through the textured room, as several cameras see it."""

import json
from functools import cache

import cv2
import numpy as np

from capture.synthetic_footage import FOCAL, SIZE, film, texture, write_video
from reference import looking

RADIUS, FPS = 0.4, 25


def ring(count, degrees=22):
    angles = np.radians(degrees) * (np.arange(count) - (count - 1) / 2)
    eyes = [
        (2.8 * np.sin(a), -1 - 2.8 * np.cos(a), 1.4 + 0.5 * (i % 2)) for i, a in enumerate(angles)
    ]
    return [looking(eye, (0, -1, 0.8)) for eye in eyes]


def centre(time):
    """The ball's. Its motion does not repeat."""
    swings = np.sin(time * np.array([[2.3, 1.7, 4.1], [7.9, 3.1, 9.7]]) + [0, 1, 2])
    return np.array([0, -1, 0.9]) + np.array([0.5, 0.3, 0.25]) * (swings[0] + 0.4 * swings[1])


@cache
def _room(pose, zoom):
    return film(np.reshape(pose, (4, 4)), zoom=zoom)


def shot(pose, time, zoom=1.0):
    """The picture, and the ball's mask."""
    picture = _room(tuple(pose.ravel()), zoom).copy()
    xy = np.stack(np.meshgrid(*(np.arange(n) + 0.5 - n / 2 for n in SIZE)), -1) / (zoom * FOCAL)
    rays = np.dstack([xy, np.ones(SIZE[::-1])]) @ pose[:3, :3].T
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    along = rays @ (towards := centre(time) - pose[:3, 3])
    mask = (within := RADIUS**2 - towards @ towards + along**2) > 0
    normals = (rays[mask] * (along[mask] - np.sqrt(within[mask]))[:, None] - towards) / RADIUS
    uv = np.float32(500 + 25 * np.c_[np.arctan2(normals[:, 0], -normals[:, 1]), normals[:, 2]])
    if mask.any():
        picture[mask] = cv2.remap(texture(), uv[None], None, cv2.INTER_LINEAR)[0] // 3 + (
            170,
            60,
            0,
        )
    return picture, np.uint8(255) * mask


def write_clips(folder, poses, count, starts=None):
    folder.mkdir(parents=True, exist_ok=True)
    for i, pose in enumerate(poses):
        times = (np.arange(count) + (starts[i] if starts else 0)) / FPS
        write_video(folder / f"cam{i}.mp4", [shot(pose, time)[0] for time in times])
    return folder


def table(poses, **more):
    lens = {"fx": FOCAL, "fy": FOCAL, "cx": SIZE[0] / 2, "cy": SIZE[1] / 2}
    return {
        f"cam{i}": lens | {"camera_to_world": pose.tolist()} | more.get(f"cam{i}", {})
        for i, pose in enumerate(poses)
    }


def write_rig_file(path, poses, **more):
    heading = {"format": "geodgs-cameras", "version": 1}
    path.write_text(json.dumps(heading | {"cameras": table(poses, **more)}))
    return path
