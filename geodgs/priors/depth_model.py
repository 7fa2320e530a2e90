"""Depth Anything V2 Small, which guesses a picture's inverse depth, up to a scale and shift."""

import logging
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors import SafetensorError

from geodgs.priors.depth_prior import DepthPrior
from geodgs.priors.grids import resized
from geodgs.priors.weights import DEPTH_ANYTHING, ModelUnavailable

_LEAST_SIDE = 200  # px: of a smaller picture it has nothing to say
_LONG_SIDES = {"cpu": 364, "cuda": 686}  # px
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # ImageNet's
_log = logging.getLogger(__name__)


def fetch_depth_model() -> Path | None:
    """Its folder; None if it is not in the cache, and cannot be downloaded."""
    try:
        return DEPTH_ANYTHING.fetch()
    except ModelUnavailable as error:
        _log.info("%s, so depth comes from the footage alone", error)
        return None


class DepthModel:
    def __init__(self, folder: Path, device: torch.device) -> None:
        from transformers import DepthAnythingForDepthEstimation
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        network = DepthAnythingForDepthEstimation.from_pretrained(folder, use_safetensors=True)
        self._network, self._device = network.to(device).eval(), device  # type: ignore[arg-type]

    @torch.inference_mode()
    def __call__(self, rgba: np.ndarray) -> np.ndarray:
        """A float32 map, at a size of its own."""
        size, patch = np.array(rgba.shape[1::-1]), self._network.config.patch_size
        patches = np.maximum(size * _LONG_SIDES[self._device.type] / size.max() / patch, 2).round()
        rgb = resized(rgba, tuple((patch * patches).astype(int).tolist()))[..., :3] / 255
        planes = torch.from_numpy(((rgb - _MEAN) / _DEVIATION).transpose(2, 0, 1)[None])
        guess = self._network(pixel_values=planes.to(self._device, torch.float32)).predicted_depth
        return guess[0].float().cpu().numpy()


def learned_depth(pixels: Sequence[np.ndarray], device: torch.device) -> DepthPrior | None:
    """For a clip's RGBA frames, if the model is to be had."""
    if max(pixels[0].shape) < _LEAST_SIDE or not (folder := fetch_depth_model()):
        return None
    try:
        model = DepthModel(folder, device)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        _log.warning("depth comes from the footage alone, since %s is damaged: %s", folder, error)
        return None

    def of_frame(frame: int, width: int, height: int) -> np.ndarray:
        return cv2.resize(
            model(pixels[frame]), (width, height), None, 0, 0, cv2.INTER_NEAREST_EXACT
        )

    return DepthPrior("Depth Anything V2 Small", of_frame)
