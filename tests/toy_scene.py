"""A tiny D-NeRF style dataset of three coloured balls, ray traced in NumPy. The red one moves."""

import json
import math

import numpy as np
from PIL import Image

from reference import look_at


def red_ball(t):
    return np.array([0.8 * (t - 0.5), 0, 0.45])


def trace(camera, t, samples=2):
    """(H, W, 4) uint8, straight alpha."""
    ys, xs = (np.mgrid[: camera.height * samples, : camera.width * samples] + 0.5) / samples
    rays = np.stack([(xs - camera.cx) / camera.fx, (ys - camera.cy) / camera.fy, 0 * xs + 1], -1)
    rays = rays @ np.array(camera.camera_to_world)[:3, :3].T
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    nearest, image = np.full(xs.shape, np.inf), np.zeros((*xs.shape, 4))
    balls = red_ball(t), np.array([0, 0.45, -0.4]), np.array([0, -0.45, -0.4])
    for centre, colour in zip(balls, 0.15 + 0.75 * np.eye(3), strict=True):
        along = rays @ (centre - camera.position)
        gap = 0.4**2 - np.sum((centre - camera.position) ** 2) + along**2
        distance = np.where(gap > 0, along - np.sqrt(np.abs(gap)), np.inf)
        hit = distance < nearest
        nearest[hit], image[hit] = distance[hit], [*colour, 1]
    image = image.reshape(camera.height, samples, camera.width, samples, 4).mean((1, 3))
    image[..., :3] /= np.maximum(image[..., 3:], 1e-6)
    return (image * 255).round().astype(np.uint8)


def write_toy_dataset(folder, frames=24, size=48, scale=1.0, offset=0.0, timed=True):
    rng = np.random.default_rng(0)
    for split, times in ("train", np.linspace(0, 1, frames)), ("test", [0.1, 0.45, 0.8]):
        (folder / split).mkdir(parents=True)
        entries = []
        for i, t in enumerate(times):
            turn, lift = 2.4 * i + rng.random(), rng.uniform(0.1, 0.9)
            eye = 4 * np.array(
                [np.cos(turn) * np.cos(lift), np.sin(turn) * np.cos(lift), np.sin(lift)]
            )
            camera = look_at(eye, size, size)
            Image.fromarray(trace(camera, t if timed else 0.5)).save(folder / split / f"r_{i}.png")
            pose = np.array(camera.camera_to_world) @ np.diag([1, -1, -1, 1])
            pose[:3, 3] = pose[:3, 3] * scale + offset
            entry = {"file_path": f"./{split}/r_{i}", "transform_matrix": pose.tolist()}
            entries.append(entry | ({"time": float(t)} if timed else {}))
        document = {"camera_angle_x": 2 * math.atan(0.5 / 1.4), "frames": entries}
        (folder / f"transforms_{split}.json").write_text(json.dumps(document))
    return folder
