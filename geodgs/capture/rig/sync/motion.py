"""What moves in a clip, and the signals of it that other cameras share."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from geodgs.capture.footage.clip import Clip
from geodgs.capture.rig.types import Calibration
from geodgs.io.cache import Arrays
from geodgs.io.images import fit_within

_SIZE, _STRIDE = 192, 2  # px
_MOST_FRAMES, _MOST_POINTS = 3600, 500
_CHANGE = 5  # levels, from one frame to the next
_SLOW = 0.3  # seconds: what changes more slowly than this tells no moment from another
_USUAL_VIEW = 0.7  # radians, from the top of the picture to its bottom
_PLANES = 360  # around the line between two cameras
_FAST = 4.0, 15.0  # degrees a second, at which a point counts by half as moving, and as fast


def _changed(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Rows of a place that changes between grey pictures, and its flow less the camera's own."""
    method = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    method.setFinestScale(0)
    size = before.shape[::-1]
    grid = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size)))
    ends = grid + method.calc(before, after, None)  # type: ignore[call-overload]
    pairs = (x[4::8, 4::8].reshape(-1, 2) for x in (grid, ends))
    shake = cv2.findHomography(*pairs, cv2.LMEDS)[0]  # type: ignore[call-overload]
    still = grid if shake is None else cv2.perspectiveTransform(grid, shake)
    held = cv2.remap(after, still, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
    change = cv2.blur(cv2.absdiff(before, held), (3, 3))[::_STRIDE, ::_STRIDE]
    found = np.dstack([grid + 0.5, ends - still])[::_STRIDE, ::_STRIDE][change > _CHANGE]
    return found[:: len(found) // _MOST_POINTS + 1]


def find_movers(clip: Clip) -> Arrays:
    """What `Movers` takes."""
    width, height = fit_within(clip.size, _SIZE)
    size, times = (max(width, 32), max(height, 32)), np.array(clip.times[:_MOST_FRAMES])
    greys = (cv2.cvtColor(x, cv2.COLOR_RGBA2GRAY) for x in clip.stream(range(len(times)), size))
    rows = [np.zeros((0, 5))]
    rows += (np.insert(_changed(*pair), 0, i, 1) for i, pair in enumerate(pairwise(greys)))
    table = np.concatenate(rows).astype(np.float32)
    return {
        "times": times,
        "frame": table[:, 0].astype(int),
        "xy": table[:, 1:3] / size,
        "shift": table[:, 3:] / size,
    }


@dataclass(frozen=True)
class Movers:
    """A row for each place that changes from a frame to the next. Places are from 0 to 1."""

    times: np.ndarray  # of the frames
    frame: np.ndarray
    xy: np.ndarray
    shift: np.ndarray  # less the camera's own

    def _signal(self, weights: Sequence[np.ndarray], bins: np.ndarray, count: int) -> np.ndarray:
        """(steps, count, weights) sums."""
        steps = len(self.times) - 1
        sums = [np.bincount(self.frame * count + bins, each, steps * count) for each in weights]
        return np.stack(sums, -1).reshape(steps, count, -1)

    def _changes(self, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With the times in the middle of the steps, as `compare` takes it."""
        signal = np.sqrt(signal).reshape(len(signal), -1)
        slow = gaussian_filter1d(signal, _SLOW / np.median(np.diff(self.times)), axis=0)
        return (self.times[1:] + self.times[:-1]) / 2, signal - slow

    def _rates(self, changes: np.ndarray) -> list[np.ndarray]:
        """From changes of angle, how far each row counts as moving one way, and the other."""
        rates = np.degrees(changes) / np.diff(self.times)[self.frame]
        ways = [np.square((way * rates).clip(min=0)) for way in (1, -1)]
        return [each / (each + fast**2) for each in ways for fast in _FAST]

    def rise_and_fall(self) -> tuple[np.ndarray, np.ndarray]:
        """Which looks alike from all sides, if the cameras are upright."""
        rates = self._rates(_USUAL_VIEW * self.shift[:, 1])
        return self._changes(self._signal(rates, 0 * self.frame, 1))

    def about(self, own: Calibration, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In each plane through the third of the `axes`. If that joins two cameras, both see a
        point in the same plane, and see it turn from plane to plane at the same rate."""
        camera = own.lenses[0].pinhole(np.eye(4))
        turns, angles = own.poses[self.frame % len(own.poses), :3, :3], []
        for xy in self.xy, self.xy + self.shift:
            rays = camera.rays(xy * (camera.width, camera.height))
            x, y, _ = axes @ np.einsum("nij,nj->in", turns, rays)
            angles.append(x + 1j * y)
        middle, turn = np.angle(angles[0] + angles[1]), np.angle(angles[1] * angles[0].conj())
        bins = (middle * _PLANES / (2 * np.pi) % _PLANES).astype(int) % _PLANES
        signal = self._signal(self._rates(turn), bins, _PLANES)
        return self._changes(gaussian_filter(signal, 1, mode="wrap", axes=1)[:, ::2])
