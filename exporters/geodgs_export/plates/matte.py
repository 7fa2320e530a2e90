"""From a subject's mask to a matte: the share of each pixel that the subject covers."""

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from geodgs_export.plates.filters import blurred, slices_around

_BAND = 2.5 / 854  # of the picture's longer side: how far from the truth an outline may be
_NOISE = 8.0  # grey levels; colours nearer than this cannot be told apart
_DOUBT = 2.0  # at this ratio of contrast to variance, the colours count as much as the mask
_CHOKE = 1.1  # so that noise leaves no haze outside the subject, and no holes in it


def _nearby(colours: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """Four channels: the weighted mean of the colours around each pixel, and their variance."""
    moments = np.dstack([colours, (colours**2).sum(-1)]) * weights[..., None]
    means = blurred(moments, sigma) / (blurred(weights, sigma)[..., None] + 1e-12)
    means[..., 3] = (means[..., 3] - (means[..., :3] ** 2).sum(-1)).clip(min=0)
    return means


def refine(picture: np.ndarray, mask: np.ndarray, keep_outline: bool) -> np.ndarray:
    """uint8, at the size of the RGB(A) `picture`, which may be larger than the mask.

    Near the outline, a colour is read as a mix of the subject's and the background's nearby.
    With `keep_outline`, no pixel of the mask changes sides.
    """
    zoom = np.divide(picture.shape[:2], mask.shape)
    matte = cv2.resize(mask, picture.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    if not mask.any():
        return matte
    band = max(_BAND * max(mask.shape), 1.0)
    box = slices_around(mask > 0, round(8 * band))
    colours = cv2.resize(picture, mask.shape[::-1], interpolation=cv2.INTER_AREA)[box][..., :3]
    colours, given = colours.astype(np.float32), mask[box] / np.float32(255)
    near = blurred(given, band / 2)
    coarse = np.zeros(mask.shape, np.float32)
    coarse[box] = (8 * near * (1 - near)).clip(0, 1)
    edge = cv2.resize(coarse, picture.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    pixels = np.nonzero(edge > 0.01)
    places = [
        (p + 0.5) / z - 0.5 - side.start for p, z, side in zip(pixels, zoom, box, strict=True)
    ]

    def at_edge(values: np.ndarray) -> np.ndarray:
        planes = np.moveaxis(np.atleast_3d(values), 2, 0)
        return np.stack([map_coordinates(p, places, order=1, mode="nearest") for p in planes])

    front, back = (at_edge(_nearby(colours, side**8, band)) for side in (near, 1 - near))
    line, offset = front[:3] - back[:3], picture[pixels][:, :3].T - back[:3]
    contrast = (line**2).sum(0)
    share = ((offset * line).sum(0) / (contrast + 1e-3)).clip(0, 1)
    variance = front[3] + back[3] + ((offset - share * line) ** 2).sum(0) + 3 * _NOISE**2
    trust = edge[pixels] * contrast / (contrast + _DOUBT * variance)
    prior = at_edge(blurred(given, band / 4))[0]
    alpha = 255 * (_CHOKE * (prior + trust * (share - prior) - 0.5) + 0.5)
    if keep_outline:
        alpha = alpha.clip(128 * (matte[pixels] > 191), np.where(matte[pixels] < 64, 127, 255))
    matte[pixels] = alpha.clip(0, 255).round()
    return matte
