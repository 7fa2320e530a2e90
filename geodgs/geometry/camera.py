"""The pinhole camera that every reader produces and every renderer takes."""

from typing import Any, Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt, field_validator

from geodgs.io.files import Record

_Row = tuple[float, float, float, float]
OPENGL_TO_OPENCV = np.diag([1.0, -1, -1, 1])  # a camera's axes, either way


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-30)


class Intrinsics(Record):
    """A pixel grid and the pinhole behind it. The first pixel's centre is at (0.5, 0.5)."""

    width: PositiveInt
    height: PositiveInt
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float

    @property
    def focal(self) -> np.ndarray:
        return np.array([self.fx, self.fy])

    @property
    def principal_point(self) -> np.ndarray:
        return np.array([self.cx, self.cy])

    @property
    def intrinsics(self) -> dict[str, Any]:
        """These six fields alone, to make another kind of camera from."""
        return {name: getattr(self, name) for name in Intrinsics.model_fields}

    def pixel_centres(self) -> np.ndarray:
        """(height, width, 2): x and y."""
        return np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), -1) + 0.5

    def resized(self, width: int, height: int) -> Self:
        """The same field of view on another pixel grid."""
        x, y = width / self.width, height / self.height
        scaled = {"fx": self.fx * x, "fy": self.fy * y, "cx": self.cx * x, "cy": self.cy * y}
        return self.replace(width=width, height=height, **scaled)

    def thinned(self, stride: int, left: int = 0, top: int = 0) -> Self:
        """The grid of a picture's [top::stride, left::stride]."""
        cx, cy = (self.principal_point - (left, top) - 0.5) / stride + 0.5
        width, height = len(range(left, self.width, stride)), len(range(top, self.height, stride))
        fx, fy = self.focal / stride
        return self.replace(width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)


class Camera(Intrinsics):
    """OpenCV axes: x right, y down, z forward."""

    camera_to_world: tuple[_Row, _Row, _Row, _Row]
    near: PositiveFloat = 0.01  # splats whose centres are nearer than this are not drawn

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

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(..., 3) world points to (..., 2) pixels and their depths along the axis.

        Behind the camera, the depth is negative and the pixel is finite but means nothing.
        """
        pose = self.world_to_camera
        local = points @ pose[:3, :3].T + pose[:3, 3]
        slopes = local[..., :2] / np.maximum(local[..., 2:], 1e-12)
        return slopes * self.focal + self.principal_point, local[..., 2]

    def sees(self, pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """Which results of `project` are in the picture, and beyond `near`."""
        inside = (pixels >= 0) & (pixels < (self.width, self.height))
        return inside.all(-1) & (depths > self.near)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """(..., 2) pixels to (..., 3) directions in the camera's own axes, with z = 1."""
        slopes = (pixels - self.principal_point) / self.focal
        return np.concatenate([slopes, np.ones_like(slopes[..., :1])], -1)

    def bearings(self, pixels: np.ndarray) -> np.ndarray:
        """(..., 2) pixels to (..., 3) unit vectors in the world."""
        return unit(self.rays(pixels) @ np.array(self.camera_to_world)[:3, :3].T)

    def unproject(self, pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """The world points that `project` gives these pixels and depths for."""
        pose = np.array(self.camera_to_world)
        return (self.rays(pixels) * depths[..., None]) @ pose[:3, :3].T + pose[:3, 3]

    def turned(self, rotation: np.ndarray, pivot: np.ndarray | float = 0) -> "Camera":
        """Carried along by a 3x3 rotation of the world about `pivot`."""
        pose = np.array(self.camera_to_world)
        pose[:3, :3] = rotation @ pose[:3, :3]
        pose[:3, 3] = rotation @ (self.position - pivot) + pivot
        return self.replace(camera_to_world=pose)


def held_up(camera_to_world: np.ndarray) -> np.ndarray:
    """Up, from (N, 4, 4) poses. People hold a camera level, so up is square to its x axis."""
    rights, up = camera_to_world[:, :3, 0], -camera_to_world[:, :3, 1].mean(0)
    return unit(np.linalg.solve(rights.T @ rights / len(rights) + 0.003 * np.eye(3), up))
