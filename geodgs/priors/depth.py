"""From tracks to 3D: which of them stand still, and how far away each one is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.io.cache import Arrays, StageCache
from geodgs.priors.tracks import SPACING, Tracks

FARTHEST, _NEAREST = 100.0, 0.4  # normalised units; the sky is put at the farthest
_BACKDROP = 1.5  # without parallax, the background stands this many times as far as the subject
_STAGGER = 0.02  # of those distances: at exactly one, each renderer would find another order
_SHORTEST = 4  # views; a shorter track cannot tell whether it moves
_DRIFT, _DRIFT_PER_VIEW = 0.6, 0.025  # working px that chained flow wanders on a fixed point
_FEWEST_IN_A_BODY = 12, 45  # tracks, for a small and for a large main subject


@dataclass(frozen=True)
class Lifted:
    """One entry for each track, then one for each sighting."""

    moves: np.ndarray
    anchor: np.ndarray  # the track's middle sighting
    depth: np.ndarray  # of each sighting: measured if its track stands still, else a guess
    points: np.ndarray  # each sighting, placed at that depth


class _Rays:
    def __init__(self, tracks: Tracks, cameras: Sequence[Camera]) -> None:
        poses = np.array([camera.camera_to_world for camera in cameras])
        self.tracks, self.rotations, self.eyes = tracks, poses[:, :3, :3], poses[:, :3, 3]
        self.focal = np.array([camera.focal for camera in cameras])[tracks.view]
        self.centre = np.array([camera.principal_point for camera in cameras])[tracks.view]
        parts = zip(cameras, tracks.by_view, strict=True)
        in_camera = np.concatenate([camera.rays(tracks.xy[own]) for camera, own in parts])
        self.slopes = in_camera[:, :2]
        self.directions = self._turn(in_camera, self.rotations.transpose(0, 2, 1))
        order = np.argsort(tracks.track, kind="stable")
        self.anchor = order[tracks.lengths.cumsum() - (tracks.lengths + 1) // 2]
        # In a sighting's camera, the anchor's ray at inverse depth w is at far / w + baseline.
        own = self.anchor[tracks.track]
        self.far = self._turn(self.directions[own], self.rotations)
        baselines = self.eyes[tracks.view[own]] - self.eyes[tracks.view]
        self.baseline = self._turn(baselines, self.rotations)

    def _turn(self, vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
        parts = zip(self.tracks.by_view, matrices, strict=True)
        return np.concatenate([vectors[own] @ matrix for own, matrix in parts])

    def triangulate(self) -> tuple[np.ndarray, np.ndarray]:
        """Each track's inverse depth, and its parallax in px for a unit of inverse depth."""
        u, v = ((x[:, :2] - self.slopes * x[:, 2:]) * self.focal for x in (self.far, self.baseline))
        leverage = self.tracks.mean((v * v).sum(1))
        inverse = -self.tracks.mean((u * v).sum(1)) / (leverage + 1e-9)
        return inverse.clip(1 / FARTHEST, 1 / _NEAREST), np.sqrt(leverage)

    def reproject(self, inverse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where, and at what depth, each sighting would be if its track stood still."""
        w = inverse[self.tracks.track, None]
        point = self.far + w * self.baseline
        z = np.maximum(point[:, 2:], 1e-3)
        return point[:, :2] / z * self.focal + self.centre, (z / w)[:, 0]


def _nearby(xy: np.ndarray, known: np.ndarray, values: np.ndarray, default: float) -> np.ndarray:
    """For each of a view's sightings, the median of the nearest `known` sightings' values."""
    if known.sum() < 9:
        return np.full(len(values), default, float)
    return np.median(values[known][KDTree(xy[known]).query(xy, 9)[1]], axis=1)


def _bodies(xy: np.ndarray) -> np.ndarray:
    """Labels groups of points that touch in the picture."""
    pairs = KDTree(xy).query_pairs(2.2 * SPACING, output_type="ndarray")
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(xy), len(xy)))
    return connected_components(links, directed=False)[1]


def _find_movers(
    tracks: Tracks, still_xy: np.ndarray, miss: np.ndarray, anchor: np.ndarray
) -> Arrays:
    strays = miss > _DRIFT + _DRIFT_PER_VIEW * np.minimum(tracks.lengths, 40)
    # Flow is dragged across blank walls, where standing still explains the colours just as well.
    along_flow = tracks.colours_at(tracks.xy)
    first = along_flow[anchor][tracks.track]
    flow_error, still_error = (
        tracks.mean(np.abs(colours - first).max(1))
        for colours in (along_flow, tracks.colours_at(still_xy))
    )
    is_long = tracks.lengths >= _SHORTEST
    moves = strays & is_long & (still_error > 1.1 * flow_error + 1.5)
    telling = is_long & (moves | ~strays)
    known, says = telling[tracks.track], moves[tracks.track].astype(float)
    votes = np.concatenate([_nearby(tracks.xy[v], known[v], says[v], 0) for v in tracks.by_view])
    moves = tracks.mean(votes) > 0.35
    # Specks are tracks that slid along the outline of something still.
    in_a_body = np.zeros(len(votes))
    for own in tracks.by_view:
        if len(voted := np.flatnonzero(moves[tracks.track[own]] & (votes[own] > 0.5))):
            labels = _bodies(tracks.xy[own][voted])
            sizes = np.bincount(labels)
            in_a_body[own][voted] = sizes[labels] >= np.clip(0.15 * sizes.max(), *_FEWEST_IN_A_BODY)
    return {"moves": tracks.mean(in_a_body) > 0.35}


def _contact_depth(xy: np.ndarray, ground: KDTree, depths: np.ndarray, focal: float) -> np.ndarray:
    """A body is about as far as the nearest still things around it, which it stands on."""
    touching = np.unique(ground.query(xy, min(6, ground.n))[1])
    spread = np.abs(xy[:, None, 0] - ground.data[touching, 0]) / focal
    return np.quantile(depths[touching] * (1 + 0.7 * spread), 0.1, axis=1)


def _settle_depths(
    xy: np.ndarray, moving: np.ndarray, known: np.ndarray, depth: np.ndarray, focal: float
) -> Arrays:
    """One view's sightings whose triangulated `depth` is unsure take theirs from around them."""
    around = _nearby(xy, known, depth, CAMERA_DISTANCE)
    depth, movers = np.where(known | moving, depth, around), np.flatnonzero(moving)
    if not len(movers):
        return {"depth": depth}
    labels, ground = _bodies(xy[movers]), KDTree(xy[known])
    for label in range(labels.max() + 1):
        body = movers[labels == label]
        contact = (
            _contact_depth(xy[body], ground, around[known], focal) if ground.n else around[body]
        )
        # A body that stays about where it is triangulates near there, and then shows its shape.
        plausible = np.abs(np.log(depth[body] / contact)) < 0.25
        depth[body] = np.where(plausible & (plausible.mean() > 0.6), depth[body], contact)
    return {"depth": depth}


def lift(
    tracks: Tracks,
    cameras: Sequence[Camera],
    on_subject: np.ndarray,
    has_parallax: bool,
    cache: StageCache,
    report: Callable[[int], None],
) -> Lifted:
    """`cameras` are normalised and at the working size. Tracks `on_subject` count as moving."""
    report(0)
    rays = _Rays(tracks, cameras)
    inverse, leverage = rays.triangulate()
    if not has_parallax:  # a sphere around the camera, since a pan has no one depth axis
        length = np.linalg.norm(rays.directions[rays.anchor], axis=1)
        inverse, leverage = length / (_BACKDROP * CAMERA_DISTANCE), np.zeros(len(length))
    still_xy, depth = rays.reproject(inverse)
    miss = np.sqrt(tracks.mean(np.square(still_xy - tracks.xy).sum(1)))
    report(0)
    work = partial(_find_movers, tracks, still_xy, miss, rays.anchor)
    moves = cache.remember(work, tracks.xy, cameras, has_parallax)["moves"] | on_subject
    moving = moves[tracks.track]
    if not has_parallax:
        depth[moving] = CAMERA_DISTANCE / np.linalg.norm(rays.directions[moving], axis=1)
        depth *= 1 + np.random.default_rng(0).uniform(-_STAGGER, _STAGGER, len(moves))[tracks.track]
    else:
        # Ten times as much parallax as error, for a point at the subject's distance or its own.
        is_sure = leverage * np.maximum(inverse, 0.5 / CAMERA_DISTANCE) > 10 * (miss + 0.15)
        known = (is_sure & ~moves & (tracks.lengths >= 3))[tracks.track]
        for view, (own, camera) in enumerate(zip(tracks.by_view, cameras, strict=True)):
            report(view)
            inputs = tracks.xy[own], moving[own], known[own], depth[own], camera.fx
            depth[own] = cache.remember(partial(_settle_depths, *inputs), *inputs)["depth"]
    report(len(cameras))
    points = rays.eyes[tracks.view] + rays.directions * depth[:, None]
    return Lifted(moves, rays.anchor, depth, points)
