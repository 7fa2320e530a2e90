"""What the ground, the background, its size and triangulation each say of the subject's depth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from geodgs.geometry.camera import Camera
from geodgs.io.cache import Arrays
from geodgs.io.threads import each_frame
from geodgs.priors.depth import Measured, Scene, coverage
from geodgs.priors.grids import Grid, filled
from geodgs.priors.still_depth import floor_inverse
from geodgs.priors.subject_paths import triangulated_depths
from geodgs.priors.subject_points import Graph, Points
from geodgs.progress import Reporter

_TOE = 0.07  # of the root of a body's area: how far its lowest point is ahead of its outline
_LIMBER = 0.02  # heights that change this unevenly in a frame say half as much of a body's size
_STAYING_FRAMES, _TRAVELLING_FRAMES = 50, 16  # to each side


@dataclass(frozen=True)
class Evidence:
    """For each point of a graph: what its log depth, less `guess`, should be. NaN says nothing."""

    guess: np.ndarray
    contact: np.ndarray  # of its body's lowest point, if that stands on what is under it
    foot: np.ndarray  # that point's index
    sole: np.ndarray  # if it stands itself, for a point of the lower outline
    background: np.ndarray
    prior: np.ndarray
    prior_trust: np.ndarray
    change: np.ndarray  # along each link, if its body keeps its size
    staying: tuple[np.ndarray, np.ndarray]  # if its body stays in one place; and the likely error
    travelling: tuple[np.ndarray, np.ndarray]  # if it travels evenly


def _log_shrinking(before: np.ndarray, after: np.ndarray, spacing: float) -> float:
    """By heights, which stay the same as a body turns; less of it, the less they agree."""
    first, second = KDTree(before).query_pairs(7 * spacing, output_type="ndarray").T
    old, new = before[first] - before[second], after[first] - after[second]
    is_tall = np.abs(old[:, 1]) > 2 * np.abs(old[:, 0]) + spacing
    if is_tall.sum() < 10:
        return 0
    ratios = np.hypot(*old[is_tall].T) / (np.hypot(*new[is_tall].T) + 1e-9)
    low, middle, high = np.log(np.quantile(ratios, [0.25, 0.5, 0.75]))
    return float(middle / (1 + ((high - low) / (_LIMBER + abs(middle))) ** 2))


def _ground(scene: Scene, frame: int, still: Grid) -> Grid:
    """Without pits in a floor that is seen: under a subject, they are far more often errors."""
    if not (scene.floor and scene.floor.is_seen):
        return still
    plane = floor_inverse(scene.floor, scene.cameras[frame])
    return replace(still, values=1 / np.maximum(1 / still.values, plane))


def _contacts(points: Points, camera: Camera, guess: Grid, still: Grid, up: np.ndarray) -> Arrays:
    contact, sole = np.full((2, len(points.xy)), np.nan)
    foot = np.zeros(len(points.xy), int)
    for body, outline in enumerate(points.outlines):
        if not len(own := np.flatnonzero(points.body == body)):
            continue
        falls = -camera.bearings(outline) @ up
        ground = np.log(still.at(outline)) - guess.at(outline)
        ground += _TOE * np.sqrt(len(own)) * points.spacing / camera.fx
        ground[(outline[:, 1] > camera.height - np.max(still.step)) | (falls < 0.01)] = np.nan
        gaps, nearest = KDTree(points.xy[own]).query(outline)
        order = np.argsort(falls)  # so that each point keeps the lowest of its own
        close = order[gaps[order] < 1.5 * points.spacing]
        sole[own[nearest[close]]] = ground[close]
        contact[own], foot[own] = ground[order[-1]], own[nearest[order[-1]]]
    return {"contact": contact, "sole": sole, "foot": foot}


def _prior_at(prior: Measured | None, grid: Grid, mask: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """(2, N): log depth and trust. At the outline, a map mixes the subject with what is behind."""
    if prior is None:
        return np.zeros((2, len(xy)))
    inside = cv2.erode(coverage(mask, grid), np.ones((2, 2))) * (prior.sure > 0) > 0.9
    logs = replace(grid, values=filled(-np.log(prior.inverse), inside)).at(xy)
    return np.array([logs, replace(grid, values=prior.sure * inside).at(xy)])


def gather_evidence(
    scene: Scene,
    graph: Graph,
    guesses: Sequence[Grid],
    still: Sequence[Grid],
    priors: Mapping[int, Measured],
    report: Reporter,
) -> Evidence:
    def of_frame(i: int) -> Arrays:
        points, cameras = graph.frames[i], scene.cameras
        xy, count, guess = points.xy, len(points.earlier), guesses[i].at(points.xy)
        before, zoom = graph.frames[i - 1].xy[points.earlier], cameras[i].fx / cameras[i - 1].fx
        change = _log_shrinking(zoom * before, xy[:count], points.spacing)
        # The body as a whole goes that far. Its guessed shape may change as it likes.
        change -= (guess[:count] - guesses[i - 1].at(before)).mean() if count else 0
        found = _contacts(points, cameras[i], guesses[i], _ground(scene, i, still[i]), scene.up)
        prior, trust = _prior_at(priors.get(i), still[i], scene.masks[i], xy)
        return found | {
            "foot": found["foot"] + graph.starts[i],
            "guess": guess,
            "background": np.log(still[i].at(xy)) - guess,
            "prior": prior - guess,
            "prior_trust": trust,
            "change": np.full(count, change),
        }

    parts = each_frame("depth", len(guesses), of_frame, report)
    found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def triangulated(reach: int, travels: bool) -> tuple[np.ndarray, np.ndarray]:
        log_depths, errors = triangulated_depths(graph, reach, travels)
        return graph.body_means(log_depths - found["guess"]), errors

    staying, travelling = (
        triangulated(_STAYING_FRAMES, False),
        triangulated(_TRAVELLING_FRAMES, True),
    )
    return Evidence(**found, staying=staying, travelling=travelling)
