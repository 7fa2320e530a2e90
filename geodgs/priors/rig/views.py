"""A rig's training pictures, by moment and by camera."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from geodgs.capture.rig.timeline import nearest
from geodgs.geometry.camera import Camera
from geodgs.io.sampling import at_most

_MEDIAN_OF = 9  # pictures
_MOVING_PLATES = 5  # of a camera that moves, at most
_NEW_VIEW = 0.08  # how far a camera's pose must change for another plate
_MARGIN = np.ones((7, 7), np.uint8)  # around the subject


@dataclass(frozen=True)
class Plate:
    """One view of the background."""

    owner: int  # among the training cameras
    camera: Camera
    rgba: np.ndarray
    hidden: np.ndarray  # uint8: 255 where the subject was always in the way


@dataclass(frozen=True)
class Views:
    """The first five are by picture. All is in the normalised frame."""

    cameras: Sequence[Camera]
    pixels: Sequence[np.ndarray]
    masks: Sequence[np.ndarray]
    owners: np.ndarray  # which of the training cameras took it
    times: np.ndarray
    moments: np.ndarray

    @cached_property
    def by_camera(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.owners == i) for i in range(self.owners.max() + 1)]

    def at(self, moment: int) -> dict[int, int]:
        """For each camera that was filming, its picture that is nearest in time."""
        if not 0 <= moment < len(self.moments):
            return {}
        time, slack = self.moments[moment], 1.01 * np.diff(self.moments).max(initial=1e-9)
        found = {i: own[nearest(self.times[own], time)] for i, own in enumerate(self.by_camera)}
        return {i: int(own) for i, own in found.items() if abs(self.times[own] - time) < slack}

    def _plate(self, owner: int, pictures: Sequence[int]) -> Plate:
        """The median of pictures from one pose, where the subject is not."""
        covered = np.dstack([cv2.dilate(self.masks[i], _MARGIN) > 63 for i in pictures])
        hidden = covered.all(2)
        covered[hidden] = False
        values = np.stack([self.pixels[i] for i in pictures], -1)
        ranked = np.sort(values | np.uint8(255) * covered[:, :, None], kind="stable")
        rgba = np.take_along_axis(ranked, (~covered).sum(2)[..., None, None] // 2, 3)[..., 0]
        return Plate(owner, self.cameras[pictures[0]], rgba, np.uint8(255) * hidden)

    def plates(self, owner: int) -> list[Plate]:
        own = self.by_camera[owner]
        poses = np.array([self.cameras[i].camera_to_world for i in own])
        changes = np.linalg.norm(poses - poses[0], axis=(1, 2))
        if changes.max() < 1e-4:
            return [self._plate(owner, at_most(own, _MEDIAN_OF).tolist())]
        count = min(2 + int(changes.max() / _NEW_VIEW), _MOVING_PLATES, len(own))
        return [self._plate(owner, [part[len(part) // 2]]) for part in np.array_split(own, count)]
