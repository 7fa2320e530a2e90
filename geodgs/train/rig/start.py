"""A rig's first model: one background for all cameras, and the subject's cohorts."""

from functools import partial

import cv2
import numpy as np
import torch

from geodgs.io.cache import digest
from geodgs.io.lazy_arrays import LazyArrays
from geodgs.io.threads import each_frame
from geodgs.model.corrections import Corrections, camera_columns
from geodgs.model.footage import FootageModel
from geodgs.priors import Priors
from geodgs.priors.layers import Layer, Layers
from geodgs.priors.rig.stereo import depth_grid, match_plates
from geodgs.priors.rig.views import Views
from geodgs.train.config import TrainConfig
from geodgs.train.footage.births import all_cohorts
from geodgs.train.footage.seeds import static_seeds
from geodgs.train.footage.start import model_of
from geodgs.train.rig.subject import RigBirths


def _views(priors: Priors) -> Views:
    capture, cameras, pictures = priors.capture, priors.cameras, priors.pictures
    assert capture.rig
    frames = [image.frame for image in capture.train]
    blank = LazyArrays(
        len(frames), lambda i: np.zeros((cameras[i].height, cameras[i].width), np.uint8)
    )
    times = np.array([frame.time for frame in frames]), np.array(capture.rig.moments)
    return Views(cameras, pictures.pixels, pictures.masks or blank, camera_columns(frames), *times)


def first_rig_model(config: TrainConfig, priors: Priors) -> FootageModel:
    views, report, remember = _views(priors), priors.report, priors.cache.remember
    origin = digest(priors.capture.origin(), [image.frame for image in priors.capture.train])
    groups = each_frame("load", len(views.by_camera), views.plates, report)
    plates = [plate for group in groups for plate in group]
    matched = remember(partial(match_plates, plates, report), origin, "stereo")
    depths = [depth_grid(plate.camera, matched[str(i)]) for i, plate in enumerate(plates)]
    gains = np.exp(matched["log_gains"]) if config.exposure_rate else np.ones((len(groups), 3))

    pixels = [cv2.transform(p.rgba, np.diag([*1 / gains[p.owner], 1])) for p in plates]
    background = Layer([], depths)
    layers = Layers(background, background, [plate.hidden for plate in plates], True)
    given = [plate.camera for plate in plates], pixels, layers, config.background_pixels
    still = static_seeds(*given, np.random.default_rng(config.seed), report, stride=1)

    subject = {}
    if priors.pictures.masks and config.motion != "none":
        fixed = {
            p.owner: d for p, d in zip(plates, depths, strict=True) if len(groups[p.owner]) == 1
        }
        births, count = RigBirths(config, views, fixed, gains), len(views.moments)
        recipe = origin, config.subject_pixels, config.lifespan_reach, gains
        surfaces = each_frame(
            "depth", count, lambda i: remember(partial(births.surface, i), *recipe, i), report
        )
        subject = all_cohorts(count, partial(births.cohort, surfaces=surfaces), report)
    model = model_of(config, subject, still)
    model.corrections = Corrections(len(gains))
    model.corrections.log_gain.data = torch.tensor(np.log(gains).T.copy(), dtype=torch.float32)
    return model
