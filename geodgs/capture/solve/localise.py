"""From the keyframes' cameras to those of every frame."""

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation, Slerp

from geodgs.capture.solve.adjustment import adjust, noise_scale
from geodgs.capture.solve.bundle import Bundle
from geodgs.capture.solve.starts import orient, triangulate
from geodgs.capture.solve.types import Tracks


def _interpolate(bundle: Bundle, posed: np.ndarray) -> None:
    if bundle.times is not None:
        known, times = bundle.times[posed], bundle.times.clip(*bundle.times[posed[[0, -1]]])
        turns = Slerp(known, Rotation.from_matrix(bundle.rotations[posed]))
        bundle.rotations = turns(times).as_matrix()
        bundle.positions = make_interp_spline(known, bundle.positions[posed], 1)(times)
        bundle.log_zooms = np.interp(times, known, bundle.log_zooms[posed])


def localise(bundle: Bundle, tracks: Tracks, keyframes: np.ndarray) -> tuple[Bundle, Tracks]:
    """Also gives the observations that were used. A frame that has none is interpolated."""
    bundle, seen = bundle.copy(), tracks.within(keyframes)
    triangulate(bundle, seen[~bundle.is_placed(seen)])
    bundle = adjust(bundle, seen, keyframes[:0], 1, 1)
    scale = noise_scale(bundle, seen)
    bundle = adjust(bundle, seen, keyframes[1:], scale, 10, lens=True)

    seen = tracks[bundle.is_placed(tracks)]
    _interpolate(bundle, keyframes)
    between = np.setdiff1d(seen.frames, keyframes)
    for frame in between:
        orient(bundle, seen.at(frame))
    bundle = adjust(bundle, seen, between, 3 * scale, 2, points=False)
    bundle = adjust(bundle, seen, seen.frames, scale, 3, points=False)
    _interpolate(bundle, seen.frames)
    return bundle, seen
