"""A bake's frames: the run's own, or new ones at another rate or speed."""

import math
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from geodgs.capture import Frame
from geodgs.errors import GeodgsError
from geodgs.geometry.camera import Camera
from geodgs.limits import require_within

_CUT_DEGREES = 30  # cameras further apart than this are separate views, not a path
_ON_A_FRAME = 1e-4  # of the interval between two frames


def _between(first: Camera, second: Camera, share: float) -> Camera:
    turns = Rotation.from_matrix(np.array([c.camera_to_world for c in (first, second)])[:, :3, :3])
    is_cut = math.degrees((turns[0].inv() * turns[1]).magnitude()) > _CUT_DEGREES
    is_cut |= (first.width, first.height) != (second.width, second.height)
    if is_cut or not _ON_A_FRAME < share < 1 - _ON_A_FRAME:
        return first if share <= 0.5 else second
    pose = np.eye(4)
    pose[:3, :3] = Slerp([0, 1], turns)(share).as_matrix()
    pose[:3, 3] = (1 - share) * first.position + share * second.position
    lens = {
        name: (1 - share) * getattr(first, name) + share * getattr(second, name)
        for name in ("fx", "fy", "cx", "cy")
    }
    return first.replace(camera_to_world=pose, **lens)


class Timeline:
    """With a `step`, in seconds of the source, frames are evenly spaced from the run's first."""

    def __init__(self, frames: Sequence[Frame], step: float | None) -> None:
        self._frames, self._step = frames, step
        self._times = [frame.time for frame in frames]
        self.count = len(frames)
        if step is not None:
            if not (duration := self._times[-1] - self._times[0]):
                raise GeodgsError("this run is a still scene, so it cannot be retimed")
            require_within(duration / step + 1, "frames", "at this --fps and --speed, the bake")
            self.count = math.floor(duration / step + _ON_A_FRAME) + 1

    def at(self, index: int) -> tuple[Frame, int]:
        """The frame, and the index of the run's frame that is nearest to it."""
        if self._step is None:
            return self._frames[index], index
        time = min(self._times[0] + index * self._step, self._times[-1])
        after = min(bisect_right(self._times, time), len(self._times) - 1)
        first, second = self._frames[after - 1], self._frames[after]
        share = (time - first.time) / (second.time - first.time or 1)
        nearest = after - (share <= 0.5 + _ON_A_FRAME)
        camera = _between(first.camera, second.camera, share)
        return self._frames[nearest].replace(time=time, camera=camera), nearest
