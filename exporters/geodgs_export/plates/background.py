"""What each frame shows of the background: its depth, and where the subject or a shadow is."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from geodgs.geometry.camera import Camera
from geodgs.io.images import fit_within
from geodgs.io.sampling import at_most
from geodgs.priors.grids import filled, inset
from geodgs.render import render_splats
from geodgs.run.playback import Run
from geodgs_export.plates.filters import blurred
from geodgs_export.plates.footage import Footage

_VOTERS = 24  # frames that say whether a static splat was ever seen
_SEEN = 0.12  # of those that have it in view
_GRID = 240  # depths along the picture's longer side
# Lengths are shares of the picture's longer side.
_MARGIN = 0.006  # around the subject, for its blur and its mask's errors
_STRAY = 0.03  # how far outside its mask a part of the subject may be
_SPECK = 0.003
_SHADE, _DEEP_SHADE = 0.92, 0.8  # of the background's brightness
_CHANGE = 0.25  # of the logarithm of a colour


@dataclass(frozen=True)
class Plate:
    camera: Camera
    picture: np.ndarray  # RGB
    gain: np.ndarray  # (3,): its exposure, against the static splats'
    nearness: np.ndarray  # 1 / the background's depth, on a coarser grid
    clearance: np.ndarray  # pixels to the nearest that is to be removed
    sharpness: float


class Background:
    def __init__(self, run: Run, footage: Footage) -> None:
        self._run, self._footage = run, footage
        static = run.splats(run.frames[0].time)[run.moving_count :]
        # Where the subject hid it throughout, nothing held the static layer in place.
        points, shown, hidden = static.position.T.cpu().numpy(), 0, 0
        for index in at_most(footage.masked, _VOTERS):
            camera = run.frames[index].camera
            pixels, depths = camera.project(points)
            x, y = pixels.clip(0, np.subtract(footage.size, 1)).astype(int).T
            inside = camera.sees(pixels, depths)
            shown, hidden = shown + inside, hidden + inside * (footage.mask(index)[y, x] > 127)
        self._static = static[torch.from_numpy(hidden <= (1 - _SEEN) * shown)]

    @torch.no_grad()
    def plates(self, index: int) -> tuple[Plate, Plate]:
        """A frame, and the static splats' picture of it: blurred, but empty and in its place."""
        camera, picture = self._run.frames[index].camera, self._footage.picture(index)[..., :3]
        rendering = render_splats(self._static, camera, depth=True)
        empty = rendering.rgba.permute(1, 2, 0).cpu().numpy()
        is_solid, subject = empty[..., 3] > 0.7, self._footage.mask(index) > 127
        nearness = filled(1 / rendering.depth[0].cpu().numpy().clip(min=camera.near), is_solid)
        grid = fit_within(self._footage.size, _GRID)
        nearness = cv2.resize(nearness, grid, interpolation=cv2.INTER_AREA)
        nearness = cv2.medianBlur(cv2.medianBlur(nearness, 5), 5)  # or floaters scramble the pixels
        unit, distance = max(subject.shape), inset(~subject)
        is_known = is_solid & (distance > 0)
        seen, expected = (
            blurred(x * is_known[..., None], max(0.002 * unit, 0.7)) + np.float32(0.03)
            for x in (picture / np.float32(255), empty[..., :3].clip(0, 1))
        )
        change = np.log(seen / expected)
        samples = change[::4, ::4][is_known[::4, ::4]]
        exposure = np.median(samples, 0) if len(samples) else np.zeros(3, np.float32)
        unwanted = subject | _traces(change - exposure, subject, distance)
        clearance = (inset(~unwanted) - max(_MARGIN * unit, 2)).clip(0, 255).astype(np.uint8)
        detail = abs(cv2.Laplacian(picture[..., 1].copy(), cv2.CV_32F))
        sharpness = cv2.mean(detail, (clearance > 0).view(np.uint8))[0] + 1e-3
        own = Plate(camera, picture.copy(), np.exp(exposure), nearness, clearance, sharpness)
        drawn = (255 * own.gain * empty[..., :3]).clip(0, 255).astype(np.uint8)
        return own, replace(own, picture=drawn, clearance=255 * is_solid.view(np.uint8))


def _touching(region: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The connected parts of `region` that hold a seed."""
    labels = cv2.connectedComponents(region.view(np.uint8))[1]
    return region & np.isin(labels, np.unique(labels[seeds & region]))


def _traces(change: np.ndarray, subject: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The subject's shadow, and parts that its mask missed. `change` is from the background."""
    if not subject.any():
        return subject
    unit, size = max(subject.shape), np.sqrt(subject.sum())
    speck = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(_SPECK * unit / 2) + 1,) * 2)

    def solid(region: np.ndarray) -> np.ndarray:
        return cv2.morphologyEx(region.view(np.uint8), cv2.MORPH_OPEN, speck).view(bool)

    red, green, blue = np.moveaxis(change, 2, 0)
    light = (red + green + blue) / 3
    tint = np.maximum(abs(red - light), abs(blue - light))
    shade = solid((light < np.log(_SHADE)) & (tint < 0.04 - 0.3 * light) & (distance < 3 * size))
    # A shadow starts by the subject's lower half, or on the ground under one that is in the air.
    rows = np.nonzero(subject.any(1))[0]
    seeds = solid(shade & (light < np.log(_DEEP_SHADE))) & (distance < 1.2 * size)
    seeds[: (rows[0] + 2 * rows[-1]) // 3] = False
    stray = solid(abs(light) + tint > _CHANGE) & (distance < _STRAY * unit)
    return _touching(shade, seeds) | _touching(stray | subject, subject)
