"""Each body's distance by triangulation: as if it stayed in one place, or travelled evenly."""

import numpy as np

from geodgs.geometry.camera import unit
from geodgs.priors.subject_points import Graph

_NOISE = 4e-4  # radians


def _sightings(graph: Graph, reach: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(2 * reach + 1, bodies, ...): the camera, the direction to the body's middle, and if seen."""
    count, eyes, bearings = graph.body.max() + 1, graph.eyes, graph.bearings
    one = np.unique(graph.body, return_index=True)[1]
    middles = unit(graph.body_means(bearings)[one])
    found = {0: (eyes[one], middles, np.ones(count))}
    for way, (here, there) in (1, graph.along.T), (-1, graph.along.T[::-1]):
        steps, following = np.zeros((count, 3)), np.full(count, -1)
        steps[graph.body[here]] = graph.body_means(bearings[there] - bearings[here], 1, here)
        pairs, links = np.unique(graph.body[here] * count + graph.body[there], return_counts=True)
        pairs = pairs[np.argsort(links)]  # a body that splits goes on as its largest part
        following[pairs // count] = pairs % count
        body, (_, bearing, seen) = np.arange(count), found[0]
        for age in range(1, reach + 1):
            bearing, seen = unit(bearing + steps[body]), seen * (following[body] >= 0)
            body = following[body]
            found[way * age] = eyes[one][body], bearing, seen
    places, directions, shown = zip(*(found[age] for age in sorted(found)), strict=True)
    return np.array(places), np.array(directions), np.array(shown)


def triangulated_depths(graph: Graph, reach: int, travels: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each point, its log depth at its body's distance, and that log's likely error.

    A body that `travels` is measured only by the camera's swerves.
    """
    places, sights, seen = _sightings(graph, reach)
    ages = np.arange(-reach, reach + 1)[:, None]
    weights = seen / (seen.sum(0) + 1e-9)
    # A body at inverse distance w lies along its own first bearing + w * baseline.
    u, v = (
        x - sights * (x * sights).sum(2, keepdims=True)
        for x in (sights[reach], places[reach] - places)
    )
    for trend in [0 * ages + 1, ages - (weights * ages).sum(0)][: 1 + travels]:
        norm = (weights * trend**2).sum(0)[:, None] + 1e-12
        u, v = (
            x - trend[..., None] * np.einsum("ab,abi->bi", weights * trend, x) / norm
            for x in (u, v)
        )
    uu, uv, vv = (np.einsum("ab,abi,abi->b", weights, *pair) for pair in ((u, u), (u, v), (v, v)))
    inverse = (-uv / (vv + 1e-12)).clip(min=1e-3)
    miss = np.maximum(uu + 2 * inverse * uv + inverse**2 * vv, 0) + _NOISE**2
    error = np.sqrt(miss / (vv + 1e-12)) / inverse * np.where(seen.sum(0) < 8, 100, 1)
    return -np.log(inverse[graph.body] * np.linalg.norm(graph.rays, axis=1)), error[graph.body]
