"""From a capture's priors and a recipe to a trainer. Nothing here knows of run folders."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch

from geodgs.errors import GeodgsError
from geodgs.kernels.devices import free_memory
from geodgs.limits import LIMITS
from geodgs.model.corrections import Corrections
from geodgs.model.footage import FootageModel
from geodgs.model.scene import SceneModel
from geodgs.priors import Priors
from geodgs.priors.cadence import find_clock
from geodgs.render.inria import load_inria
from geodgs.train.budget import BYTES_PER_PIXEL, gaussian_budget
from geodgs.train.config import TrainConfig
from geodgs.train.footage.samples import FootageSet
from geodgs.train.samples import TrainingSet
from geodgs.train.schedule import Schedule
from geodgs.train.start.from_points import model_from_points
from geodgs.train.start.seeds import SEED_SHARE
from geodgs.train.trainer import Trainer

if TYPE_CHECKING:
    from geodgs.train.footage.trainer import FootageTrainer

type AnyTrainer = Trainer | FootageTrainer
_RESIDENT_SHARE = 0.4  # of a card's free memory, for pictures; more than that is streamed


def fit(
    priors: Priors,
    config: TrainConfig,
    device: torch.device,
    *,
    resumed: tuple[SceneModel | FootageModel, int] | None = None,
) -> AnyTrainer:
    """Starts a fit, which the caller advances with `step` and may pause between steps.

    `resumed` is the model and budget of an earlier fit, whose other state then goes to the
    trainer's `restore`.
    """
    if config.rasterizer == "inria":
        load_inria()
    capture, pictures = priors.capture, priors.pictures
    fits = pictures.nbytes < _RESIDENT_SHARE * free_memory(device)
    resident = pictures.in_memory if device.type == "cpu" else fits
    frames = [image.frame for image in capture.train]
    given = frames, pictures.planes, priors.normalisation, device, resident
    times = np.array([priors.normalisation.time(frame.time) for frame in frames])
    schedule = Schedule(config, times, moves=config.motion != "none")
    model, budget = resumed or (None, 0)
    if config.lifespan_reach and not isinstance(model, SceneModel):
        return _fit_footage(priors, schedule, config, FootageSet(*given, config), model)
    samples = TrainingSet(*given)
    if isinstance(model, SceneModel):
        return Trainer(model, budget, samples, priors, schedule, config)
    if not (covered := samples.covered_pixels):
        raise GeodgsError("every training picture is wholly transparent")
    free = free_memory(device) - BYTES_PER_PIXEL * pictures.largest_area
    count = round(SEED_SHARE * gaussian_budget(config, covered, 1, free))
    with _seeded(config.seed):
        model = model_from_points(config, priors, samples, count, schedule.window(0))
    model.corrections = _corrections(config, len(frames))
    budget = gaussian_budget(config, covered, _scene_in_views(model, samples), free)
    budget = min(budget, LIMITS["Gaussians"])
    return Trainer(model.to(device), budget, samples, priors, schedule, config)


def _fit_footage(
    priors: Priors,
    schedule: Schedule,
    config: TrainConfig,
    samples: FootageSet,
    model: FootageModel | None,
) -> "FootageTrainer":
    # These are slow to import, and a dataset does without.
    from geodgs.train.footage.start import first_model
    from geodgs.train.footage.trainer import FootageTrainer
    from geodgs.train.rig.start import first_rig_model
    from geodgs.train.rig.trainer import RigTrainer

    capture = priors.capture
    with _seeded(config.seed):
        if model is None and capture.rig:
            model = first_rig_model(config, priors)
        elif model is None:
            model = first_model(config, priors)
            model.corrections = _corrections(config, len(capture.train))
            model.clock = torch.from_numpy(find_clock(capture.frames, priors.normalisation))
    kind = RigTrainer if capture.rig else FootageTrainer
    return kind(model.to(samples.device), samples, priors, schedule, config)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _corrections(config: TrainConfig, frames: int) -> Corrections | None:
    return Corrections(frames) if config.pose_rate or config.exposure_rate else None


def _scene_in_views(model: SceneModel, samples: TrainingSet) -> float:
    """1 if every picture shows the whole scene, 2 if each shows half, and so on."""
    points = model.gaussians["position"].detach().T[:: len(model) // 5000 + 1].cpu().numpy()
    cameras = samples.cameras[:: max(len(samples.cameras) // 16, 1)]
    shares = [camera.sees(*camera.project(points)).mean() for camera in cameras]
    return 1 / max(float(np.mean(shares)), 0.05)
