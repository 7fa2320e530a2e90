"""Small operations on pictures whose first axes are height and width."""

import cv2
import numpy as np

type Box = tuple[slice, slice]


def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma)


def distance_to(region: np.ndarray) -> np.ndarray:
    """In pixels, from each pixel to the nearest that is True. Huge if none is."""
    return cv2.distanceTransform((~region).view(np.uint8), cv2.DIST_L2, 5)


def box_around(region: np.ndarray, margin: int) -> Box:
    x, y, width, height = cv2.boundingRect((region > 0).view(np.uint8))
    rows = slice(max(y - margin, 0), min(y + height + margin, region.shape[0]))
    return rows, slice(max(x - margin, 0), min(x + width + margin, region.shape[1]))


def filled(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Float32 values where `known` is 1, and a smooth membrane across where it is 0."""
    known = known.astype(np.float32)
    weights = known if values.ndim == 2 else known[..., None]
    if known.min() >= 1 or not known.any():
        return values * weights
    if max(known.shape) <= 2:
        return values * weights + (1 - weights) * (values * weights).sum((0, 1)) / known.sum()
    half = (known.shape[1] + 1) // 2, (known.shape[0] + 1) // 2
    sums, total = (
        cv2.resize(x, half, interpolation=cv2.INTER_AREA) for x in (values * weights, known)
    )
    means = sums / np.maximum(total if values.ndim == 2 else total[..., None], 1e-9)
    guess = cv2.resize(filled(means, (2 * total).clip(max=1)), known.shape[::-1])
    for _ in range(2):
        guess = blurred(guess + weights * (values - guess), 1)
    return guess + weights * (values - guess)
