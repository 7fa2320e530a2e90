"""What every reader returns, so that nothing downstream knows the source."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from geodgs.camera import Camera
from geodgs.files import Record


class Frame(Record):
    source_index: int  # its place in the source, before any range was chosen
    time: float  # seconds
    camera: Camera


@dataclass(frozen=True, eq=False)
class Shot:
    """A frame with its picture."""

    frame: Frame
    decode: Callable[[int, int], np.ndarray]  # (width, height) -> pixels at that size

    def pixels(self) -> np.ndarray:
        """(height, width, 4) uint8: sRGB with straight alpha."""
        return self.decode(self.frame.camera.width, self.frame.camera.height)


def read_pixels(shots: Sequence[Shot]) -> list[np.ndarray]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(Shot.pixels, shots))


@dataclass(frozen=True)
class Capture:
    """Everything is in the source's own world frame, and in order of time."""

    frames: list[Frame]  # the timeline: one for each moment, whether or not it is trained on
    train: list[Shot]
    test: list[Shot]
    fps: float
