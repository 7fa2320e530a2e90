"""Which way is up: from upright lines, from how the camera was held, and from the subject."""

from collections.abc import Sequence

import cv2
import numpy as np

from geodgs.capture.floor.outlines import Outline, slopes
from geodgs.capture.types import FrameImage
from geodgs.geometry.camera import unit
from geodgs.io.images import fit_within
from geodgs.io.sampling import spread

_PICTURES, _PICTURE_SIZE = 5, 720
_SHORTEST_LINE, _MOST_LINES = 0.03, 120  # of the long side; in a picture
_LINE_SPREAD, _LINE_WEIGHT = np.radians(1.2), 5.0  # the weight of one as long as the picture
_USUAL_ROLL, _USUAL_PITCH, _PITCH_SPREAD = np.radians([2, 10, 20])
_HEIGHT_SPREAD = 0.7  # of the log of the camera's height over the subject's
_SAME_SIZE_WEIGHT = 5.0


def _surprise(sigmas: np.ndarray) -> np.ndarray:
    """Student's: any one kind of evidence may be plain wrong."""
    return 2.5 * np.log1p(sigmas**2 / 4)


def _lines(image: FrameImage) -> np.ndarray:
    """(N, 7): each one's direction from the camera, its plane's normal, and its length."""
    own = image.frame.camera
    camera = own.resized(*(size := fit_within((own.width, own.height), _PICTURE_SIZE)))
    found = cv2.createLineSegmentDetector().detect(
        cv2.cvtColor(image.decode(*size), cv2.COLOR_RGBA2GRAY)
    )[0]
    ends = np.reshape([] if found is None else found, (-1, 2, 2)) + 0.5
    lengths = np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1) / max(size)
    longest = np.argsort(-lengths)[: min(_MOST_LINES, (lengths > _SHORTEST_LINE).sum())]
    first, second = camera.bearings(ends[longest]).transpose(1, 0, 2)
    return np.c_[unit(first + second), unit(np.cross(first, second)), lengths[longest]]


def _cap(centre: np.ndarray, radius: float, count: int) -> np.ndarray:
    """Unit vectors, spread evenly within an angle of `centre`."""
    steps = np.arange(count)
    cosines, turns = 1 - (1 - np.cos(radius)) * steps / count, steps * np.pi * (3 - np.sqrt(5))
    around = np.c_[np.cos(turns), np.sin(turns)] @ np.linalg.svd(centre[None])[2][1:]
    return cosines[:, None] * centre + np.sqrt(1 - cosines**2)[:, None] * around


class Gravity:
    def __init__(self, images: Sequence[FrameImage], outlines: Sequence[Outline]) -> None:
        poses = np.array([image.frame.camera.camera_to_world for image in spread(images, 60)])
        self._rights, self._downs, self._forwards = poses[:, :3, :3].transpose(2, 0, 1)
        lines = [_lines(image) for image in spread(images, _PICTURES)]
        self._lines = np.concatenate(lines) / [1, 1, 1, 1, 1, 1, len(lines)]
        whole = [each.ends for each in outlines if each.shows_head and each.shows_feet]
        self._ends = np.reshape(whole, (-1, 2, 3))

    def _holding(self, ups: np.ndarray) -> np.ndarray:
        """A camera is held level, and stays so as it turns: the steadier, the more that says."""
        rolls, pitches = self._rights @ ups, np.arcsin((-self._forwards @ ups).clip(-1, 1))
        sweep = np.ptp(self._forwards @ self._rights[len(self._rights) // 2]) + 1e-6
        wobble = np.sqrt(abs(np.linalg.eigvalsh(np.cov(self._rights.T, bias=True))[0]))
        unsteady = 4 * wobble + np.radians(0.1) * (1 + (np.radians(15) / sweep) ** 2)
        return (
            _surprise(rolls.mean(0) / _USUAL_ROLL)
            + 2 * _surprise(rolls.std(0) / unsteady)
            + _surprise((pitches.mean(0) - _USUAL_PITCH) / _PITCH_SPREAD)
            + 20 * (self._downs.mean(0) @ ups > 0.1)
        )

    def _uprights(self, ups: np.ndarray) -> np.ndarray:
        # Every line near a vanishing point runs towards it, so those say nothing.
        sines = np.sqrt(np.maximum(1 - (self._lines[:, :3] @ ups) ** 2, 1e-6))
        misses = self._lines[:, 3:6] @ ups / (sines * _LINE_SPREAD)
        return -_LINE_WEIGHT * self._lines[:, 6] @ ((sines > 0.4) / (1 + misses**2 / 2))

    def _standing(self, ups: np.ndarray) -> np.ndarray | float:
        """The subject keeps its height as it comes and goes, and the camera is about as high."""
        if not len(self._ends):
            return 0
        head, foot = slopes(self._ends, ups).transpose(1, 0, 2)
        heights = np.log((foot - head).clip(min=1e-3) / foot.clip(min=1e-3))
        usual = np.median(heights, axis=0)
        change = np.where(np.median(foot, axis=0) > 0.01, np.abs(heights - usual).mean(0), 1)
        return _surprise(usual / _HEIGHT_SPREAD) + _SAME_SIZE_WEIGHT * np.log(change + 0.05)

    def cost(self, ups: np.ndarray) -> np.ndarray:
        """For (N, 3) unit vectors: minus the log of how likely each is to be up."""
        return self._holding(ups.T) + self._uprights(ups.T) + self._standing(ups.T)

    def up(self) -> np.ndarray:
        best = -self._downs[len(self._downs) // 2]
        for degrees, count in (110, 8000), (5, 1000), (0.5, 300):
            ups = _cap(best, np.radians(degrees), count)
            best = ups[self.cost(ups).argmin()]
        return best
