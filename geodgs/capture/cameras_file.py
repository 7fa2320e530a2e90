"""The geodgs-cameras file: a camera solve, ours or another tracker's."""

from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeInt

from geodgs.geometry.camera import Intrinsics
from geodgs.geometry.lens import Distortion
from geodgs.io.files import Document, Record


def _rigid(rows: list[tuple[float, ...]]) -> list[tuple[float, ...]]:
    pose = np.eye(4)
    pose[:3] = rows[:3]
    if np.linalg.det(pose) <= 0 or np.linalg.cond(pose[:3, :3]) > 1.02:
        raise ValueError("is not a rotation and a translation")
    left, _, right = np.linalg.svd(pose[:3, :3])  # a scaled Blender camera sees the same
    pose[:3, :3] = left @ right
    return [tuple(row) for row in pose.tolist()]


Pose = Annotated[
    list[tuple[float, float, float, float]],
    Field(min_length=3, max_length=4),
    AfterValidator(_rigid),
]


class Coefficients(Record):
    k1: float = 0
    k2: float = 0
    k3: float = 0
    p1: float = 0
    p2: float = 0


class PosedFrame(Record):
    source_index: NonNegativeInt
    camera_to_world: Pose  # OpenCV axes


class Cameras(Document, Intrinsics):
    """Lengths are in pixels of the upright source, whose first pixel's centre is (0.5, 0.5)."""

    FORMAT = "geodgs-cameras"
    VERSION = 1

    distortion: Coefficients | None = None
    frames: Annotated[list[PosedFrame], Field(min_length=1)]
    points: list[tuple[float, float, float]] = Field(default_factory=list)

    @property
    def lens(self) -> Distortion:
        return Distortion(**self.intrinsics, **dict(self.distortion or Coefficients()))
