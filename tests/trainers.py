"""Small trainers, without a run folder."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import gaussian_filter, map_coordinates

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
    stages = StageCache(scratch)
    priors = Priors(capture, find_normalisation(capture), stages)
    return fit(capture, priors, config, torch.device(device), stages)


def disc_centre(t):
    return np.array([0.3 * np.sin(5 * t), DISC_Y, 1.2 * (t - 0.5)])


def film(camera, t, gain=1.0):
    """RGBA and mask of a patterned disc that rises in front of a patterned wall."""
    ys, xs = np.mgrid[: camera.height, : camera.width] + 0.5
    rays = np.stack([(xs - camera.cx) / camera.fx, (ys - camera.cy) / camera.fy, 0 * xs + 1], -1)
    rays = rays @ np.array(camera.camera_to_world)[:3, :3].T
    wall, disc = (
        camera.position + rays * (y - camera.position[1]) / rays[..., 1:2] for y in (WALL_Y, DISC_Y)
    )
    mask = np.linalg.norm(disc - disc_centre(t), axis=-1) < DISC_RADIUS
    places = (
        np.where(mask[..., None], disc - disc_centre(t) + 4, wall)[..., ::2].transpose(2, 0, 1) * 14
    )
    colour = np.stack([map_coordinates(p, places, order=1, mode="grid-wrap") for p in _TEXTURE], -1)
    colour = gain * (0.45 + 0.6 * colour + mask[..., None] * np.array([0.2, -0.1, -0.1]))
    rgba = np.dstack([colour.clip(0, 1), np.ones(mask.shape)])
    return (rgba * 255).round().astype(np.uint8), mask.astype(np.uint8) * 255


@cache
def toy_video(masks=False, tripod=False, flicker=0.0, frames=24):
    """A solved clip of 128x96 px, with every eighth frame held out."""
    shots = []
    for i, t in enumerate(np.linspace(0, 1, frames)):
        camera = look_at((0 if tripod else 2 * (t - 0.5), -4, 0), 128, 96, fx=130, fy=130)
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
