"""Short, real fits of a made-up scene, for the self-check. They run all that training runs."""

from functools import partial

import numpy as np
import torch

from geodgs.capture import Capture, Frame, FrameImage
from geodgs.capture.centring import find_normalisation
from geodgs.geometry.camera import Camera
from geodgs.priors import Priors
from geodgs.train.config import make_config
from geodgs.train.fit import fit

_SIDE, _FRAMES, _STEPS = 64, 6, 160
_RADIUS = 0.8


def _shot(index: int, is_video: bool) -> FrameImage:
    """A striped ball that rises, from a camera that goes round it."""
    t = index / (_FRAMES - 1)
    angle = t * (0.2 if is_video else 3)
    pose = np.eye(4)
    pose[:3, :3] = np.c_[
        [np.cos(angle), np.sin(angle), 0], [0, 0, -1], [-np.sin(angle), np.cos(angle), 0]
    ]
    pose[:3, 3] = -4 * pose[:3, 2]
    lens = {"fx": 1.5 * _SIDE, "fy": 1.5 * _SIDE, "cx": _SIDE / 2, "cy": _SIDE / 2}
    camera = Camera(width=_SIDE, height=_SIDE, camera_to_world=pose.tolist(), **lens)
    rays, eye = camera.bearings(camera.pixel_centres()), camera.position - (0, 0, 0.2 * t)
    along = -(rays @ eye)
    inside = _RADIUS**2 - eye @ eye + along**2
    points = eye + rays * (along - np.sqrt(inside.clip(min=0)))[..., None]
    mask = np.uint8(255) * (inside > 0)
    rgba = np.dstack([128 + 100 * np.sin(9 * points), mask | 255 * is_video]).astype(np.uint8)

    def given(pixels: np.ndarray, *size: int) -> np.ndarray:
        return pixels

    frame = Frame(source_index=index, time=t, camera=camera)
    return FrameImage(frame, partial(given, rgba), partial(given, mask) if is_video else None)


def error_left(device: torch.device, is_video: bool) -> float:
    """The share of a picture's first error that is left after a fit with the default preset."""
    shots = [_shot(index, is_video) for index in range(_FRAMES)]
    capture = Capture([shot.frame for shot in shots], shots, [], _FRAMES, is_sequence=is_video)
    config = make_config("standard", {"steps": _STEPS}, capture)
    trainer = fit(Priors(capture, find_normalisation(capture)), config, device)
    truth = trainer.samples.sample(trainer.schedule.from_middle[0]).rgba

    def error() -> float:
        rgba = trainer.preview()
        return float((rgba[:3] * rgba[3] - truth[:3]).abs().mean())

    first = error()
    while trainer.steps_done < trainer.total_steps:
        trainer.advance()
    return error() / first
