"""The first Gaussians."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from pydantic import PositiveInt
from scipy.spatial import KDTree
from torch import Tensor

from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.geometry.rotations import IDENTITY
from geodgs.model.config import ModelConfig, Settings
from geodgs.model.scene import gaussian_rows
from geodgs.render.shading import SH_DC

SEED_SHARE = 0.25  # of the budget
_RANDOM_REACH = 1.3
_CANDIDATES = 200_000
_VOTERS = 16
_AGREEMENT = 0.8


class SeedSettings(Settings):
    """Seeds"""

    random_seeds: PositiveInt | None = 150_000
    """Random points, where the source has none. With null, seeds fill the pictures' outlines."""


def random_points(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) positions and colours."""
    return rng.uniform(-_RANDOM_REACH, _RANDOM_REACH, (count, 3)), np.full((count, 3), 0.5)


def _vote(
    points: np.ndarray, cameras: Sequence[Camera], pixels: Sequence[np.ndarray], voters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The share of the voting pictures in which each point is opaque, and its mean colour there."""
    votes, seen, colour = np.zeros(len(points)), np.zeros(len(points)), np.zeros_like(points)
    for i in voters:
        places, depths = cameras[i].project(points)
        inside = cameras[i].sees(places, depths)
        columns, rows = (places * inside[:, None]).astype(int).T
        rgba = pixels[i][rows, columns]
        covered = inside & (rgba[:, 3] > 32)
        seen += inside
        votes += covered
        colour += rgba[:, :3] * covered[:, None]
    agreement = votes / np.maximum(seen, 0.75 * len(voters))
    return agreement, colour / np.maximum(votes[:, None], 1) / 255


def are_in_outlines(
    points: np.ndarray,
    cameras: Sequence[Camera],
    pixels: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> np.ndarray:
    return _vote(points, cameras, pixels, rng.permutation(len(cameras))[:_VOTERS])[0] >= _AGREEMENT


def points_in_outlines(
    count: int, cameras: Sequence[Camera], pixels: Sequence[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Positions that most views see inside the subject's outline, with their mean colours.

    The subject moves, so no view has a veto. Opaque pictures agree on all that they share.
    """
    voters = rng.permutation(len(cameras))[:_VOTERS]
    half_view = max(max(c.width / c.fx, c.height / c.fy) for c in cameras) / 2
    high = np.full(3, 1.2 * CAMERA_DISTANCE * min(half_view, 1))
    low = -high
    for _ in range(2):  # the second pass looks only where the first found something
        points = rng.uniform(low, high, (max(_CANDIDATES, 2 * count), 3))
        agreement, colours = _vote(points, cameras, pixels, voters)
        kept = np.flatnonzero(agreement >= min(_AGREEMENT, np.sort(agreement)[-100]))
        margin = 0.03 * (high - low)
        low, high = points[kept].min(0) - margin, points[kept].max(0) + margin
    kept = kept[:count]
    return points[kept], colours[kept]


def first_gaussians(
    config: ModelConfig,
    points: np.ndarray,
    colours: np.ndarray,
    sigmas: np.ndarray | None = None,
    opacity: float = 0.1,
) -> dict[str, Tensor]:
    """Faint spheres, by default each as wide as the gap to its neighbours."""
    if sigmas is None:
        gaps = np.nan_to_num(KDTree(points).query(points, k=4)[0][:, 1:], posinf=1)
        sigmas = np.sqrt(np.square(gaps).mean(1) + 1e-7)
    rows = gaussian_rows(config, [config.appearance])
    gaussians = {name: torch.zeros(size, len(points)) for name, size in rows.items()}
    values = {
        "position": points.T,
        "rotation": np.array(IDENTITY[config.rotation])[:, None],
        "log_scale": np.log(sigmas),
        f"{config.appearance}_opacity_logit": math.log(opacity / (1 - opacity)),
        f"{config.appearance}_sh_dc": (colours.T - 0.5) / SH_DC,
    }
    for name, value in values.items():
        gaussians[name] += torch.tensor(value)
    return gaussians
