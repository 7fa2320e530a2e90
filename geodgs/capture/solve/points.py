"""The points of a solve that stand still and whose depth is measured."""

import numpy as np

from geodgs.capture.solve.bundle import Bundle
from geodgs.capture.solve.types import Tracks
from geodgs.geometry.camera import unit

MIN_POINTS = 50
_STRAY_PX = 1.0  # a point that misses by more, and by more than most do, may be moving
_MIN_PARALLAX_PX = 0.7  # the standard deviation of a point's direction from its cameras
_GOOD_PARALLAX = np.radians(0.25)


def static_points(bundle: Bundle, seen: Tracks) -> np.ndarray:
    """(N, 3) in the bundle's world."""
    ids, point, views = np.unique(seen.track, return_inverse=True, return_counts=True)
    errors = np.sqrt(np.bincount(point, bundle.errors(seen) ** 2) / views)
    is_static = (errors < max(_STRAY_PX, 2 * np.median(errors))) & (
        views >= views.max().clip(max=3)
    )
    # The mean of unit vectors is shorter the wider they spread.
    mean = [np.bincount(point, axis) / views for axis in unit(bundle.bearings(seen)).T]
    parallax = np.sqrt(np.maximum(1 - np.sum(np.square(mean), 0), 0))
    needed = max(min(_GOOD_PARALLAX, np.median(parallax) / 2), _MIN_PARALLAX_PX / bundle.focal)
    ids = ids[is_static & (parallax > needed)]
    return bundle.origins[ids] + bundle.directions[ids] / bundle.inverse_depths[ids, None]
