"""Image quality, on (3, H, W) sRGB images from 0 to 1."""

import math
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO

import torch
from torch import Tensor
from torch.nn import functional

from geodgs.errors import GeodgsError
from geodgs.render import ssim as structural

_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang, Simoncelli and Bovik, 2003


def psnr(image: Tensor, truth: Tensor) -> float:
    """At most 100 dB, since JSON has no infinity."""
    return -10 * math.log10(max(float((image - truth).square().mean()), 1e-10))


def _terms(image: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    means = structural.local_means(torch.stack(list(structural.moments(list(image), list(truth)))))
    luminance, structure = structural.similarity(list(means))
    return torch.stack(list(luminance)), torch.stack(list(structure))


def ssim(image: Tensor, truth: Tensor) -> float:
    """With zero padding, as in 3DGS and the papers that follow it."""
    luminance, structure = _terms(image, truth)
    return float((luminance * structure).mean())


def ms_ssim(image: Tensor, truth: Tensor) -> float:
    """Images of 160 px or less use the scales that fit, with their weights scaled up to match."""
    side, margin = min(image.shape[1:]), structural.WINDOW // 2
    if side < structural.WINDOW:
        return ssim(image, truth)
    weights = [w for level, w in enumerate(_SCALE_WEIGHTS) if side > 2 * margin * 2**level]
    result = image.new_ones(3)
    for level, weight in enumerate(weights):
        luminance, term = _terms(image, truth)
        if level == len(weights) - 1:
            term = term * luminance
        mean = term[:, margin:-margin, margin:-margin].mean((1, 2)).clamp_min(0)
        result *= mean ** (weight * sum(_SCALE_WEIGHTS) / sum(weights))
        padding = [size % 2 for size in image.shape[1:]]
        image, truth = (functional.avg_pool2d(x, 2, padding=padding) for x in (image, truth))
    return float(result.mean())


def load_lpips(device: torch.device) -> Callable[[Tensor, Tensor], float]:
    """LPIPS on VGG, whose weights torchvision downloads on first use."""
    try:
        import lpips
    except ImportError as error:
        raise GeodgsError("LPIPS is an optional extra: pip install lpips") from error
    with redirect_stdout(StringIO()):
        network = lpips.LPIPS(net="vgg", verbose=False).to(device)
    return lambda image, truth: float(network(image[None], truth[None], normalize=True))
