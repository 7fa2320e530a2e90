"""The map that bends a render through the footage's lens."""

import cv2
import numpy as np
from scipy.interpolate import RectBivariateSpline

from geodgs.geometry.lens import Distortion

_SAMPLES = 65  # a side; a lens is smooth enough to interpolate between them
_MAX_OVERSCAN = 3
_MARGIN = 3  # pixels, so that no resampling filter reaches past the edge of a render


class LensMap:
    """For each pixel of the source, its place in the undistorted picture."""

    def __init__(self, lens: Distortion) -> None:
        self.distortion = lens
        self._size = np.array([lens.width, lens.height])
        self._x, self._y = (np.linspace(0, side, _SAMPLES) for side in self._size)
        pixels = np.stack(np.meshgrid(self._x, self._y), -1)
        camera = lens.pinhole(np.eye(4))
        limit = _MAX_OVERSCAN * self._size / 2 / camera.focal
        rays = np.zeros((_SAMPLES, _SAMPLES, 3))
        rays[..., 2] = 1
        for _ in range(300):  # the model has no inverse in closed form
            step = 0.5 * (pixels - lens.project(rays)) / lens.focal
            rays[..., :2] = np.clip(rays[..., :2] + step, -limit, limit)
        self._from_middle = camera.project(rays)[0] / self._size - 0.5
        reach = np.abs(self._from_middle).max() + _MARGIN / self._size.min()
        self.overscan = round(2 * float(reach), 4)
        self._lookups: dict[tuple[int, ...], list[np.ndarray]] = {}

    def _offsets(self, width: int, height: int) -> list[np.ndarray]:
        """Across and down from the picture's middle, in its sides, for the source at this size."""
        sides = zip((width, height), self._size, strict=True)
        x, y = ((np.arange(count) + 0.5) * side / count for count, side in sides)
        planes = np.moveaxis(self._from_middle, 2, 0)
        return [RectBivariateSpline(self._y, self._x, plane)(y, x) for plane in planes]

    def bend(self, pixels: np.ndarray) -> np.ndarray:
        """An undistorted picture as the lens shows it. Its edge fills what undistorting cropped."""
        if (size := pixels.shape[1::-1]) not in self._lookups:
            pairs = zip(self._offsets(*size), size, strict=True)
            self._lookups[size] = [((x + 0.5) * side - 0.5).astype("f4") for x, side in pairs]
        x, y = self._lookups[size]
        return cv2.remap(pixels, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def encode(self) -> bytes:
        """A 16-bit ST map: red is 0 at the widened picture's left, green is 0 at its bottom."""
        across, down = (offsets / self.overscan for offsets in self._offsets(*self._size))
        bgr = np.stack([np.ones_like(down), 0.5 - down, 0.5 + across], -1).clip(0, 1)
        # Pillow writes no 16-bit colour.
        return cv2.imencode(".png", (bgr * 65535).round().astype("u2"))[1].tobytes()
