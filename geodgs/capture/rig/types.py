"""A rig as it lies on disk, before anything is decoded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geodgs.capture.footage.clip import Clip
from geodgs.geometry.lens import Distortion

_FIXED = 1e-6


@dataclass(frozen=True)
class Calibration:
    """One lens and pose for each of a clip's frames, or one for them all."""

    lenses: Sequence[Distortion]
    poses: np.ndarray  # (frames or 1, 4, 4) camera to world
    start: float | None = None  # when the clip's first frame was taken, if that is known
    is_test: bool = False

    @property
    def is_fixed(self) -> bool:
        return bool(np.allclose(self.poses, self.poses[0], _FIXED, _FIXED))

    def at(self, index: int) -> tuple[Distortion, np.ndarray]:
        return self.lenses[index % len(self.lenses)], self.poses[index % len(self.poses)]


@dataclass(frozen=True, eq=False)
class Angle:
    """What one camera filmed."""

    name: str
    clip: Clip
    video: Path | None = None  # which may have sound
    calibration: Calibration | None = None
    tested: frozenset[int] = frozenset()  # frames that the source's own split holds out


@dataclass(frozen=True)
class Take:
    angles: list[Angle]
    calibrated_by: Path | None = None
    points: np.ndarray | None = None


@dataclass(frozen=True)
class Layout:
    """A rig that has been recognised, which is quicker than opening it."""

    names: list[str]
    files: list[Path]  # everything that it is read from
    open: Callable[[], Take]
