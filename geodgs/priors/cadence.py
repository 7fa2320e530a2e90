"""When each frame was really taken, in a clip whose rate was lowered by dropping frames.

From 30 to 24 fps, every fourth step is twice as long, and the camera's path shows it. Motion that
is interpolated as if the steps were even runs ahead of the camera, and then behind it.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.ndimage import convolve1d

from geodgs.capture.types import Frame
from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE, Normalisation

_PATTERNS = [(2, 1.5), *((period, 2) for period in range(3, 26))]  # period, the long step's length
_NOISE = 5e-4  # of the picture's width, in a step
_CYCLES = 9  # that vote on a step
_SMOOTHER = 1.3  # the path must get smoother by this power of the long step's length


def _steps(cameras: Sequence[Camera]) -> np.ndarray:
    """How the picture shifts from each frame to the next, for near points and for far ones."""
    steps = []
    for a, b in pairwise(cameras):
        xy = np.tile(np.array([[0.2, 0.2], [0.8, 0.2], [0.5, 0.8]]) * (a.width, a.height), (2, 1))
        points = a.unproject(xy, CAMERA_DISTANCE * np.repeat([1.0, 10.0], 3))
        steps.append((b.project(points)[0] - xy).ravel() / a.width)
    return np.nan_to_num(steps)


def _gains(steps: np.ndarray, length: float) -> np.ndarray:
    """For each step, how much smoother the path is if that step took `length` times as long."""
    around = np.pad(steps, ((1, 1), (0, 0)), "reflect")
    usual = (around[:-2] + around[2:]) / 2
    even, long = (np.sqrt(np.square(steps / k - usual).mean(1) + _NOISE**2) for k in (1, length))
    return np.log(even / long)


def step_lengths(cameras: Sequence[Camera], stated: np.ndarray) -> np.ndarray:
    """From each frame to the next: as `stated`, unless long steps come in a regular pattern."""
    best, lengths = 0.0, stated
    steps = _steps(cameras) * (np.median(stated) / stated)[:, None]
    for period, length in _PATTERNS:
        if len(steps) >= 3 * period:
            gains, comb = _gains(steps, length), np.arange((_CYCLES - 1) * period + 1) % period == 0
            votes = (convolve1d(x, 1.0 * comb, mode="constant") for x in (gains, 0 * gains + 1))
            is_long = (np.divide(*votes) > _SMOOTHER * np.log(length)) & (gains > 0)
            if is_long.sum() >= 3 and (total := gains[is_long].sum()) > best:
                best, lengths = total, np.where(is_long, length, 1) * stated
    return lengths


def find_clock(frames: Sequence[Frame], normalisation: Normalisation) -> np.ndarray:
    """(2, frames): the frames' normalised times, and their true ones on a scale of their own."""
    cameras = [normalisation.camera(frame.camera) for frame in frames]
    times, firsts = np.unique([normalisation.time(f.time) for f in frames], return_index=True)
    lengths = step_lengths([cameras[i] for i in firsts], np.diff(times))
    return np.array([times, np.cumsum([0, *lengths])])
