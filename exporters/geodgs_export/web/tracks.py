"""Cutting moving splats into tracks: the frames in which one splat shows without a break."""

from typing import NamedTuple

import numpy as np
import torch

from geodgs.geometry.splats import Splats
from geodgs.kernels import ALPHA_MIN
from geodgs_export.formats.writer import require_finite

_LONGEST = 32  # frames; a longer track is cut, so that a player can start anywhere
ROWS = (3, 4, 3, 1, 3)  # position, quaternion, log scale, opacity, base colour
_OPACITY = 10


class Tracks(NamedTuple):
    """Those that begin together and end together."""

    first: int  # counting the frames that were added
    splats: np.ndarray  # (N,): which
    values: np.ndarray  # (frames, ROWS, N)
    worths: np.ndarray  # (N,): the sum over those frames

    def only(self, chosen: np.ndarray) -> "Tracks":
        return Tracks(self.first, *(rows[..., chosen] for rows in self[1:]))


def table(splats: Splats) -> np.ndarray:
    """(ROWS, N)."""
    pose = {"position": splats.position, "rotation": splats.quat_wxyz, "scale": splats.log_scale}
    rows = pose | {"opacity": splats.opacity_logit.sigmoid(), "sh_dc": splats.sh_dc}
    require_finite(**rows)
    return torch.cat([*rows.values()]).cpu().numpy()


def shows(values: np.ndarray) -> np.ndarray:
    return values[_OPACITY] > ALPHA_MIN


class Tracker:
    def __init__(self, count: int) -> None:
        self._recent = np.zeros((_LONGEST, sum(ROWS), count), np.float32)  # a ring
        self._ages, self._added = np.zeros(count, int), 0
        self._worths = np.zeros(count)

    def _end(self, ending: np.ndarray) -> list[Tracks]:
        tracks = []
        for age in np.unique(self._ages[ending & (self._ages > 0)]).tolist():
            chosen, first = np.flatnonzero(ending & (self._ages == age)), self._added - age
            frames = [self._recent[i % _LONGEST][:, chosen] for i in range(first, self._added)]
            tracks.append(Tracks(first, chosen, np.stack(frames), self._worths[chosen]))
        self._ages[ending] = self._worths[ending] = 0
        return tracks

    def add(self, values: np.ndarray, worths: np.ndarray) -> list[Tracks]:
        """Takes the next frame's `table`, and returns the tracks that ended before it."""
        tracks = self._end(~shows(values) | (self._ages == _LONGEST))
        self._recent[self._added % _LONGEST] = values
        self._ages += shows(values)
        self._worths += worths
        self._added += 1
        return tracks

    def finish(self) -> list[Tracks]:
        return self._end(self._ages > 0)
