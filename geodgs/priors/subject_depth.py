"""The subject's depth, from one robust fit over its tracks.

A point's log depth is the sum of three parts: a guess from the outline, its body's distance, and
the shape that is measured beyond the guess. The last two are fitted in turn, and then refined so
that the body is locally rigid.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.io.threads import each_frame
from geodgs.priors.depth import Measured, Scene
from geodgs.priors.grids import Grid, scattered
from geodgs.priors.subject_evidence import Evidence, gather_evidence
from geodgs.priors.subject_points import Graph, follow_points
from geodgs.priors.subject_rigidity import rigid_change
from geodgs.priors.subject_shape import Motion, guessed_shape
from geodgs.progress import Reporter

# Errors and tolerances are in log depth. A link's weight says over how many frames it averages.
_CONTACT_ERROR = 0.03  # it has a weight of 1, which no triangulation exceeds
_SUNK, _ANCHOR, _RIGID, _SAME_SIZE = 3.0, 0.001, 300.0, 60.0
_FLYING, _PROVING_ERROR = 0.25, 0.2
_TOLERANCES = 0.4, 0.2, 0.1, 0.05, 0.05  # one for each round of reweighting
# Weights for the shape, of which the guess has 1.
_MOST_PARALLAX, _SOLE, _PRIOR, _SMOOTH, _STEADY = 100.0, 10.0, 60.0, 3.0, 30_000.0
_SMOOTH_IN_FLIGHT, _SHAPE_ROUNDS = 300.0, 3
_CLEARANCE = 0.02  # whatever else is said, a body as a whole is before its background
_HELD, _PLANTED = 1e4, 0.02
_SOLE_TOLERANCE = 0.1  # of a body's size


def _flight(found: Evidence) -> float:
    """1 if both triangulations put the subject well before the ground below it: it is held up."""
    (staying, first), (travelling, second) = found.staying, found.travelling
    doubt = np.max([first, second, np.abs(staying - travelling)], axis=0)
    sure = np.isfinite(found.contact) / (1 + (doubt / _PROVING_ERROR) ** 4)
    gaps = np.nan_to_num(found.contact - np.maximum(staying, travelling)).clip(-1, 1)
    gap = sure @ gaps / (sure.sum() + 0.2 * len(sure))
    return 1 - 1 / (1 + (max(gap, 0) / _FLYING) ** 8)


def _distances(graph: Graph, found: Evidence, shape: np.ndarray, has_parallax: bool) -> np.ndarray:
    behind, flight = found.background - shape, _flight(found)
    anchor = behind - 0.3 if has_parallax else np.minimum(behind - 0.1, np.log(CAMERA_DISTANCE))
    contact, (staying, _) = found.contact - shape[found.foot], found.staying
    targets = np.array([contact, staying, found.travelling[0], found.prior - shape, behind, anchor])
    trust, targets = np.isfinite(targets) * 1.0, np.nan_to_num(targets)
    trust[0] *= 1 - flight
    for row, (distance, error) in enumerate([found.staying, found.travelling], 1):
        is_possible = distance < graph.body_means(behind) + 0.1
        trust[row] = is_possible * (1 + 10 * flight) / (1 + (error / _CONTACT_ERROR) ** 2)
    trust[3] *= found.prior_trust
    weights = trust * [[1], [0.01 + flight], [0.01 + flight], [1], [0], [_ANCHOR]]
    for tolerance in _TOLERANCES:
        fitted = graph.solve(targets, weights, (_RIGID, _SAME_SIZE), found.change)
        trust[4] = fitted > behind
        weights[:5] = trust[:5] / (1 + ((targets[:5] - fitted) / (tolerance + 0.2 * flight)) ** 2)
        weights[0] *= np.where(fitted > contact, _SUNK, 1)  # a body may jump, but does not sink
        # One that keeps pace with the camera also seems to stay, at quite another distance.
        weights[1] /= 1 + (1 - flight) * ((staying - fitted) / _TOLERANCES[-1]) ** 2
    return fitted


def _shape(
    graph: Graph, found: Evidence, motion: Motion, distances: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    """A better `shape`: averaged over so long that a body's swaying cancels."""
    (first, second), seen = graph.along.T, motion.parallax(found.guess + distances + shape)
    targets, weights = np.zeros((2, 4, len(graph)))
    weights[0] = 1
    targets[1, first] = shape[first] + seen.correction
    weights[1, first] = seen.weight.clip(max=_MOST_PARALLAX)
    targets[2] = np.nan_to_num(found.sole - distances)
    lift = (targets[2] - shape) / (_SOLE_TOLERANCE * motion.sizes)
    weights[2] = _SOLE * np.isfinite(found.sole) / (1 + lift**2) ** 2
    targets[3], weights[3] = np.nan_to_num(found.prior - distances), _PRIOR * found.prior_trust
    targets[3] -= graph.body_means(targets[3], found.prior_trust)
    change = seen.rigidity * (seen.change - found.guess[second] + found.guess[first])
    change -= graph.body_means(change, 1, second)
    steady = _STEADY * (0.003 + seen.rigidity) / (1 + 30 * found.prior_trust.max())
    smooth = _SMOOTH + _SMOOTH_IN_FLIGHT * _flight(found)
    shape, limit = graph.solve(targets, weights, (smooth, steady), change), motion.deepest
    return limit * np.tanh((shape - graph.body_means(shape)) / limit)


def _rigid(
    scene: Scene, graph: Graph, found: Evidence, motion: Motion, fitted: np.ndarray
) -> np.ndarray:
    """A change to what was `fitted`. Soles stay on the ground, and a prior keeps its say."""
    held = _HELD * ((np.abs(found.sole - fitted) < _PLANTED) + found.prior_trust)
    camera, limit = scene.cameras[0], motion.deepest
    view_angle = max(camera.width, camera.height) / camera.fx
    return limit * np.tanh(rigid_change(graph, found.guess + fitted, held, view_angle) / limit)


def subject_depths(
    scene: Scene, still: Sequence[Grid], priors: Mapping[int, Measured], report: Reporter
) -> list[Grid]:
    """A map for each frame, which is NaN if the subject is absent. Some frames have `priors`."""
    assert scene.subject_flows
    cameras, masks = scene.cameras, scene.masks
    guesses = each_frame(
        "depth", len(cameras), lambda i: guessed_shape(cameras[i], masks[i], scene.up), report
    )
    graph = Graph(follow_points(masks, scene.subject_flows), cameras)
    fitted = shape = np.zeros(len(graph))
    if len(graph):
        found = gather_evidence(scene, graph, guesses, still, priors, report)
        distances = _distances(graph, found, shape, scene.has_parallax)
        motion = Motion(graph, scene.up, _flight(found))
        for _ in range(_SHAPE_ROUNDS if len(graph.along) else 0):
            shape = _shape(graph, found, motion, distances, shape)
        fitted = shape + _distances(graph, found, shape, scene.has_parallax)
        fitted += _rigid(scene, graph, found, motion, fitted)
        fitted -= (graph.body_means(fitted - found.background) + _CLEARANCE).clip(min=0)
    maps, each = [], np.split(fitted, graph.starts[1:-1])
    for guess, points, values in zip(guesses, graph.frames, each, strict=True):
        blur = 0.5 * points.spacing / np.max(guess.step)
        rest = scattered(guess, points.xy, values, 1, blur) if len(values) else np.nan
        maps.append(replace(guess, values=np.exp(guess.values + rest, dtype=np.float32)))
    return maps
