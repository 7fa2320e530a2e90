"""From a capture and a recipe to a trainer at its first step."""

import math
from collections.abc import Sequence

import numpy as np
import psutil
import torch

from geodgs.capture import Capture
from geodgs.capture.normalisation import Normalisation
from geodgs.capture.types import read_pixels
from geodgs.errors import GeodgsError
from geodgs.model.scene import SceneModel
from geodgs.train import seeding
from geodgs.train.config import TrainConfig
from geodgs.train.schedule import Schedule
from geodgs.train.trainer import Trainer
from geodgs.train.views import TrainingViews

_REFERENCE_PIXELS = 20_000  # the subject's area for which a preset states its budget
# Peak bytes for each Gaussian: parameters, gradients, Adam, and what a step keeps for its backward.
_BYTES_PER_GAUSSIAN = {"none": 3_000, "nodes": 3_500, "gaussians": 20_000}
_BYTES_PER_PIXEL = 400  # the loss's planes and their gradients
_RESIDENT_SHARE = 0.4  # of a card's free memory, for pictures; more than that is streamed


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available


def gaussian_budget(
    config: TrainConfig, covered_pixels: float, scene_in_views: float, free_bytes: float
) -> int:
    """More pixels show finer detail, and a scene that fills several views holds more of it."""
    cap = int(0.8 * free_bytes / _BYTES_PER_GAUSSIAN[config.motion])
    if cap < 1000:
        raise GeodgsError(
            "there is too little free memory: close other programs, or use --max-size"
        )
    if config.budget is None:
        return cap
    wanted = config.budget * math.sqrt(covered_pixels * scene_in_views / _REFERENCE_PIXELS)
    return min(max(round(wanted), 64), cap)


def _scene_in_views(points: np.ndarray, views: TrainingViews) -> float:
    """1 if every picture shows the whole scene, 2 if each shows half, and so on."""
    cameras = views.cameras[:: max(len(views.cameras) // 16, 1)]
    shares = [seeding.project_points(points[:5000], camera)[0].mean() for camera in cameras]
    return 1 / max(float(np.mean(shares)), 0.05)


def make_trainer(
    capture: Capture,
    normalisation: Normalisation,
    config: TrainConfig,
    device: torch.device,
    resumed: tuple[SceneModel, int] | None = None,
) -> Trainer:
    """`resumed` is a checkpoint's model and its run's budget."""
    pixels = read_pixels(capture.train)
    resident = sum(p.nbytes for p in pixels) < _RESIDENT_SHARE * free_memory(device)
    views = TrainingViews(
        capture.train, pixels, normalisation, device, resident or device.type == "cpu"
    )
    schedule = Schedule(config, views.times)
    if resumed is not None:
        return Trainer(resumed[0], views, schedule, resumed[1])

    covered = float(np.mean([np.count_nonzero(p[::4, ::4, 3]) * 16 for p in pixels]))
    if not covered:
        raise GeodgsError("every training picture is wholly transparent")
    free = free_memory(device) - _BYTES_PER_PIXEL * max(p.size // 4 for p in pixels)
    count = round(seeding.SEED_SHARE * gaussian_budget(config, covered, 1, free))
    points, colours = _seeds(config, count, views, pixels, schedule.window(0))
    budget = gaussian_budget(config, covered, _scene_in_views(points, views), free)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        model = SceneModel(config, seeding.first_gaussians(config, points, colours))
    return Trainer(model.to(device), views, schedule, budget)


def _seeds(
    config: TrainConfig,
    count: int,
    views: TrainingViews,
    pixels: Sequence[np.ndarray],
    first_views: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(config.seed)
    if config.random_seeds is not None:
        return seeding.random_points(config.random_seeds, rng)
    cameras = [views.cameras[i] for i in first_views]
    return seeding.points_in_masks(count, cameras, [pixels[i] for i in first_views], rng)
