"""A video's first model, and the other movers that join it once its errors show."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor

from geodgs.errors import GeodgsError
from geodgs.io.cache import Arrays
from geodgs.limits import require_within
from geodgs.model.footage import FootageModel, harmonic_rows
from geodgs.priors import Priors
from geodgs.priors.depth import empty_map
from geodgs.priors.grids import filled, resized
from geodgs.train.config import TrainConfig
from geodgs.train.footage.births import Births
from geodgs.train.footage.seeds import static_seeds
from geodgs.train.picture_store import PictureStore

_SUBJECT_LOGIT, _OTHERS_LOGIT = 1.0, -1.0
_ERROR_BLUR = 3  # px
_IN_FRONT = 0.98  # of the static layer's depth


def _tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {name: torch.from_numpy(rows) for name, rows in arrays.items()}


def first_model(config: TrainConfig, priors: Priors, pictures: PictureStore) -> FootageModel:
    model, layers = FootageModel(config), priors.layers
    if layers.subject and config.motion != "none":
        given = config, priors.cameras, pictures.pixels, layers.subject
        births = Births(*given, config.subject_pixels, _SUBJECT_LOGIT)
        if subject := births.all(lambda i: births.in_mask(i, layers.masks[i]), priors.report):
            model.add_layer("subject", _tensors(subject))
    rng, given_pixels = np.random.default_rng(config.seed), (priors.cameras, pictures.pixels)
    still = static_seeds(*given_pixels, layers, config.background_pixels, rng, priors.report)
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
    layers, errors, depths = priors.layers, [], []
    for frame, camera in enumerate(priors.cameras):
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
    given = config, priors.cameras, priors.pixels, replace(layers.background, depths=depths)
    births = Births(*given, config.others_pixels, _OTHERS_LOGIT)
    return _tensors(births.all(lambda i: births.in_errors(i, errors[i] / 255), lambda _: None))
