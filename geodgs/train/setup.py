"""From a capture and a recipe to a trainer at its first step."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from geodgs.capture import Capture
from geodgs.errors import GeodgsError
from geodgs.geometry.normalisation import Normalisation
from geodgs.io.cache import StageCache
from geodgs.limits import LIMITS
from geodgs.model.corrections import Corrections
from geodgs.model.scene import SceneModel
from geodgs.progress import Reporter
from geodgs.render.inria import load_inria
from geodgs.run.record import CACHE_NAME
from geodgs.train.budget import BYTES_PER_PIXEL, free_memory, gaussian_budget
from geodgs.train.config import TrainConfig
from geodgs.train.picture_store import LazyArrays, PictureStore
from geodgs.train.schedule import Schedule
from geodgs.train.start import seeds as seeding
from geodgs.train.trainer import Trainer
from geodgs.train.views import TrainingViews

_RESIDENT_SHARE = 0.4  # of a card's free memory, for pictures; more than that is streamed


def _scene_in_views(model: SceneModel, views: TrainingViews) -> float:
    """1 if every picture shows the whole scene, 2 if each shows half, and so on."""
    points = model.gaussians["position"].detach().T[:: len(model) // 5000 + 1].cpu().numpy()
    cameras = views.cameras[:: max(len(views.cameras) // 16, 1)]
    shares = [seeding.project_points(points, camera)[0].mean() for camera in cameras]
    return 1 / max(float(np.mean(shares)), 0.05)


def _load(
    capture: Capture,
    normalisation: Normalisation,
    config: TrainConfig,
    device: torch.device,
    report: Reporter,
    cache: StageCache,
) -> tuple[PictureStore, TrainingViews]:
    if config.rasterizer == "inria":
        load_inria()
    # Masks take effect through the tracks, which tell the subject's Gaussians from the rest.
    pictures = PictureStore(capture, bool(config.track_steps), cache, report)
    fits = pictures.nbytes < _RESIDENT_SHARE * free_memory(device)
    resident = pictures.in_memory if device.type == "cpu" else fits
    frames = [image.frame for image in capture.train]
    return pictures, TrainingViews(frames, pictures.planes, normalisation, device, resident)


def resumed_trainer(
    capture: Capture,
    normalisation: Normalisation,
    config: TrainConfig,
    model: SceneModel,
    budget: int,
    report: Reporter = lambda progress: None,
    scratch: Path | None = None,
) -> Trainer:
    cache = StageCache(scratch and scratch / CACHE_NAME)
    _, views = _load(capture, normalisation, config, model.device, report, cache)
    return Trainer(model, views, Schedule(config, views.times), budget)


def new_trainer(
    capture: Capture,
    normalisation: Normalisation,
    config: TrainConfig,
    device: torch.device,
    report: Reporter = lambda progress: None,
    scratch: Path | None = None,
) -> Trainer:
    """The folder `scratch` takes the tracks, and pictures that do not fit in memory."""
    cache = StageCache(scratch and scratch / CACHE_NAME)
    pictures, views = _load(capture, normalisation, config, device, report, cache)
    pixels, covered = pictures.pixels, views.covered_pixels
    schedule = Schedule(config, views.times)
    if not covered:
        raise GeodgsError("every training picture is wholly transparent")
    free = free_memory(device) - BYTES_PER_PIXEL * pictures.largest_area
    count = round(seeding.SEED_SHARE * gaussian_budget(config, covered, 1, free))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        if config.track_steps and capture.is_sequence:
            from geodgs.train.start.from_tracks import model_from_tracks

            has_parallax = capture.camera_motion in ("posed", "moving")
            model = model_from_tracks(
                config, views, pixels, pictures.masks, has_parallax, count, cache, report
            )
        else:
            seeds = _seeds(capture, normalisation, config, count, views, pixels, schedule.window(0))
            model = SceneModel(config, seeding.first_gaussians(config, *seeds))
    if config.pose_rate or config.exposure_rate:
        model.corrections = Corrections(len(pixels))
    budget = gaussian_budget(config, covered, _scene_in_views(model, views), free)
    return Trainer(model.to(device), views, schedule, min(budget, LIMITS["Gaussians"]))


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
    chosen_pixels = LazyArrays(len(cameras), lambda i: pixels[first_views[i]])
    return seeding.points_in_masks(count, cameras, chosen_pixels, rng)
