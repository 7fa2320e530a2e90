"""Boxes and overlaps of masks."""

from typing import NamedTuple

import cv2
import numpy as np

from geodgs.priors.grids import resized

_MARGIN = 1.35  # a crop's side over its object's
_LEAST_CROP = 0.2  # of the picture's long side
_MOST_STRETCH = 1.5


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def share(self, x: float, y: float) -> tuple[float, float]:
        return (x - self.left) / self.width, (y - self.top) / self.height


def bounds(mask: np.ndarray) -> Box:
    return Box(*cv2.boundingRect(mask.astype(np.uint8)))


def crop_around(mask: np.ndarray, least: tuple[float, float] = (0, 0)) -> Box:
    """A crop that shows the mask and its surroundings, or the whole picture if it is empty."""
    size = np.array(mask.shape[::-1])
    if not mask.any():
        return Box(0, 0, *size.tolist())
    box = np.array(bounds(mask))
    sides = np.maximum(box[2:] * _MARGIN + 0.04 * size.max(), least)
    sides = np.maximum(sides, max(sides.max() / _MOST_STRETCH, _LEAST_CROP * size.max()))
    sides = np.minimum(np.ceil(sides), size).astype(int)
    corner = np.clip(box[:2] + (box[2:] - sides) // 2, 0, size - sides)
    return Box(*corner.tolist(), *sides.tolist())


def iou(a: np.ndarray, b: np.ndarray) -> float:
    """1 if both are empty."""
    union = np.count_nonzero(a | b)
    return np.count_nonzero(a & b) / union if union else 1.0


def share_inside(part: np.ndarray, whole: np.ndarray) -> float:
    return np.count_nonzero(part & whole) / max(int(part.sum()), 1)


def grown(mask: np.ndarray, share: float) -> np.ndarray:
    """Wider all round, by a share of the long side."""
    side = 2 * max(round(share * max(mask.shape)), 1) + 1
    return cv2.dilate(mask.astype(np.uint8), np.ones((side, side), np.uint8)) > 0


def pieces(mask: np.ndarray) -> list[np.ndarray]:
    """Its connected parts, the largest first."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return [labels == 1 + i for i in np.argsort(-stats[1:, cv2.CC_STAT_AREA])]


def scaled_mask(mask: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return resized((mask > 0) * np.uint8(255), (size[0], size[1])) > 127


def spread_points(mask: np.ndarray, most: int) -> list[tuple[float, float]]:
    """Points that are deep inside the mask and far from each other, as shares of its sides."""
    room = np.pad(mask, 1).astype(np.uint8)
    points: list[tuple[float, float]] = []
    while len(points) < most and room.any():
        depth = cv2.distanceTransform(room, cv2.DIST_L2, 3)
        y, x = divmod(int(depth.argmax()), room.shape[1])
        points.append(((x - 0.5) / mask.shape[1], (y - 0.5) / mask.shape[0]))
        cv2.circle(room, (x, y), int(depth.max()), 0, -1)
    return points
