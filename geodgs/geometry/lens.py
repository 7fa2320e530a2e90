"""Lens distortion, and the pinhole picture that is left without it."""

from functools import lru_cache
from typing import Literal

import numpy as np

from geodgs.errors import GeodgsError
from geodgs.geometry.camera import Camera, Intrinsics

_ZOOMS = 1.002 ** np.arange(550)  # up to 3x


class Distortion(Intrinsics):
    """The original lens, in OpenCV's model, on the upright source's pixel grid.

    A ray of a frame's pinhole camera, put through this lens, gives its pixel in the source.
    """

    model: Literal["opencv", "fisheye"] = "opencv"
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    k5: float = 0
    k6: float = 0
    p1: float = 0
    p2: float = 0

    @property
    def is_pinhole(self) -> bool:
        terms = self.k1, self.k2, self.k3, self.k4, self.k5, self.k6, self.p1, self.p2
        return self.model == "opencv" and not any(terms)

    def turned(self) -> "Distortion":
        """For the picture after a quarter turn anticlockwise."""
        swapped = {"width": self.height, "height": self.width, "fx": self.fy, "fy": self.fx}
        return self.replace(**swapped, cx=self.cy, cy=self.width - self.cx, p1=-self.p2, p2=self.p1)

    def project(self, rays: np.ndarray) -> np.ndarray:
        """(..., 3) directions in the camera's axes to (..., 2) pixels of the source."""
        x, y = rays[..., 0] / rays[..., 2], rays[..., 1] / rays[..., 2]
        r2 = x * x + y * y
        if self.model == "fisheye":
            radius = np.sqrt(r2) + 1e-12
            angle = np.arctan(radius)
            gain = angle / radius * np.polyval([self.k4, self.k3, self.k2, self.k1, 1], angle**2)
        else:
            gain = np.polyval([self.k3, self.k2, self.k1, 1], r2)
            gain /= np.polyval([self.k6, self.k5, self.k4, 1], r2)
        u = x * gain + 2 * self.p1 * x * y + self.p2 * (r2 + 2 * x * x)
        v = y * gain + 2 * self.p2 * x * y + self.p1 * (r2 + 2 * y * y)
        return np.stack([u, v], -1) * self.focal + self.principal_point

    def pinhole(self, camera_to_world: np.ndarray) -> Camera:
        """The undistorted camera: zoomed in just enough to leave no empty border."""
        return self._camera(1 if self.is_pinhole else _zoom(self), camera_to_world)

    def undistort(self, pixels: np.ndarray) -> np.ndarray:
        """A picture through this lens, at any size, as the pinhole camera sees it at that size."""
        if self.is_pinhole:
            return pixels
        import cv2

        lookup = _lookup(self, pixels.shape[1], pixels.shape[0])
        return cv2.remap(pixels, *lookup, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    def _camera(self, zoom: float, camera_to_world: np.ndarray) -> Camera:
        grid = self.intrinsics | {"fx": self.fx * zoom, "fy": self.fy * zoom}
        return Camera.model_validate(grid | {"camera_to_world": camera_to_world})


@lru_cache(maxsize=64)
def _zoom(lens: Distortion) -> float:
    size = np.array([lens.width, lens.height])
    grid = np.stack(np.meshgrid(*(np.linspace(0.5, side - 0.5, 17) for side in size)), -1)
    for zoom in _ZOOMS:
        pixels = lens.project(lens._camera(zoom, np.eye(4)).rays(grid))
        # Far from the axis a polynomial turns back, and shows the same pixels twice.
        unfolded = np.diff(pixels[..., 0], axis=1).min() > 0 < np.diff(pixels[..., 1], axis=0).min()
        if unfolded and (pixels >= 0).all() and (pixels <= size).all():
            return float(zoom)
    raise GeodgsError("the lens distortion is too strong to remove: check the calibration")


@lru_cache(maxsize=2)
def _lookup(lens: Distortion, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    camera = lens.pinhole(np.eye(4)).resized(width, height)
    pixels = lens.resized(width, height).project(camera.rays(camera.pixel_centres())) - 0.5
    return pixels[..., 0].astype(np.float32), pixels[..., 1].astype(np.float32)
