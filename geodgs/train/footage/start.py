"""A video's first model, and the other movers that join it once its errors show."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d, minimum_filter1d
from torch import Tensor

from geodgs.errors import GeodgsError
from geodgs.geometry.camera import Camera
from geodgs.io.cache import Arrays
from geodgs.io.lazy_arrays import LazyArrays
from geodgs.limits import require_within
from geodgs.model.footage import FootageModel, harmonic_rows
from geodgs.priors import Priors
from geodgs.priors.depth import empty_map
from geodgs.priors.grids import Grid, filled, resized
from geodgs.priors.layers import Layer, Layers
from geodgs.train.config import TrainConfig
from geodgs.train.footage.births import Births
from geodgs.train.footage.seeds import static_seeds

_SUBJECT_LOGIT, _OTHERS_LOGIT = 2.5, -1.0
_ERROR_BLUR = 3  # px
_HIDING_SHARE = 0.12  # of the points behind its mask may stay in front, as grass at its feet does
_MOST_POINTS = 100_000
_IN_FRONT = 0.98  # of the static layer's depth


def _tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {name: torch.from_numpy(rows) for name, rows in arrays.items()}


def in_front_of(
    points: np.ndarray, subject: Layer, cameras: Sequence[Camera], masks: Sequence[np.ndarray]
) -> Layer:
    """The subject, brought as much nearer as it takes for static `points` not to hide it.

    A mask shows that it is visible, and in a blurred stretch the background's depth is far off.
    """
    points, logs = points[:: len(points) // _MOST_POINTS + 1], np.zeros(len(cameras))
    for i, camera in enumerate(cameras):
        xy, z = camera.project(points)
        xy, z = (rows[camera.sees(xy, z)] for rows in (xy, z))
        inside = Grid(masks[i]).at(xy) > 200
        ratios = z[inside] / subject.depths[i].at(xy[inside])
        if len(ratios := ratios[np.isfinite(ratios)]) >= 8:
            logs[i] = np.log(np.clip(_IN_FRONT * np.quantile(ratios, _HIDING_SHARE), 0.2, 1))
    factors = np.exp(gaussian_filter1d(minimum_filter1d(logs, 9), 2, mode="nearest"))
    pairs = zip(subject.depths, factors.tolist(), strict=True)
    return replace(subject, depths=[replace(grid, values=grid.values * k) for grid, k in pairs])


class _Coarse(NamedTuple):
    """The footage at the size that steps on whole pictures have. Only the subject is finer."""

    cameras: Sequence[Camera]
    pixels: Sequence[np.ndarray]
    layers: Layers
    sparseness: float  # makes up for the rounding of that size

    @classmethod
    def of(cls, config: TrainConfig, priors: Priors) -> "_Coarse":
        camera, layers = priors.cameras[0], priors.layers
        full = camera.width, camera.height
        coarse = camera.thinned(stride := config.stride(*full))
        size = coarse.width, coarse.height

        def shrunk(images: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
            return LazyArrays(len(images), lambda i: resized(images[i], size))

        background = layers.background.scaled(np.divide(size, full))
        return cls(
            [camera.resized(*size) for camera in priors.cameras],
            shrunk(priors.pictures.pixels),
            replace(layers, background=background, masks=shrunk(layers.masks)),
            config.coarseness(*full) / stride**2,
        )


def first_model(config: TrainConfig, priors: Priors) -> FootageModel:
    layers, coarse, subject = priors.layers, _Coarse.of(config, priors), {}
    rng, each = np.random.default_rng(config.seed), coarse.sparseness * config.background_pixels
    still = static_seeds(*coarse[:3], each, rng, priors.report)
    if layers.subject and config.motion != "none":
        layer = in_front_of(still["table"][:3].T, layers.subject, priors.cameras, layers.masks)
        given = config, priors.cameras, priors.pictures.pixels, layer
        coarseness = config.coarseness(priors.cameras[0].width, priors.cameras[0].height)
        births = Births(*given, config.subject_pixels, _SUBJECT_LOGIT, coarseness)
        subject = births.all(lambda i: births.in_mask(i, layers.masks[i]), priors.report)
    return model_of(config, subject, still)


def model_of(config: TrainConfig, subject: Arrays, still: Arrays) -> FootageModel:
    model = FootageModel(config)
    if subject:
        model.add_layer("subject", _tensors(subject))
    still["table"] = np.pad(still["table"], ((0, harmonic_rows(config)), (0, 0)))
    model.add_layer("static", _tensors(still))
    if not len(model):
        raise GeodgsError("every training picture is wholly transparent")
    require_within(len(model), "Gaussians", "the first model")
    return model


def other_movers(
    config: TrainConfig, priors: Priors, draw: Callable[[int], tuple[Tensor, Tensor]]
) -> dict[str, Tensor]:
    """`draw` gives a frame's squared error and its depth, which is zero where nothing is."""
    (cameras, pixels, layers, sparseness), errors, depths = _Coarse.of(config, priors), [], []
    for frame, camera in enumerate(cameras):
        squared, depth = (image.cpu().numpy() for image in draw(frame))
        is_background, grid = layers.masks[frame] < 128, empty_map(camera)
        blurred = cv2.GaussianBlur(squared, (0, 0), _ERROR_BLUR)
        errors.append((255 * np.sqrt(blurred).clip(max=1) * is_background).astype(np.uint8))
        cells = grid.values.shape[::-1]
        known = resized((is_background & (depth > 0)).astype(np.float32), cells) > 0.99
        values = (
            filled(resized(depth, cells), known)
            if known.any()
            else layers.background.depths[frame].values
        )
        depths.append(replace(grid, values=_IN_FRONT * cv2.erode(values, np.ones((3, 3)))))
    given = config, cameras, pixels, replace(layers.background, depths=depths)
    births = Births(*given, sparseness * config.others_pixels, _OTHERS_LOGIT)
    return _tensors(births.all(lambda i: births.in_errors(i, errors[i] / 255), lambda _: None))
