"""A bake's evenly spaced frames: the run's own, or new ones at another rate or speed."""

import math
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from geodgs.capture import Frame
from geodgs.errors import GeodgsError
from geodgs.geometry.camera import Camera
from geodgs.io.frame_grid import fit_grid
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
    """Unless it is retimed, it has each of the run's frames, and new ones in the gaps."""

    def __init__(
        self, frames: Sequence[Frame], run_fps: float, fps: float | None, speed: float | None
    ) -> None:
        self._frames, times = frames, [frame.time for frame in frames]
        grid = fit_grid(times, run_fps)
        self.fps, self.speed = fps or grid.fps, speed or (1.0 if fps else None)
        self._places: Sequence[float] = grid.places  # of the run's frames, in the bake's
        if self.speed:
            if times[-1] == times[0]:
                raise GeodgsError("this run is a still scene, so it cannot be retimed")
            self._places = [(time - times[0]) * self.fps / self.speed for time in times]
        subject = "at this --fps and --speed, the bake" if self.speed else "the bake"
        require_within(self._places[-1] + 1, "frames", subject)
        self.count = math.floor(self._places[-1] + _ON_A_FRAME) + 1

    def at(self, index: int) -> tuple[Frame, int]:
        """The frame, and the index of the run's frame that is nearest to it."""
        before = bisect_right(self._places, index) - 1
        if self._places[before] == index or before == len(self._frames) - 1:
            return self._frames[before], before
        first, second = self._frames[before : before + 2]
        share = (index - self._places[before]) / (self._places[before + 1] - self._places[before])
        nearest = before + (share > 0.5 + _ON_A_FRAME)
        time = first.time + share * (second.time - first.time)
        camera = _between(first.camera, second.camera, share)
        return self._frames[nearest].replace(time=time, camera=camera), nearest
