"""Values laid over a picture, at a resolution of their own."""

from dataclasses import dataclass

import cv2
import numpy as np

_REMAP_ROW = 16_384  # OpenCV takes no longer row of places


@dataclass(frozen=True)
class Grid:
    """Places are in the picture's pixels, whose first centre is (0.5, 0.5)."""

    values: np.ndarray  # (height, width) or (height, width, channels)
    corner: np.ndarray | float = 0.0  # of the first cell
    step: np.ndarray | float = 1.0  # a cell's size

    def at(self, xy: np.ndarray) -> np.ndarray:
        """Bilinear, at (N, 2) places. Beyond the grid, its edge goes on."""
        values = self.values.astype(np.float32, copy=False)
        if not len(xy):
            return np.zeros((0, *values.shape[2:]), np.float32)
        cells = ((xy - self.corner) / self.step - 0.5).astype(np.float32)
        parts = (
            sample(values, part[None])[0]
            for part in np.split(cells, range(_REMAP_ROW, len(cells), _REMAP_ROW))
        )
        return np.concatenate(list(parts))

    def cells(self, xy: np.ndarray) -> np.ndarray:
        """The column and row of the cell that each of (N, 2) places is in, or is nearest to."""
        last = np.subtract(self.values.shape[1::-1], 1)
        return ((xy - self.corner) / self.step).astype(int).clip(0, last)

    def scaled(self, factors: np.ndarray) -> "Grid":
        """Over the same picture, at that many times its width and height."""
        return Grid(self.values, self.corner * factors, self.step * factors)

    def centres(self) -> np.ndarray:
        """(height, width, 2) places."""
        return (cell_indices(self.values) + 0.5) * self.step + self.corner


def cell_indices(image: np.ndarray) -> np.ndarray:
    """(height, width, 2) float32: each pixel's column and row."""
    return cv2.merge(np.meshgrid(*(np.arange(n, dtype=np.float32) for n in image.shape[1::-1])))


def resized(image: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    is_smaller = size[0] < image.shape[1]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if is_smaller else cv2.INTER_LINEAR)


def sample(image: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Bilinear, at (height, width, 2) float32 columns and rows. Beyond it, its edge goes on."""
    return cv2.remap(image, xy, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def length(vectors: np.ndarray) -> np.ndarray:
    return np.hypot(vectors[..., 0], vectors[..., 1])


def filled(image: np.ndarray, known: np.ndarray) -> np.ndarray:
    """What is not `known` (0 to 1) is filled smoothly from around it; zero if nothing is known."""
    image, known = image.astype(np.float32, copy=False), known.astype(np.float32, copy=False)
    weight = known.reshape(known.shape + (1,) * (image.ndim - 2))
    if known.size == 1 or known.min() == 1:
        return image * (weight > 0)
    half = tuple((side + 1) // 2 for side in known.shape[::-1])
    share = cv2.resize(known, half, interpolation=cv2.INTER_AREA)
    total = cv2.resize(image * weight, half, interpolation=cv2.INTER_AREA)
    mean = total / (share.reshape(total.shape[:2] + weight.shape[2:]) + 1e-12)
    around = cv2.resize(filled(mean, np.minimum(2 * share, 1)), known.shape[::-1])
    return around + weight * (image - around)


def scattered(
    grid: Grid, xy: np.ndarray, values: np.ndarray, weights: np.ndarray | float, blur: float
) -> np.ndarray:
    """Values at (N, 2) places, spread over all of the grid's cells. `blur` is in cells."""
    sums, (columns, rows) = np.zeros((2, *grid.values.shape), np.float32), grid.cells(xy).T
    np.add.at(sums[0], (rows, columns), values * weights)
    np.add.at(sums[1], (rows, columns), weights)
    total, weight = (cv2.GaussianBlur(plane, (0, 0), blur) for plane in sums)
    return filled(total / (weight + 1e-12), (weight / (0.05 * weight.max() + 1e-12)).clip(max=1))


def box_around(mask: np.ndarray, margin: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of what is set, within the picture."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    right, bottom = min(x + width + margin, mask.shape[1]), min(y + height + margin, mask.shape[0])
    return max(x - margin, 0), max(y - margin, 0), right, bottom


def inset(mask: np.ndarray) -> np.ndarray:
    """How many pixels each one lies inside a boolean mask."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3).clip(max=max(mask.shape))
