"""One take's frames at the sizes that masks need, and the optical flow between them."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from geodgs.io.images import fit_within
from geodgs.priors.grids import cell_indices, resized, sample

PICTURE_SIDE = 1280  # masks are made no larger than this, then enlarged
_FLOW_SIDE = 432
_GREYS_HELD, _FLOWS_HELD = 1000, 320  # about 100 and 270 MB
_LEAST_FLOW_SIDE = 32  # DIS refuses pictures that are smaller than its patches


def pixel_grid(size: tuple[int, int]) -> np.ndarray:
    """(height, width, 2): each pixel's own x and y."""
    return cell_indices(np.empty(size[::-1], bool))


def flow_size(size: tuple[int, int]) -> tuple[int, int]:
    return max(size[0], _LEAST_FLOW_SIDE), max(size[1], _LEAST_FLOW_SIDE)


def dense_flow(before: np.ndarray, after: np.ndarray, fine: bool = False) -> np.ndarray:
    """Between grey pictures. Unless it is `fine`, it is found at half their size."""
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    dis.setFinestScale(0 if fine or max(before.shape) < _FLOW_SIDE / 2 else 1)
    return dis.calc(before, after, None)  # type: ignore[call-overload]


class Take:
    """Only the pictures and flows that were last asked for are held."""

    def __init__(self, frames: Sequence[np.ndarray]) -> None:
        self._frames, self.count = frames, len(frames)
        height, width = frames[0].shape[:2]
        self.full_size = width, height
        self.size = fit_within(self.full_size, PICTURE_SIDE)
        self.flow_size = flow_size(fit_within(self.full_size, _FLOW_SIDE))
        self.picture = lru_cache(16)(self._picture)
        self.grey = lru_cache(_GREYS_HELD)(self._grey)
        self.flow = lru_cache(_FLOWS_HELD)(self._flow)

    def _picture(self, frame: int) -> np.ndarray:
        """RGB, over black."""
        rgba = cv2.cvtColor(np.ascontiguousarray(self._frames[frame]), cv2.COLOR_RGBA2mRGBA)
        return cv2.cvtColor(resized(rgba, self.size), cv2.COLOR_RGBA2RGB)

    def _grey(self, frame: int) -> np.ndarray:
        return resized(cv2.cvtColor(self.picture(frame), cv2.COLOR_RGB2GRAY), self.flow_size)

    def _flow(self, start: int, end: int) -> np.ndarray:
        return dense_flow(self.grey(start), self.grey(end))

    def carry(self, mask: np.ndarray, start: int, end: int) -> np.ndarray:
        """A mask of frame `start`, roughly as it is in frame `end`, at `flow_size`."""
        source = self.follow(pixel_grid(self.flow_size), end, start)
        return sample(resized(mask.astype(np.float32), self.flow_size), source) > 0.5

    def follow(self, xy: np.ndarray, start: int, end: int) -> np.ndarray:
        """Where points of frame `start` are in frame `end`, in pixels of `flow_size`."""
        step = 1 if end > start else -1
        for frame in range(start, end, step):
            xy = xy + sample(self.flow(frame, frame + step), xy)
        return xy
