"""The first model for a video."""

from collections.abc import Sequence

import numpy as np
import torch

from geodgs.io.cache import StageCache
from geodgs.model.scene import SceneModel
from geodgs.priors.depth import lift
from geodgs.priors.tracks import SPACING, follow_points
from geodgs.progress import Progress, Reporter
from geodgs.train.config import TrainConfig
from geodgs.train.start.first_motion import canonical_points, fit_first_motion
from geodgs.train.start.seeds import first_gaussians
from geodgs.train.views import TrainingViews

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
    views: TrainingViews,
    pixels: Sequence[np.ndarray],
    masks: Sequence[np.ndarray] | None,
    has_parallax: bool,
    count: int,
    cache: StageCache,
    report: Reporter,
) -> SceneModel:
    tracks = follow_points(pixels, cache, lambda done: report(Progress("flow", done, len(pixels))))
    height, width = tracks.pictures[0].shape[:2]
    cameras = [camera.resized(width, height) for camera in views.cameras]
    on_subject = np.full(len(tracks.lengths), views.has_alpha)
    if masks is not None:
        places = (tracks.xy * np.divide(masks[0].shape[::-1], (width, height))).astype(int)
        inside = [
            mask[places[own, 1], places[own, 0]]
            for mask, own in zip(masks, tracks.by_view, strict=True)
        ]
        on_subject = tracks.mean(np.concatenate(inside)) > 127
    lifted = lift(
        tracks,
        cameras,
        on_subject,
        has_parallax,
        cache,
        lambda done: report(Progress("depth", done, len(pixels))),
    )

    rng = np.random.default_rng(config.seed)
    moving = _pick(
        lifted.moves & (tracks.lengths > 1), tracks.lengths, min(count, _MOST_TRACKS), rng
    )
    if len(moving) < _FEWEST_TRACKS:
        moving = moving[:0]
    moving = moving[np.argsort(~on_subject[moving], kind="stable")]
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
        return SceneModel(config.replace(motion="none"), frozen).to(views.device)

    model = SceneModel(config, seeds(moving, canonical_points(tracks, lifted))).to(views.device)
    place = np.full(len(tracks.lengths), -1)
    place[moving] = np.arange(len(moving))
    sightings = []
    for own, camera in zip(tracks.by_view, cameras, strict=True):
        indices = place[tracks.track[own]]
        slopes = (tracks.xy[own] - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
        seen = np.vstack([slopes.T, lifted.depth[own]])
        sightings.append((indices[indices >= 0], seen[:, indices >= 0]))
    fit_first_motion(
        model,
        config,
        sightings,
        cameras,
        views.times,
        cache,
        lambda *step: report(Progress("motion", *step)),
    )
    for name, rows in background.items():
        joined = torch.cat([model.gaussians[name].detach(), rows.to(views.device)], dim=1)
        model.gaussians[name] = torch.nn.Parameter(joined)
    if masks is not None:
        model.subject_count = int(on_subject[moving].sum())
    return model
