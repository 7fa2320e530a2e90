"""Fitting the deformation to the moving tracks, which is quick, since nothing is rendered."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from geodgs.geometry.camera import Camera
from geodgs.geometry.rotations import dot
from geodgs.io.cache import StageCache
from geodgs.kernels.fused import Rows, fused
from geodgs.model.scene import SceneModel
from geodgs.priors.depth import Lifted
from geodgs.priors.tracks import Tracks
from geodgs.render import View
from geodgs.train.config import TrainConfig
from geodgs.train.features import SharedFeatures
from geodgs.train.optimiser import Optimiser

_NEIGHBOURS = 8
_REBIND_EVERY = 200
_SAVE_SECONDS = 15
_DEPTH_WEIGHT, _RIGIDITY_WEIGHT = 0.02, 0.2


def canonical_points(tracks: Tracks, lifted: Lifted) -> np.ndarray:
    """Where each moving track would be in one chosen view; the other tracks' rows mean nothing.

    Working outwards from that view, a new track takes the displacement of its neighbours.
    """
    moving = lifted.moves[tracks.track]
    counts = np.array([moving[own].sum() for own in tracks.by_view])
    from_middle = np.abs(np.linspace(-1, 1, len(counts)))
    first = int(np.argmax(counts / max(counts.max(), 1) - 0.5 * from_middle))
    canonical = np.full((len(lifted.moves), 3), np.nan)
    for view in [*range(first, len(counts)), *range(first - 1, -1, -1)]:
        own = tracks.by_view[view]
        ids, points = tracks.track[own][moving[own]], lifted.points[own][moving[own]]
        is_new = np.isnan(canonical[ids, 0])
        shifts = np.zeros((is_new.sum(), 3))
        if (~is_new).sum() >= _NEIGHBOURS:
            gaps, nearest = KDTree(points[~is_new]).query(points[is_new], _NEIGHBOURS)
            shifts = np.median((canonical[ids] - points)[~is_new][nearest], axis=1)
            shifts[gaps[:, 0] > 0.15 * lifted.depth[own][moving[own]][is_new]] = 0  # another body
        canonical[ids[is_new]] = points[is_new] + shifts
    return canonical


@fused
def _track_error(
    position: Rows, seen: Rows, world_to_camera: Rows, *, depth_weight: float
) -> list[Rows]:
    """`seen` is a slope in x and y, and a guess at the depth. Errors are in scene units."""
    x, y, z = (
        dot(world_to_camera[4 * i :][:3], position) + world_to_camera[4 * i + 3] for i in range(3)
    )
    # The distance from the ray, scaled so that nearing the camera gains nothing.
    zoom = seen[2] / z.clamp_min(0.5 * seen[2])
    off_ray = (((x - seen[0] * z) ** 2 + (y - seen[1] * z) ** 2) * zoom**2 + 1e-5).sqrt()
    return [[off_ray + depth_weight * ((z - seen[2]) ** 2 + 0.01).sqrt()]]


def fit_first_motion(
    model: SceneModel,
    config: TrainConfig,
    sightings: Sequence[tuple[np.ndarray, np.ndarray]],
    cameras: Sequence[Camera],
    times: np.ndarray,
    cache: StageCache,
    report: Callable[[int, int], None],
) -> None:
    """Each Gaussian of `model` is a track. A view's sightings are indices and `seen` rows."""
    device, field = model.device, model.deformation
    assert field is not None
    batches: list[tuple[Tensor, ...]] = [
        (
            torch.tensor(indices, device=device),
            torch.tensor(seen, dtype=torch.float32, device=device),
            View.of(camera, device).world_to_camera.flatten(),
            torch.tensor([t], dtype=torch.float32, device=device),
        )
        for (indices, seen), camera, t in zip(sightings, cameras, times, strict=True)
        if len(indices)
    ]
    recipe = config.replace(
        position_rate=4e-3, position_decay=0.1, network_rate=2e-3, network_decay=0.05
    )
    optimiser, features = Optimiser(model, recipe, extent=1), SharedFeatures(model)
    group, rng = config.views_per_encoding, np.random.default_rng(config.seed)
    groups = round(config.track_steps * config.steps / group)
    steps = groups * group
    typical = float(np.mean([len(batch[0]) for batch in batches]))
    field.bind(model.gaussians)
    order = [batches[rng.integers(len(batches))] for _ in range(steps)]
    inputs = config, cameras, times, *(rows for sighting in sightings for rows in sighting)
    first, saved = 0, time.monotonic()
    if arrays := cache.read(*inputs):
        first, state = int(arrays.pop("step")), {k: torch.tensor(v) for k, v in arrays.items()}
        model.load({name: rows for name, rows in state.items() if "/" not in name})
        optimiser.restore(state)
    for step in range(first, steps):
        if step % group == 0 and time.monotonic() - saved >= _SAVE_SECONDS:
            state = model.tensors() | optimiser.tensors()
            cache.write({k: v.cpu().numpy() for k, v in state.items()} | {"step": step}, *inputs)
            saved = time.monotonic()
        report(step, steps)
        indices, seen, world_to_camera, t = order[step]
        deformed = model.deform(features.get(), t)
        (errors,) = _track_error(
            deformed.position.index_select(1, indices),
            seen,
            world_to_camera,
            depth_weight=_DEPTH_WEIGHT,
        )
        loss = errors.sum() / typical
        if deformed.nodes is not None:
            loss = loss + _RIGIDITY_WEIGHT * field.strain(deformed.nodes)
        loss.backward()
        if (step + 1) % group == 0:
            features.backpropagate()
        progress = step / steps
        optimiser.step(lambda final_share, progress=progress: final_share ** (progress**2), step)  # type: ignore[misc]
        if (step + 1) % (group * max(_REBIND_EVERY // group, 1)) == 0 and progress < 0.7:
            field.bind(model.gaussians)
