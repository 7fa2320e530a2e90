"""Small operations on (channels, height, width) float images."""

import numpy as np
import torch
from torch import Tensor


def from_pixels(pixels: np.ndarray, device: torch.device) -> Tensor:
    return torch.tensor(pixels, device=device).permute(2, 0, 1).contiguous() / 255


def to_pixels(image: Tensor) -> np.ndarray:
    return (image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()


def over(rgba: Tensor, grey: float) -> Tensor:
    """Mixes sRGB values, as the benchmarks' own ground truth does."""
    return rgba[:3] * rgba[3:] + grey * (1 - rgba[3:])
