"""Small operations on pictures whose first axes are height and width."""

import cv2
import numpy as np

from geodgs.priors.grids import box_around


def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma)


def slices_around(region: np.ndarray, margin: int) -> tuple[slice, slice]:
    left, top, right, bottom = box_around(region, margin)
    return slice(top, bottom), slice(left, right)
