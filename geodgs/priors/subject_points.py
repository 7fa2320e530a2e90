"""Points that are followed over the subject, and least squares on the graph that they make."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.linalg import solveh_banded
from scipy.spatial import KDTree

from geodgs.geometry.camera import Camera
from geodgs.priors.flow import Flow
from geodgs.priors.grids import Grid

_POINTS = 200  # in a frame
type Stiffness = tuple[float, np.ndarray | float]  # of links between neighbours, and along tracks


@dataclass(frozen=True)
class Points:
    """One frame's. The first of them come from the frame before, where they are `earlier`."""

    xy: np.ndarray
    earlier: np.ndarray
    spacing: float
    body: np.ndarray  # which of the subject's separate parts each is on
    outlines: list[np.ndarray]  # the pixels of each part's lower outline, from left to right


def _bodies(mask: np.ndarray, xy: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    reach = 2 * round(0.01 * max(mask.shape)) + 1
    count, labels = cv2.connectedComponents(
        cv2.dilate(mask.view(np.uint8), np.ones((reach, reach)))
    )
    ys, xs = np.nonzero(mask)
    lowest = np.zeros((count, mask.shape[1]))
    lowest[labels[ys, xs].astype(int), xs] = ys + 1  # the lowest pixel is written last
    outlines = [np.c_[np.flatnonzero(row) + 0.5, row[row > 0]] for row in lowest[1:]]
    body = labels[*xy[:, ::-1].astype(int).clip(0, np.subtract(mask.shape, 1)).T]
    return (body - 1).clip(min=0), outlines


def follow_points(masks: Sequence[np.ndarray], flows: Sequence[Flow]) -> list[Points]:
    frames, xy, holds = list[Points](), np.zeros((0, 2)), np.zeros(0)
    for frame, mask in enumerate(masks):
        if frame:
            xy, holds = flows[frame - 1].carry(frames[-1].xy, False)
        fresh = np.argwhere(solid := mask > 127)[:, ::-1] + 0.5
        spacing = max(np.sqrt(len(fresh) / _POINTS), 2)
        earlier = np.flatnonzero((Grid(mask).at(xy) > 127) & (holds > 0.5))
        cells = xy[earlier] // (0.6 * spacing) @ [1, 1e5]
        earlier = earlier[np.sort(np.unique(cells, return_index=True)[1])]
        fresh = fresh[(fresh % spacing < 1).all(1)]
        fresh = fresh[KDTree(xy[earlier]).query(fresh)[0] > 0.8 * spacing]
        xy = np.concatenate([xy[earlier], fresh])
        frames.append(Points(xy, earlier, spacing, *_bodies(solid, xy)))
    return frames


class Graph:
    """All frames' points in one row, with links between neighbours and along each track."""

    def __init__(self, frames: Sequence[Points], cameras: Sequence[Camera]) -> None:
        self.frames, pairs = frames, [*zip(frames, cameras, strict=True)]
        self.eyes = np.concatenate([np.tile(c.position, (len(own.xy), 1)) for own, c in pairs])
        # To a depth of 1.
        self.rays = (
            np.concatenate([c.unproject(own.xy, np.ones(1)) for own, c in pairs]) - self.eyes
        )
        self.bearings = self.rays / np.linalg.norm(self.rays, axis=1, keepdims=True)
        self.starts = np.cumsum([0, *(len(points.xy) for points in frames)])
        beside, along, bodies = [], [], []
        for i, points in enumerate(frames):
            near = KDTree(points.xy).query_pairs(1.6 * points.spacing, output_type="ndarray")
            beside.append(self.starts[i] + near)
            later = self.starts[i] + np.arange(len(points.earlier))
            along.append(np.c_[self.starts[i - 1] + points.earlier, later])
            bodies.append(i * 10**6 + points.body)
        self.beside, self.along = np.concatenate(beside), np.concatenate(along)
        # Numbered through the clip: a body has another number in each frame.
        self.body = np.unique(np.concatenate(bodies), return_inverse=True)[1]

    def __len__(self) -> int:
        return int(self.starts[-1])

    def body_means(
        self, values: np.ndarray, weights: np.ndarray | float = 1, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """For each of the points `rows`, by default all, the mean over those of its body."""
        body = self.body if rows is None else self.body[rows]
        weights = weights + np.full(len(body), 1e-12)
        totals = [np.bincount(body, weights * column)[body] for column in np.atleast_2d(values.T)]
        return np.reshape((totals / np.bincount(body, weights)[body]).T, values.shape)

    def bands(self, weights: np.ndarray, stiffness: Stiffness) -> np.ndarray:
        """The lower bands of the matrix that holds each point, and ties it to those it links to."""
        first, second = np.r_[self.beside, self.along].T
        along = stiffness[1] + np.zeros(len(self.along))
        stiff = np.r_[np.full(len(self.beside), stiffness[0]), along]
        bands = np.zeros((np.max(second - first, initial=0) + 1, len(self)), order="F")
        bands[second - first, first] = -stiff
        bands[0] = weights + np.bincount(np.r_[first, second], np.r_[stiff, stiff], len(self))
        return bands

    def solve(
        self,
        targets: np.ndarray,
        weights: np.ndarray,
        stiffness: Stiffness,
        changes: np.ndarray | float = 0,
    ) -> np.ndarray:
        """Least squares to (kinds, points) `targets`, with those `changes` along the tracks."""
        pull = stiffness[1] * (changes + np.zeros(len(self.along)))
        sums = np.bincount(self.along.T.ravel(), np.r_[-pull, pull], len(self))
        bands = self.bands(weights.sum(0), stiffness)
        return solveh_banded(
            bands, (weights * targets).sum(0) + sums, overwrite_ab=True, lower=True
        )
