"""How many Gaussians an input deserves, and how many the memory allows."""

import math

from geodgs.errors import GeodgsError
from geodgs.train.config import TrainConfig

_REFERENCE_PIXELS = 20_000  # the subject's area for which a preset states its budget
# Peak bytes for each Gaussian: parameters, gradients, Adam, and what a step keeps for its backward.
_BYTES_PER_GAUSSIAN = {"none": 3_000, "nodes": 3_500, "gaussians": 20_000}
BYTES_PER_PIXEL = 400  # the loss's planes and their gradients


def gaussians_that_fit(config: TrainConfig, free_bytes: float) -> int:
    return int(0.8 * free_bytes / _BYTES_PER_GAUSSIAN[config.motion])


def gaussian_budget(
    config: TrainConfig, covered_pixels: float, scene_in_views: float, free_bytes: float
) -> int:
    """More pixels show finer detail, and a scene that fills several views holds more of it."""
    cap = gaussians_that_fit(config, free_bytes)
    if cap < 1000:
        raise GeodgsError(
            "there is too little free memory: close other programs, or use --max-size"
        )
    if config.budget is None:
        return cap
    wanted = config.budget * math.sqrt(covered_pixels * scene_in_views / _REFERENCE_PIXELS)
    return min(max(round(wanted), 64), cap)
