"""Cameras and points as the solve holds them, and how one sees the other."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from geodgs.capture.solve.types import USUAL_FOCAL, Tracks
from geodgs.geometry.camera import unit

POINT_FIELDS = "origins", "directions", "inverse_depths"


@dataclass
class Bundle:
    """A point is `origin + direction / inverse_depth`.

    That form holds what is infinitely far or of unknown depth too, so it serves any kind of shot.
    """

    size: tuple[int, int]
    times: np.ndarray | None  # (frames,) in usual steps; None for photographs
    focal: float
    k1: float
    rotations: np.ndarray  # (frames, 3, 3) camera to world
    positions: np.ndarray  # (frames, 3)
    log_zooms: np.ndarray  # (frames,)
    origins: np.ndarray  # (tracks, 3)
    directions: np.ndarray  # (tracks, 3) of unit length; zero until the point is placed
    inverse_depths: np.ndarray  # (tracks,)
    travels: bool = False
    zooms: bool = False
    distorts: bool = False

    @classmethod
    def blank(
        cls, size: tuple[int, int], times: np.ndarray | None, frames: int, tracks: int
    ) -> "Bundle":
        cameras = np.tile(np.eye(3), (frames, 1, 1)), np.zeros((frames, 3)), np.zeros(frames)
        points = np.zeros((tracks, 3)), np.zeros((tracks, 3)), np.ones(tracks)
        return cls(size, times, USUAL_FOCAL * max(size), 0.0, *cameras, *points)

    def copy(self, **changes: Any) -> "Bundle":
        return Bundle(**{name: copy(value) for name, value in (vars(self) | changes).items()})

    def with_points(self, other: "Bundle", ids: np.ndarray | slice = slice(None)) -> "Bundle":
        """These cameras, with some of the points of `other`, numbered afresh."""
        return self.copy(**{name: getattr(other, name)[ids] for name in POINT_FIELDS})

    @property
    def poses(self) -> np.ndarray:
        poses = np.tile(np.eye(4), (len(self.positions), 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = self.rotations, self.positions
        return poses

    def is_placed(self, seen: Tracks) -> np.ndarray:
        return self.directions[seen.track].any(1)

    def focals(self, seen: Tracks) -> np.ndarray:
        return self.focal * np.exp(self.log_zooms)[seen.frame, None]

    def baselines(self, seen: Tracks) -> np.ndarray:
        return self.origins.take(seen.track, 0) - self.positions.take(seen.frame, 0)

    def bearings(self, seen: Tracks) -> np.ndarray:
        """From each observation's camera towards its point, in the world's axes."""
        offsets = self.inverse_depths[seen.track, None] * self.baselines(seen)
        return self.directions.take(seen.track, 0) + offsets

    def in_camera(self, seen: Tracks) -> np.ndarray:
        local = np.einsum("nij,ni->nj", self.rotations.take(seen.frame, 0), self.bearings(seen))
        local[:, 2] = np.maximum(local[:, 2], 0.05 * np.hypot(local[:, 0], local[:, 1]) + 1e-9)
        return local

    def projected(self, seen: Tracks, local: np.ndarray) -> np.ndarray:
        plane = local[:, :2] / local[:, 2:]
        gain = 1 + self.k1 * np.einsum("ni,ni->n", plane, plane)[:, None]
        return self.focals(seen) * gain * plane + np.divide(self.size, 2)

    def residuals(self, seen: Tracks) -> np.ndarray:
        """(N, 2) pixels from each observation to its point's projection."""
        return self.projected(seen, self.in_camera(seen)) - seen.xy

    def errors(self, seen: Tracks) -> np.ndarray:
        return np.linalg.norm(self.residuals(seen), axis=1)

    def rays(self, seen: Tracks) -> np.ndarray:
        """Unit directions of the observations, in their cameras' axes."""
        plane = bent = (seen.xy - np.divide(self.size, 2)) / self.focals(seen)
        for _ in range(6 if self.k1 else 0):
            plane = bent / np.maximum(1 + self.k1 * (plane**2).sum(1, keepdims=True), 0.3)
        return unit(np.c_[plane, np.ones(len(plane))])

    def place(self, seen: Tracks, inverse_depth: float | np.ndarray = 1.0) -> None:
        """Puts each point on the ray of its last observation."""
        turned = np.einsum("nij,nj->ni", self.rotations[seen.frame], self.rays(seen))
        self.origins[seen.track], self.directions[seen.track] = self.positions[seen.frame], turned
        self.inverse_depths[seen.track] = inverse_depth

    def nearness(self, seen: Tracks) -> np.ndarray:
        """One over the distance from each observation's camera to its point."""
        return self.inverse_depths[seen.track] / np.linalg.norm(self.bearings(seen), axis=1)
