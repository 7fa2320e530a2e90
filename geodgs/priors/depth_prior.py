"""Depth maps from elsewhere. Each is fitted to what was measured, to count as far as it agrees."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from geodgs.priors.depth import FARTHEST, Measured

_FEWEST_CELLS, _MOST_CELLS = 100, 1500
_AGREES, _DISAGREES = 0.15, 0.4  # a fit's typical miss, over the measured map's own spread
_LEAST_SPREAD = 0.03  # of the inverse depth: a flatter scene can vouch for no map
_IN_FRONT = 0.6, 0.8  # shares of the subject: a map that has it in front of less does not see it
_RING = 7  # cells around the subject


@dataclass(frozen=True)
class DepthPrior:
    """Where the maps come from. They are of depth or of its inverse, at any scale and shift."""

    name: str
    of_frame: Callable[[int, int, int], np.ndarray]  # (frame, width, height); NaN where unknown


def _ramp(value: float, zero: float, one: float) -> float:
    return float(np.clip((value - zero) / (one - zero), 0, 1))


def _fitted(values: np.ndarray, own: Measured, is_inverse: bool) -> tuple[np.ndarray, float]:
    """The map as inverse depth, and its miss over the measured spread."""
    known = np.flatnonzero(np.isfinite(values) & (own.sure > 0.1 * own.sure.max()))
    if len(known) < _FEWEST_CELLS:
        return np.full_like(values, np.nan), np.inf
    known = known[:: len(known) // _MOST_CELLS + 1]
    x, inverse = values.flat[known], own.inverse.flat[known].clip(min=1 / FARTHEST)
    values = (values - np.median(x)) / (np.median(np.abs(x - np.median(x))) + 1e-20)
    design, usual = np.c_[values.flat[known], np.ones(len(known))], np.median(inverse)
    target, units = (inverse, 1) if is_inverse else (1 / inverse, inverse**2)
    weights = np.sqrt(own.sure.flat[known]) / (1 + np.abs(design[:, 0]) / 5)
    for _ in range(6):
        line = np.linalg.lstsq(design * (units * weights)[:, None], target * units * weights)[0]
        misses = np.abs(design @ line - target) * units
        weights = np.sqrt(own.sure.flat[known]) / (
            1 + (misses / (3 * np.median(misses) + 1e-9)) ** 2
        )
    fitted = line[0] * values + line[1]
    fitted = fitted if is_inverse else 1 / fitted.clip(min=0.02 / usual)
    spread = np.median(np.abs(inverse - usual))
    miss = np.median(np.abs(fitted.flat[known] - inverse)) / (spread + 1e-9)
    return fitted.clip(min=1 / FARTHEST), float(miss) if spread > _LEAST_SPREAD * usual else np.inf


def _share_in_front(inverse: np.ndarray, covered: np.ndarray) -> float:
    """Of the subject's cells, against what is beside each in its row.

    A mere slope from the bottom of the picture to its top agrees with a floor, but fails this.
    """
    inside = (covered > 0.9) & np.isfinite(inverse)
    clear = (cv2.dilate(covered, np.ones((3, 3))) < 0.1) & np.isfinite(inverse)
    beside = clear & (cv2.dilate(covered, np.ones((1, 2 * _RING + 1))) > 0.5)
    rows = np.where(beside, inverse, 0).sum(1, keepdims=True), beside.sum(1, keepdims=True)
    inside &= rows[1] > 0
    return float((inverse * rows[1] > 1.02 * rows[0])[inside].mean()) if inside.any() else np.nan


def aligned(
    maps: Mapping[int, np.ndarray],
    measured: Mapping[int, Measured],
    covered: Mapping[int, np.ndarray],
) -> dict[int, Measured]:
    """For the keyframes whose map agrees. `covered` is the subject's share of each cell."""
    readings = [{i: _fitted(maps[i], measured[i], kind) for i in maps} for kind in (True, False)]
    fits = min(readings, key=lambda each: np.median([miss for _, miss in each.values()]))
    shares = np.array([_share_in_front(inverse, covered[i]) for i, (inverse, _) in fits.items()])
    shares = shares[np.isfinite(shares)]
    usual = _ramp(float(np.median([miss for _, miss in fits.values()])), _DISAGREES, _AGREES)
    usual *= _ramp(float(np.median(shares)), *_IN_FRONT) if len(shares) else 1
    return {
        i: Measured(np.nan_to_num(inverse, nan=1), np.isfinite(inverse) * np.float32(trust))
        for i, (inverse, miss) in fits.items()
        if (trust := usual * _ramp(miss, 2 * _DISAGREES, 2 * _AGREES)) > 0
    }


def blended(own: Measured, prior: Measured, is_clear: np.ndarray) -> Measured:
    """The prior stands in where measuring is unsure."""
    weight = prior.sure * is_clear * (1 - own.sure) * np.float32(0.3)
    total = own.sure + weight
    return Measured(own.inverse + (prior.inverse - own.inverse) * weight / (total + 1e-12), total)
