"""Depths at which neighbouring points of the subject stay equally far apart as it is seen turning.

Unlike triangulation, this is not misled by a part that sways or turns by itself.
"""

import numpy as np
from numba import njit
from scipy.linalg import cholesky_banded
from scipy.linalg.blas import dtbsv
from scipy.optimize import minimize
from scipy.spatial import KDTree

import geodgs.kernels.cpu.caching  # noqa: F401
from geodgs.priors.subject_points import Graph

_NEIGHBOURHOOD, _PAIRS = 3, 4  # spacings; pairs for each point
_LAGS = 4, 8, 16, 32, 64  # frames
_DRIFT = 3.5e-4  # of the long side: a track's in one frame, which grows as a random walk
_ANCHOR, _STIFFNESS = 10, (1e3, 1e4)  # of the change, against a span of 8 frames
_ITERATIONS = 60


def _spans(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Rows of two neighbours and the same two some frames later; and that number of frames."""
    rng, chosen = np.random.default_rng(0), []
    for start, points in zip(graph.starts, graph.frames, strict=False):
        near = KDTree(points.xy).query_pairs(_NEIGHBOURHOOD * points.spacing, output_type="ndarray")
        chosen.append(start + rng.permutation(near)[: _PAIRS * len(points.xy)])
    following = np.full(len(graph) + 1, -1)  # a track that ends goes to the last entry, and stays
    following[graph.along[:, 0]] = graph.along[:, 1]
    pairs, rows, lag = np.concatenate(chosen), [], 1
    while lag < _LAGS[-1]:
        following, lag = following[following], 2 * lag
        if lag in _LAGS:
            rows.append(np.c_[pairs, following[pairs]][(following[pairs] >= 0).all(1)])
    return np.concatenate(rows), np.repeat(_LAGS, [*map(len, rows)])


@njit(cache=True, fastmath=True)
def _strain(
    points: np.ndarray, roots: np.ndarray, spans: np.ndarray, units: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """A robust sum over the changes of squared length; its gradients for points and log depths.

    A change is over the `roots` of its four depths, or the subject would shrink to lessen it.
    """
    total, by_point, by_depth = 0.0, np.zeros_like(points), np.zeros_like(roots)
    for i in range(len(spans)):
        a, b, c, d = spans[i, 0], spans[i, 1], spans[i, 2], spans[i, 3]
        change, gain = 0.0, 1 / (units[i] * roots[a] * roots[b] * roots[c] * roots[d])
        for k in range(3):
            change += (points[a, k] - points[b, k]) ** 2 - (points[c, k] - points[d, k]) ** 2
        miss = gain * change
        share = 1 / (1 + miss * miss)
        total += weights[i] * (1 - share)
        slope = 2 * weights[i] * miss * share * share
        for first, second, pull in (a, b, 2 * slope * gain), (d, c, -2 * slope * gain):
            by_depth[first] -= slope * miss / 2
            by_depth[second] -= slope * miss / 2
            for k in range(3):
                by_point[first, k] += pull * (points[first, k] - points[second, k])
                by_point[second, k] -= pull * (points[first, k] - points[second, k])
    return total, by_point, by_depth


def rigid_change(
    graph: Graph, log_depths: np.ndarray, held: np.ndarray, view_angle: float
) -> np.ndarray:
    """What to add to the `log_depths`. `held` is a weight against changing each."""
    spans, lags = _spans(graph)
    a, b, c, d = graph.bearings[spans.T]
    across = np.linalg.norm(a - b, axis=1) + np.linalg.norm(c - d, axis=1) + 1e-9
    units, weights = across * _DRIFT * view_angle * np.sqrt(lags), lags / 8
    # The unknowns are whitened by the prior, or broad changes would take thousands of iterations.
    factor = cholesky_banded(graph.bands(_ANCHOR + held, _STIFFNESS), overwrite_ab=True, lower=True)

    def change_of(free: np.ndarray) -> np.ndarray:
        return dtbsv(len(factor) - 1, factor, free, lower=1, trans=1).clip(-1, 1)

    def cost(free: np.ndarray) -> tuple[float, np.ndarray]:
        depths = np.exp(log_depths + change_of(free))
        reach = graph.rays * depths[:, None]
        strain, by_point, by_depth = _strain(graph.eyes + reach, depths**0.5, spans, units, weights)
        grad = dtbsv(len(factor) - 1, factor, (by_point * reach).sum(1) + by_depth, lower=1)
        return strain + free @ free, grad + 2 * free

    options = {"maxiter": _ITERATIONS}
    return change_of(minimize(cost, 0 * held, jac=True, method="L-BFGS-B", options=options).x)
