"""The pinhole camera that every reader produces and every renderer takes."""

from typing import Annotated

import numpy as np
from pydantic import Field, field_validator

from geodgs.io.files import Record

_Row = tuple[float, float, float, float]
_Positive = Annotated[float, Field(gt=0)]


class Camera(Record):
    """OpenCV axes: x right, y down, z forward. The first pixel's centre is at (0.5, 0.5)."""

    width: Annotated[int, Field(gt=0)]
    height: Annotated[int, Field(gt=0)]
    fx: _Positive
    fy: _Positive
    cx: float
    cy: float
    camera_to_world: tuple[_Row, _Row, _Row, _Row]
    near: _Positive = 0.01  # splats whose centres are nearer than this are not drawn

    @field_validator("camera_to_world", mode="before")
    @classmethod
    def _accept_arrays(cls, value: object) -> object:
        return value.tolist() if isinstance(value, np.ndarray) else value

    @property
    def position(self) -> np.ndarray:
        return np.array(self.camera_to_world)[:3, 3]

    @property
    def forward(self) -> np.ndarray:
        return np.array(self.camera_to_world)[:3, 2]

    @property
    def world_to_camera(self) -> np.ndarray:
        return np.linalg.inv(np.array(self.camera_to_world))

    def resized(self, width: int, height: int) -> "Camera":
        """The same field of view on another pixel grid."""
        x, y = width / self.width, height / self.height
        scaled = {"fx": self.fx * x, "fy": self.fy * y, "cx": self.cx * x, "cy": self.cy * y}
        return self.replace(width=width, height=height, **scaled)

    def turned(self, rotation: np.ndarray, pivot: np.ndarray | float = 0) -> "Camera":
        """Carried along by a 3x3 rotation of the world about `pivot`."""
        pose = np.array(self.camera_to_world)
        pose[:3, :3] = rotation @ pose[:3, :3]
        pose[:3, 3] = rotation @ (self.position - pivot) + pivot
        return self.replace(camera_to_world=pose)


def held_up(camera_to_world: np.ndarray) -> np.ndarray:
    """Up, from (N, 4, 4) poses. People hold a camera level, so up is square to its x axis."""
    rights, up = camera_to_world[:, :3, 0], -camera_to_world[:, :3, 1].mean(0)
    up = np.linalg.solve(rights.T @ rights / len(rights) + 0.003 * np.eye(3), up)
    return up / (np.linalg.norm(up) + 1e-30)
