"""The subject's depth, from one robust fit over its tracks.

A body keeps its size, is rounded and upright, stands on what is under it, and is in front of the
background. Where it moves little, triangulation also counts, and shows its true shape.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.linalg import solveh_banded
from scipy.spatial import KDTree

from geodgs.geometry.camera import Camera, held_up
from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.io.cache import Arrays
from geodgs.priors.depth import empty_map, frames_around, on_sphere, triangulate
from geodgs.priors.flow import Flow
from geodgs.priors.grids import Grid, filled, inset, resized
from geodgs.priors.threads import each_frame
from geodgs.priors.tracks import follow
from geodgs.progress import Reporter

_ROUNDNESS = 0.6  # a body's thickness over its width
_TOE = 1.0  # in spacings of the points, each a tenth of the root of the body's area
_POINTS = 100  # in a frame
_TRIANGULATED_FRAMES = 12  # to each side
# Weights, for a whole frame. Those of the links say over how many frames the evidence is averaged.
_CONTACT, _TRIANGULATED, _IN_FRONT, _NEAR_BACKGROUND = 1.0, 0.3, 1.0, 0.003
_TRIANGULATED_GAIN = 2.0  # each round: only once it agrees with the rest is it the best evidence
_RIGID, _SAME_SIZE = 300.0, 600.0
_SHAPE_SMOOTH, _SHAPE_STEADY = 0.5, 3000.0
_TOLERANCES = 0.4, 0.2, 0.1, 0.05, 0.05  # in log depth, one for each round of reweighting


def _relief(mask: np.ndarray, camera: Camera) -> np.ndarray:
    """The log of each point's depth over its outline's, for a body rounded from that outline."""
    grid, depth = empty_map(camera), inset(mask > 127)
    cells = resized(depth, grid.values.shape[::-1])
    reach = 2 * round(float(depth.max() / np.max(grid.step))) + 1
    radius = cv2.blur(cv2.dilate(cells, np.ones((reach, reach))), (reach, reach))
    height = np.sqrt(cells * np.maximum(2 * radius - cells, 0))
    height = cv2.GaussianBlur(height, (0, 0), 0.7)
    return -np.minimum(_ROUNDNESS * height / camera.fx, 0.3)


def placed_depth(camera: Camera, mask: np.ndarray) -> np.ndarray:
    """Of a subject whose distance nothing measures."""
    return on_sphere(camera, CAMERA_DISTANCE) * np.exp(_relief(mask, camera))


def _guessed_shape(camera: Camera, mask: np.ndarray, up: np.ndarray) -> Grid:
    """Log depth, less a constant. Seen from high above, nothing says how a body leans."""
    grid, pitch = empty_map(camera), float(camera.forward @ up)
    facing = camera.forward - np.clip(2 - 2.5 * abs(pitch), 0, 0.8) * pitch * up
    along = camera.rays(grid.centres()) @ (facing @ np.array(camera.camera_to_world)[:3, :3])
    return replace(grid, values=_relief(mask, camera) - np.log(along.clip(min=0.2)))


@dataclass(frozen=True)
class _Points:
    """One frame's. The first of them come from the frame before, where they are `earlier`."""

    xy: np.ndarray
    earlier: np.ndarray
    spacing: float


def _follow_points(masks: Sequence[np.ndarray], flows: Sequence[Flow]) -> list[_Points]:
    frames = [_Points(np.zeros((0, 2)), np.zeros(0, int), 1)]
    for frame, mask in enumerate(masks):
        xy, holds = flows[frame - 1].carry(frames[-1].xy, False) if frame else (frames[0].xy, 0)
        fresh = np.argwhere(mask > 127)[:, ::-1] + 0.5
        spacing = max(np.sqrt(len(fresh) / _POINTS), 2)
        earlier = np.flatnonzero((Grid(mask).at(xy) > 127) & (np.asarray(holds) > 0.5))
        cells = xy[earlier] // (0.7 * spacing) @ [1, 1e5]
        earlier = earlier[np.sort(np.unique(cells, return_index=True)[1])]
        fresh = fresh[(fresh % spacing < 1).all(1)]
        fresh = fresh[KDTree(xy[earlier]).query(fresh)[0] > 0.8 * spacing]
        frames.append(_Points(np.concatenate([xy[earlier], fresh]), earlier, spacing))
    return frames[1:]


def _log_growth(before: np.ndarray, after: np.ndarray, spacing: float) -> float:
    """By heights, which stay the same as a body turns."""
    first, second = KDTree(before).query_pairs(5 * spacing, output_type="ndarray").T
    old, new = before[first] - before[second], after[first] - after[second]
    is_tall = np.abs(old[:, 1]) > 2 * np.abs(old[:, 0]) + spacing
    ratios = np.hypot(*new[is_tall].T) / np.hypot(*old[is_tall].T)
    return float(np.log(np.median(ratios))) if len(ratios) >= 10 else 0.0


def _ground(mask: np.ndarray, xy: np.ndarray, still: Grid) -> tuple[np.ndarray, np.ndarray]:
    """For each point: its body's number, and the place just under that body if it is in view."""
    reach = 2 * round(0.01 * max(mask.shape)) + 1
    grown = cv2.dilate((mask > 127).view(np.uint8), np.ones((reach, reach)))
    count, labels = cv2.connectedComponents(grown)
    ys, xs = np.nonzero(mask > 127)
    under, bodies = np.full((count, 2), np.nan), labels[ys, xs]
    under[bodies.astype(int)] = np.c_[xs, ys] + [
        0.5,
        1.5,
    ]  # rows rise, so the lowest pixel is written last
    under[under[:, 1] > len(mask) - np.max(still.step)] = np.nan
    body = labels[*xy[:, ::-1].astype(int).clip(0, np.subtract(mask.shape, 1)).T]
    return body, under[body]


class _Graph:
    """Links between neighbouring points of a frame, and along each track."""

    def __init__(self, frames: Sequence[_Points]) -> None:
        self.starts = np.cumsum([0, *(len(points.xy) for points in frames)])
        beside, along = [], []
        for i, points in enumerate(frames):
            pairs = KDTree(points.xy).query_pairs(1.6 * points.spacing, output_type="ndarray")
            beside.append(self.starts[i] + pairs)
            later = self.starts[i] + np.arange(len(points.earlier))
            along.append(np.c_[self.starts[i - 1] + points.earlier, later])
        self.beside, self.along = np.concatenate(beside), np.concatenate(along)

    def solve(
        self,
        targets: np.ndarray,
        weights: np.ndarray,
        stiffness: tuple[float, float],
        changes: np.ndarray | float = 0,
    ) -> np.ndarray:
        """Least squares to (kinds, points) `targets`, with those `changes` along the tracks."""
        first, second = np.concatenate([self.beside, self.along]).T
        stiff = np.repeat(stiffness, [len(self.beside), len(self.along)])
        pull = stiff * np.r_[np.zeros(len(self.beside)), changes + np.zeros(len(self.along))]
        count = self.starts[-1]
        bands = np.zeros((np.max(second - first, initial=0) + 1, count))
        bands[second - first, first] = -stiff
        bands[0] = weights.sum(0) + np.bincount(np.r_[first, second], np.r_[stiff, stiff], count)
        sums = np.bincount(np.r_[second, first], np.r_[pull, -pull], count)
        return solveh_banded(bands, (weights * targets).sum(0) + sums, lower=True)


def _evidence(
    frame: int,
    points: Sequence[_Points],
    cameras: Sequence[Camera],
    flows: Sequence[Flow],
    mask: np.ndarray,
    shapes: Sequence[Grid],
    still: Grid,
) -> Arrays:
    """What each point's log depth, less the guessed shape, should be; and its change on the way."""
    xy, earlier, shape = points[frame].xy, points[frame].earlier, shapes[frame]
    own, (body, under) = shape.at(xy), _ground(mask, xy, still)
    stands, under = np.isfinite(under[:, 0]), np.nan_to_num(under)
    around = frames_around(frame, cameras, _TRIANGULATED_FRAMES)
    inverse, sure = triangulate(follow(flows, frame, xy, around), cameras)
    before, after = points[frame - 1].xy[earlier], xy[: len(earlier)]
    zoom = np.log(cameras[frame].fx / cameras[frame - 1].fx)
    change = zoom - _log_growth(before, after, points[frame].spacing)
    # The body as a whole goes that far. Its guessed shape may change as it likes.
    reshaped = own[: len(earlier)] - shapes[frame - 1].at(before)
    return {
        "body": body,
        # What touches the ground lowest in the picture is a toe, ahead of the body's outline.
        "contact": np.log(still.at(under))
        - shape.at(under)
        + _TOE * points[frame].spacing / cameras[frame].fx,
        "stands": stands,
        "triangulated": -np.log(inverse) - own,
        "sure": sure,
        "background": np.log(still.at(xy)) - own,
        "change": np.full(len(earlier), change - (reshaped.mean() if len(earlier) else 0)),
    }


def _distances(graph: _Graph, found: Arrays) -> np.ndarray:
    behind = found["background"]
    targets = np.array([found["contact"], found["triangulated"], behind, behind - 0.3])
    trust = np.array([_CONTACT * found["stands"], _TRIANGULATED * found["sure"], 0 * behind])
    trust = np.vstack([trust, np.full(len(behind), _NEAR_BACKGROUND)])
    weights = trust.copy()
    for tolerance in _TOLERANCES:
        fitted = graph.solve(targets, weights, (_RIGID, _SAME_SIZE), found["change"])
        trust[2] = _IN_FRONT * (fitted > behind)
        trust[1] *= _TRIANGULATED_GAIN
        weights[:3] = trust[:3] / (1 + ((targets[:3] - fitted) / tolerance) ** 2)
    return fitted


def _shape_changes(graph: _Graph, found: Arrays, distances: np.ndarray) -> np.ndarray:
    """What triangulation adds, averaged over so long that a body's swaying cancels.

    One that travels is triangulated too near or far as a whole, and then gets no trust.
    """
    frames = np.repeat(np.arange(len(graph.starts) - 1), np.diff(graph.starts))
    _, body = np.unique(frames * 10**6 + found["body"], return_inverse=True)
    misses, sure = (found["triangulated"] - distances).clip(-1, 1), found["sure"] + 1e-6
    common = (np.bincount(body, sure * misses) / np.bincount(body, sure))[body]
    trust = sure * np.exp(-((common / 0.15) ** 2)) / (1 + ((misses - common) / 0.1) ** 2)
    targets = np.array([misses, 0 * misses])
    return graph.solve(targets, np.array([trust, 0 * trust + 0.05]), (_SHAPE_SMOOTH, _SHAPE_STEADY))


def subject_depths(
    cameras: Sequence[Camera],
    flows: Sequence[Flow],
    masks: Sequence[np.ndarray],
    still: Sequence[Grid],
    report: Reporter,
) -> list[Grid]:
    """A map for each frame, which is NaN if the subject is absent."""
    up = held_up(np.array([camera.camera_to_world for camera in cameras]))
    shapes = each_frame(
        "depth", len(cameras), lambda i: _guessed_shape(cameras[i], masks[i], up), report
    )
    points = _follow_points(masks, flows)
    parts = each_frame(
        "depth",
        len(cameras),
        lambda i: _evidence(i, points, cameras, flows, masks[i], shapes, still[i]),
        report,
    )
    found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    graph, fitted = _Graph(points), np.zeros(0)
    if graph.starts[-1]:
        fitted = _distances(graph, found)
        fitted += _shape_changes(graph, found, fitted)
    maps = []
    for shape, own, values in zip(
        shapes, points, np.split(fitted, graph.starts[1:-1]), strict=True
    ):
        sums, counts = np.zeros((2, *shape.values.shape), np.float32)
        cells = (own.xy / shape.step).astype(int)[:, ::-1].clip(0, np.subtract(sums.shape, 1))
        sums[*cells.T], counts[*cells.T] = values, 1
        blur = 0.5 * own.spacing / np.max(shape.step)
        sums, counts = (cv2.GaussianBlur(x, (0, 0), blur) for x in (sums, counts))
        rest = (
            filled(sums / (counts + 1e-9), counts > 0.02 * counts.max()) if len(cells) else np.nan
        )
        maps.append(replace(shape, values=np.exp(shape.values + rest, dtype=np.float32)))
    return maps
