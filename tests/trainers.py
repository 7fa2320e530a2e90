"""Small trainers, without a run folder."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates

from geodgs import LOOKS, render_splats
from geodgs.capture import Capture, Frame, FrameImage, load_capture
from geodgs.capture.centring import find_normalisation
from geodgs.io.cache import StageCache
from geodgs.priors import Priors
from geodgs.train.config import make_config
from geodgs.train.fit import fit
from reference import look_at

SMALL = {"nodes": 60, "unet_widths": (8, 8, 8), "decoder_width": 32, "voxel_size": 0.1}
WALL_Y, DISC_Y, DISC_RADIUS = 0.6, 0.0, 0.55
_TEXTURE = gaussian_filter(
    np.random.default_rng(0).normal(size=(3, 128, 128)), (0, 1.2, 1.2), mode="wrap"
)


def toy_trainer(source, preset="draft", device="cpu", scratch=None, **settings):
    capture = load_capture(source) if isinstance(source, Path) else source
    config = make_config(
        preset, SMALL | ({} if preset == "paper" else {"budget": 2500}) | settings, capture
    )
    priors = Priors(capture, find_normalisation(capture), StageCache(scratch))
    return fit(priors, config, torch.device(device))


def advance(trainer, steps=None):
    """By default, to the end."""
    for _ in range(trainer.total_steps - trainer.steps_done if steps is None else steps):
        trainer.step()
    return trainer


def disc_centre(t):
    return np.array([0.3 * np.sin(5 * t), DISC_Y, 1.2 * (t - 0.5)])


def film(camera, t, gain=1.0, centres=None):
    """RGBA and mask of a patterned disc that rises in front of a patterned wall.

    `centres` puts any number of discs elsewhere.
    """
    ys, xs = np.mgrid[: camera.height, : camera.width] + 0.5
    rays = np.stack([(xs - camera.cx) / camera.fx, (ys - camera.cy) / camera.fy, 0 * xs + 1], -1)
    rays = rays @ np.array(camera.camera_to_world)[:3, :3].T
    points, front = (
        camera.position + rays * (y - camera.position[1]) / rays[..., 1:2] for y in (WALL_Y, DISC_Y)
    )
    mask = np.zeros(xs.shape, bool)
    for centre in [disc_centre(t)] if centres is None else centres:
        inside = np.linalg.norm(front - centre, axis=-1) < DISC_RADIUS
        points[inside], mask = (front - centre + 4)[inside], mask | inside
    places = points[..., ::2].transpose(2, 0, 1) * 14
    colour = np.stack([map_coordinates(p, places, order=1, mode="grid-wrap") for p in _TEXTURE], -1)
    colour = gain * (0.45 + 0.6 * colour + mask[..., None] * np.array([0.2, -0.1, -0.1]))
    rgba = np.dstack([colour.clip(0, 1), np.ones(mask.shape)])
    return (rgba * 255).round().astype(np.uint8), mask.astype(np.uint8) * 255


def toy_camera(t, size=(128, 96)):
    focal = 130 * size[0] / 128
    return look_at((2 * (t - 0.5), -4, 0), *size, fx=focal, fy=focal)


def write_toy_video(folder, times=None, size=(128, 96), shoot=film):
    """Pictures, masks and cameras, as `train_run` takes them."""
    given = {"source": folder / "take", "masks": folder / "masks"}
    frames = []
    for i, t in enumerate(np.linspace(0, 1, 24) if times is None else times):
        camera = toy_camera(t, size)
        for place, pixels in zip(given.values(), shoot(camera, t), strict=True):
            place.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(place / f"{i}.png")
        frames.append({"source_index": i, "camera_to_world": camera.camera_to_world})
    lens = camera.model_dump(exclude={"camera_to_world", "near"})
    cameras = {"format": "geodgs-cameras", "version": 1, **lens, "frames": frames}
    (folder / "cameras.json").write_text(json.dumps(cameras))
    return given | {"cameras": folder / "cameras.json"}


@cache
def toy_video(masks=False, tripod=False, flicker=0.0, frames=24, size=(128, 96)):
    """A solved clip, with every eighth frame held out."""
    shots = []
    for i, t in enumerate(np.linspace(0, 1, frames)):
        camera = toy_camera(0.5 if tripod else t, size)
        rgba, mask = film(camera, t, 1 + flicker * (t - 0.5))
        frame = Frame(source_index=i, time=i / 24, camera=camera)
        shots.append(
            FrameImage(frame, lambda w, h, a=rgba: a, (lambda w, h, a=mask: a) if masks else None)
        )
    return Capture(
        [shot.frame for shot in shots],
        [shot for i, shot in enumerate(shots) if i % 8 != 4],
        shots[4::8],
        24,
        camera_motion="fixed" if tripod else "moving",
        subject_distance=4 if tripod else None,
        is_sequence=True,
    )


def subject_iou(run, frame, mask):
    """Between the run's subject layer and a true mask."""
    subject = run.splats(frame.time)[: run.subject_count]
    shown = render_splats(subject, frame.camera, LOOKS["blender"]).alpha[0].numpy() > 0.5
    return (shown & (mask > 0)).sum() / (shown | (mask > 0)).sum()
