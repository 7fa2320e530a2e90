"""Lens distortion, and the pinhole picture that is left without it."""

from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from geodgs.errors import GeodgsError
from geodgs.geometry.camera import Camera, Intrinsics

_ZOOMS = 1.002 ** np.arange(550)  # up to 3x
_Rare = Annotated[float, Field(exclude_if=lambda value: not value)]  # stored only where it is used


class Distortion(Intrinsics):
    """The original lens, on the upright source's pixel grid.

    A ray of a frame's pinhole camera, put through this lens, gives its pixel in the source.

    opencv: OpenCV's, in which k4 to k6 divide.
    fisheye: OpenCV's fisheye, with k1 to k4.
    polynomial: Brown's, in which k1 to k6 all multiply, and s1 and s2 are a thin prism's.
    thin_prism: that polynomial on an equidistant fisheye, as COLMAP's THIN_PRISM_FISHEYE.
    """

    model: Literal["opencv", "fisheye", "polynomial", "thin_prism"] = "opencv"
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    k5: float = 0
    k6: float = 0
    p1: float = 0
    p2: float = 0
    s1: _Rare = 0
    s2: _Rare = 0
    skew: _Rare = 0  # y's share in x, in units of fx

    @property
    def is_pinhole(self) -> bool:
        terms = self.k1, self.k2, self.k3, self.k4, self.k5, self.k6, self.p1, self.p2
        return self.model == "opencv" and not any(terms) and not self.skew

    def turned(self) -> "Distortion":
        """For the picture after a quarter turn anticlockwise."""
        if self.skew:
            raise GeodgsError("a camera with skew cannot have a picture that EXIF turns")
        swapped = {"width": self.height, "height": self.width, "fx": self.fy, "fy": self.fx}
        terms = {"p1": -self.p2, "p2": self.p1, "s1": self.s2, "s2": -self.s1}
        return self.replace(**swapped, **terms, cx=self.cy, cy=self.width - self.cx)

    def project(self, rays: np.ndarray) -> np.ndarray:
        """(..., 3) directions in the camera's axes to (..., 2) pixels of the source."""
        x, y = rays[..., 0] / rays[..., 2], rays[..., 1] / rays[..., 2]
        radius = np.hypot(x, y) + 1e-12
        equidistant = np.arctan(radius) / radius
        if self.model == "thin_prism":
            x, y = x * equidistant, y * equidistant
        r2, radial = x * x + y * y, [self.k6, self.k5, self.k4, self.k3, self.k2, self.k1, 1]
        if self.model == "opencv":
            gain = np.polyval(radial[3:], r2) / np.polyval([*radial[:3], 1], r2)
        elif self.model == "fisheye":
            gain = equidistant * np.polyval(radial[2:], r2 * equidistant**2)
        else:
            gain = np.polyval(radial, r2)
        u = x * gain + 2 * self.p1 * x * y + self.p2 * (r2 + 2 * x * x) + self.s1 * r2
        v = y * gain + 2 * self.p2 * x * y + self.p1 * (r2 + 2 * y * y) + self.s2 * r2
        return np.stack([u + self.skew * v, v], -1) * self.focal + self.principal_point

    def pinhole(self, camera_to_world: np.ndarray) -> Camera:
        """The undistorted camera: zoomed in just enough to leave no empty border."""
        return self._camera(1 if self.is_pinhole else _zoom(self), camera_to_world)

    def undistort(self, pixels: np.ndarray, is_smooth: bool = True) -> np.ndarray:
        """A picture through this lens, at any size, as the pinhole camera sees it at that size."""
        if self.is_pinhole:
            return pixels
        import cv2

        lookup = _lookup(self, pixels.shape[1], pixels.shape[0])
        method = cv2.INTER_CUBIC if is_smooth else cv2.INTER_NEAREST
        return cv2.remap(pixels, *lookup, method, borderMode=cv2.BORDER_REPLICATE)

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


@lru_cache(maxsize=32)  # a rig's cameras are undistorted side by side
def _lookup(lens: Distortion, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    camera = lens.pinhole(np.eye(4)).resized(width, height)
    pixels = lens.resized(width, height).project(camera.rays(camera.pixel_centres())) - 0.5
    return pixels[..., 0].astype(np.float32), pixels[..., 1].astype(np.float32)
