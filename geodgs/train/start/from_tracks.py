"""The first model for a video."""

import numpy as np
import torch

from geodgs.io.cache import StageCache
from geodgs.model.scene import SceneModel
from geodgs.priors import Priors
from geodgs.priors.tracks import SPACING
from geodgs.progress import Progress, Reporter
from geodgs.train.config import TrainConfig
from geodgs.train.samples import TrainingSet
from geodgs.train.start.first_motion import canonical_points, fit_first_motion
from geodgs.train.start.seeds import first_gaussians

_FIRST_OPACITY = 0.4
_MOST_TRACKS = 12_000  # moving ones
_FEWEST_TRACKS = 30  # fewer are taken for flow errors in a still scene


def _pick(
    candidates: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """At most `count` of the indices where `candidates` holds, the heavier the likelier."""
    indices = np.flatnonzero(candidates)
    return np.sort(
        indices[np.argsort(rng.exponential(size=len(indices)) / weights[indices])[:count]]
    )


def model_from_tracks(
    config: TrainConfig,
    priors: Priors,
    samples: TrainingSet,
    count: int,
    cache: StageCache,
    report: Reporter,
) -> SceneModel:
    tracks, cameras, lifted = priors.tracks, priors.track_cameras, priors.depth
    on_subject = priors.tracks_on_subject
    rng = np.random.default_rng(config.seed)
    moving = _pick(
        lifted.moves & (tracks.lengths > 1), tracks.lengths, min(count, _MOST_TRACKS), rng
    )
    if len(moving) < _FEWEST_TRACKS:
        moving = moving[:0]
    moving = moving[np.argsort(~on_subject[moving], kind="stable")]
    subject_count = int(on_subject[moving].sum())
    still = _pick(~lifted.moves, np.sqrt(tracks.lengths), count, rng)
    colours = tracks.colours_at(tracks.xy)[lifted.anchor, :3] / 255
    sigmas = 0.5 * SPACING * lifted.depth[lifted.anchor] / cameras[0].fx
    for chosen, among in (moving, lifted.moves), (still, ~lifted.moves):  # fewer must cover more
        sigmas[chosen] *= np.sqrt(
            tracks.lengths[among].sum() / max(tracks.lengths[chosen].sum(), 1)
        )

    def seeds(ids: np.ndarray, points: np.ndarray) -> dict[str, torch.Tensor]:
        return first_gaussians(config, points[ids], colours[ids], sigmas[ids], _FIRST_OPACITY)

    background = seeds(still, lifted.points[lifted.anchor])
    if not len(moving) or config.motion == "none":
        frozen = seeds(np.concatenate([moving, still]), lifted.points[lifted.anchor])
        model = SceneModel(config.replace(motion="none"), frozen).to(samples.device)
        if priors.subject_masks is not None:
            model.mark_subject(subject_count)
        return model

    model = SceneModel(config, seeds(moving, canonical_points(tracks, lifted))).to(samples.device)
    place = np.full(len(tracks.lengths), -1)
    place[moving] = np.arange(len(moving))
    sightings = []
    for own, camera in zip(tracks.by_view, cameras, strict=True):
        indices = place[tracks.track[own]]
        slopes = camera.rays(tracks.xy[own])[:, :2]
        seen = np.vstack([slopes.T, lifted.depth[own]])
        sightings.append((indices[indices >= 0], seen[:, indices >= 0]))
    fit_first_motion(
        model,
        config,
        sightings,
        cameras,
        samples.times,
        cache,
        lambda *step: report(Progress("motion", *step)),
    )
    for name, rows in background.items():
        joined = torch.cat([model.gaussians[name].detach(), rows.to(samples.device)], dim=1)
        model.gaussians[name] = torch.nn.Parameter(joined)
    if priors.subject_masks is not None:
        model.mark_subject(subject_count)
    return model
