"""From a capture and a recipe to a trainer at its first step."""

from collections.abc import Sequence

import numpy as np
import torch

from geodgs.capture import Capture
from geodgs.capture.normalisation import Normalisation
from geodgs.capture.types import read_pixels
from geodgs.errors import GeodgsError
from geodgs.model.corrections import Corrections
from geodgs.model.scene import SceneModel
from geodgs.progress import Reporter
from geodgs.render.inria import load_inria
from geodgs.train import seeding
from geodgs.train.budget import BYTES_PER_PIXEL, free_memory, gaussian_budget
from geodgs.train.config import TrainConfig
from geodgs.train.schedule import Schedule
from geodgs.train.trainer import Trainer
from geodgs.train.views import TrainingViews

_RESIDENT_SHARE = 0.4  # of a card's free memory, for pictures; more than that is streamed


def _scene_in_views(model: SceneModel, views: TrainingViews) -> float:
    """1 if every picture shows the whole scene, 2 if each shows half, and so on."""
    points = model.gaussians["position"].detach().T[:: len(model) // 5000 + 1].cpu().numpy()
    cameras = views.cameras[:: max(len(views.cameras) // 16, 1)]
    shares = [seeding.project_points(points, camera)[0].mean() for camera in cameras]
    return 1 / max(float(np.mean(shares)), 0.05)


class _Pictures:
    def __init__(
        self,
        capture: Capture,
        normalisation: Normalisation,
        config: TrainConfig,
        device: torch.device,
    ) -> None:
        if config.rasterizer == "inria":
            load_inria()
        self.pixels = read_pixels(capture.train)
        # Masks take effect through the tracks, which tell the subject's Gaussians from the rest.
        masks = [
            shot.subject(*rgba.shape[1::-1])
            for shot, rgba in zip(capture.train, self.pixels, strict=True)
            if shot.subject and config.track_steps
        ]
        self.masks = masks or None
        fits = 1.25 * sum(p.nbytes for p in self.pixels) < _RESIDENT_SHARE * free_memory(device)
        resident = fits or device.type == "cpu"
        frames = [shot.frame for shot in capture.train]
        self.views = TrainingViews(frames, self.pixels, self.masks, normalisation, device, resident)


def resumed_trainer(
    capture: Capture,
    normalisation: Normalisation,
    config: TrainConfig,
    model: SceneModel,
    budget: int,
) -> Trainer:
    views = _Pictures(capture, normalisation, config, model.device).views
    return Trainer(model, views, Schedule(config, views.times), budget)


def new_trainer(
    capture: Capture,
    normalisation: Normalisation,
    config: TrainConfig,
    device: torch.device,
    report: Reporter = lambda progress: None,
) -> Trainer:
    pictures = _Pictures(capture, normalisation, config, device)
    views, pixels = pictures.views, pictures.pixels
    schedule = Schedule(config, views.times)
    covered = float(np.mean([np.count_nonzero(rgba[..., 3]) for rgba in pixels]))
    if not covered:
        raise GeodgsError("every training picture is wholly transparent")
    free = free_memory(device) - BYTES_PER_PIXEL * max(rgba.size // 4 for rgba in pixels)
    count = round(seeding.SEED_SHARE * gaussian_budget(config, covered, 1, free))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        if config.track_steps and capture.is_sequence:
            from geodgs.train.footage.start import model_from_tracks

            has_parallax = capture.camera_motion in ("posed", "moving")
            model = model_from_tracks(
                config, views, pixels, pictures.masks, has_parallax, count, report
            )
        else:
            seeds = _seeds(capture, normalisation, config, count, views, pixels, schedule.window(0))
            model = SceneModel(config, seeding.first_gaussians(config, *seeds))
    if config.pose_rate or config.exposure_rate:
        model.corrections = Corrections(len(pixels))
    budget = gaussian_budget(config, covered, _scene_in_views(model, views), free)
    return Trainer(model.to(device), views, schedule, budget)


def _seeds(
    capture: Capture,
    normalisation: Normalisation,
    config: TrainConfig,
    count: int,
    views: TrainingViews,
    pixels: Sequence[np.ndarray],
    first_views: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    rng, points, colours = np.random.default_rng(config.seed), capture.points, capture.point_colours
    if points is not None and colours is not None and len(points) >= 50 and not views.has_alpha:
        chosen = rng.permutation(len(points))[: 2 * count]
        return (points[chosen] - normalisation.origin) / normalisation.scale, colours[chosen]
    if config.random_seeds is not None:
        return seeding.random_points(config.random_seeds, rng)
    cameras = [views.cameras[i] for i in first_views]
    return seeding.points_in_masks(count, cameras, [pixels[i] for i in first_views], rng)
