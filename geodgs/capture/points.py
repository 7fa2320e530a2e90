"""Seed points: without outliers, and with colours."""

from collections.abc import Sequence

import numpy as np

from geodgs.capture.types import FrameImage
from geodgs.io.sampling import at_most

_FARTHEST = 30  # times the median distance from the cameras
_COLOUR_VIEWS = 9


def plausible(points: np.ndarray, eyes: np.ndarray) -> np.ndarray:
    """Which points are finite and not absurdly far from the camera positions `eyes`."""
    distance = np.linalg.norm(points - np.median(eyes, axis=0), axis=1)
    finite = np.isfinite(distance)
    return (
        finite & (distance <= _FARTHEST * np.median(distance[finite])) if finite.any() else finite
    )


def colours_seen(points: np.ndarray, images: Sequence[FrameImage]) -> np.ndarray:
    """(N, 3) in 0..1: each point's median over a few frames, which outvotes passers-by."""
    samples = []
    for image in at_most(images, _COLOUR_VIEWS):
        camera = image.frame.camera
        pixels, depths = camera.project(points)
        seen = camera.replace(near=1e-12).sees(pixels, depths)  # the world's unit is unknown
        columns, rows = pixels[seen].astype(int).T
        colours = np.ma.masked_all((len(points), 3))
        colours[seen] = image.pixels()[rows, columns, :3] / 255
        samples.append(colours)
    return np.ma.median(np.ma.stack(samples), axis=0).filled(0.5)
