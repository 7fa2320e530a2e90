"""`fit`, with a run folder for its cache."""

from pathlib import Path

import torch

from geodgs.capture import Capture
from geodgs.geometry.normalisation import Normalisation
from geodgs.io.cache import StageCache
from geodgs.model.scene import SceneModel
from geodgs.priors import Priors
from geodgs.progress import Reporter
from geodgs.run.record import CACHE_NAME
from geodgs.train.config import TrainConfig
from geodgs.train.fit import fit
from geodgs.train.trainer import Trainer


def new_trainer(
    capture: Capture,
    normalisation: Normalisation,
    config: TrainConfig,
    device: torch.device,
    report: Reporter,
    scratch: Path,
    resumed: tuple[SceneModel, int] | None = None,
) -> Trainer:
    cache = StageCache(scratch / CACHE_NAME)
    priors = Priors(capture, normalisation, cache, report)
    return fit(capture, priors, config, device, cache, report, resumed=resumed)


def resumed_trainer(
    capture: Capture,
    normalisation: Normalisation,
    config: TrainConfig,
    model: SceneModel,
    budget: int,
    report: Reporter,
    scratch: Path,
) -> Trainer:
    resumed = model, budget
    return new_trainer(capture, normalisation, config, model.device, report, scratch, resumed)
