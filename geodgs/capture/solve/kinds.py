"""What kind of shot it is: the simplest camera that explains the keyframes' tracks."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geodgs.capture.solve import starts
from geodgs.capture.solve.adjustment import adjust, misfit, noise_scale
from geodgs.capture.solve.bundle import Bundle
from geodgs.capture.solve.matching import pairs_of
from geodgs.capture.solve.points import MIN_POINTS, static_points
from geodgs.capture.solve.types import MIN_MATCHES, Tracks
from geodgs.capture.types import CameraMotion

STILL_PX = 0.4  # of many features together
_EXPLAINED = 4e-4  # of the long side: a pan that misses by less leaves no parallax to measure
_NOISE_PX = 1.2  # of one weak feature in compressed video
_DOUBTFUL_PX = 1.0  # a path that misses by more gets another start, from COLMAP
_SWELL_PENALTY = 0.1  # for each factor of e by which the scene's distance changes
# A freer camera always fits a little better. It must cut the error to this share.
_TRAVEL_GAIN, _DISTORTION_GAIN, _REGROW_GAIN = 0.8, 0.9, 0.8
_MIN_LENS_GAIN = 8e-5  # and by this much of the long side
_MIN_TRAVEL_GAIN_PX = 0.15  # invented depths explain this much of a blurred pan's drift
_ZOOM_GAINS = (1.03, 0.7), (1.15, 0.9)  # a zoom of at least this much, and the share for it
_log = logging.getLogger(__name__)


def is_fixed(tracks: Tracks) -> bool:
    """The camera is fixed if a good part of the picture stays put, whatever the rest does."""
    spreads, drifts = [], []
    for pair in pairs_of(tracks.frames.tolist(), in_order=True):
        if len(shifts := tracks.shifts(*pair)) >= MIN_MATCHES:
            lengths = np.linalg.norm(shifts, axis=1)
            spreads.append(np.quantile(lengths, 0.3))
            still = lengths <= max(spreads[-1], _NOISE_PX)
            drifts.append(np.linalg.norm(np.median(shifts[still], axis=0)))
    return bool(
        spreads and np.quantile(spreads, 0.95) < _NOISE_PX and np.quantile(drifts, 0.95) < STILL_PX
    )


@dataclass(frozen=True)
class Candidates:
    """Fits cameras of each kind to the same tracks, and compares them."""

    blank: Bundle
    tracks: Tracks
    is_masked: bool
    folder: Path  # for scratch files
    tick: Callable[[], None]  # called often, so that the job can be cancelled

    def best(self, motion: CameraMotion | None) -> Bundle:
        start = starts.turning(self.blank, self.tracks)
        pans = self._adjusted(start, 4), self._adjusted(start.copy(zooms=True), 8)
        pan = self._with_lens(*pans)
        if motion == "pan" or (not motion and self._error(pan) < _EXPLAINED * max(pan.size)):
            return pan
        moving = self._travelling(pans[0], pan if pan.zooms else None)
        has_depth = len(static_points(moving, self.tracks)) >= MIN_POINTS
        is_better = has_depth and self._beats(moving, pan, _TRAVEL_GAIN)
        return moving if motion or is_better else pan

    def _by_frame(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.searchsorted(self.tracks.frame, self.tracks.frames[1:]))

    def _error(self, bundle: Bundle) -> float:
        """In pixels, over the worse half of the frames. Without masks, more is the subject's."""
        share, frames = 0.7 if self.is_masked else 0.6, self._by_frame(bundle.errors(self.tracks))
        return float(
            np.sort([np.quantile(own, share) for own in frames])[len(frames) // 2 :].mean()
        )

    def _beats(self, freer: Bundle, simpler: Bundle, gain: float) -> bool:
        error = self._error(simpler)
        is_lens = freer.travels == simpler.travels
        least = _MIN_LENS_GAIN * max(freer.size) if is_lens else _MIN_TRAVEL_GAIN_PX
        return self._error(freer) < min(gain * error, error - least)

    def _likeliest(self, fits: list[Bundle]) -> Bundle:
        scale = min(noise_scale(fit, self.tracks) for fit in fits)
        return min(fits, key=lambda fit: self._doubt(fit, scale))

    def _doubt(self, bundle: Bundle, scale: float) -> float:
        """A path can hide a shutter's skew in a scene that swells, so that counts against it."""
        near = np.array([np.mean(own) for own in self._by_frame(bundle.nearness(self.tracks))])
        swell = np.ptp(np.log(near + 1e-3 * near.max() + 1e-30))
        return misfit(bundle, self.tracks, scale) * (1 + _SWELL_PENALTY * swell)

    def _adjusted(self, bundle: Bundle, wide: float = 0) -> Bundle:
        """With a loss that tightens as the fit improves, from `wide` pixels for a rough start."""
        last, scale = np.inf, wide or noise_scale(bundle, self.tracks)
        while scale < 0.7 * last:
            self.tick()
            bundle = adjust(bundle, self.tracks, self.tracks.frames[1:], scale, 10, lens=True)
            last, scale = scale, noise_scale(bundle, self.tracks)
        _log.debug(
            "travels %s, zooms %.2fx, k1 %.2f, focal %.0f: misses by %.2f px",
            *(bundle.travels, self._zoom(bundle), bundle.k1, bundle.focal, self._error(bundle)),
        )
        return bundle

    def _zoom(self, bundle: Bundle) -> float:
        return float(np.exp(np.ptp(bundle.log_zooms[self.tracks.frames])))

    def _with_lens(self, plain: Bundle, zoomed: Bundle) -> Bundle:
        """A zoom or a distortion, if one earns its place: removing distortion softens a picture."""
        bent = self._adjusted(plain.copy(distorts=True))
        steady = bent if self._beats(bent, plain, _DISTORTION_GAIN) else plain
        gain = max((gain for zoom, gain in _ZOOM_GAINS if self._zoom(zoomed) > zoom), default=0)
        return zoomed if self._beats(zoomed, steady, gain) else steady

    def _grown(self, zooms: bool) -> Bundle:
        start = starts.travelling(self.blank.copy(zooms=zooms), self.tracks, self.tick)
        return self._adjusted(start)

    def _travelling(self, pan: Bundle, zooming_pan: Bundle | None) -> Bundle:
        """The best of several starts: a pan suits a slight move, and a grown path a long one."""
        is_video = self.blank.times is not None
        fits = [self._adjusted(starts.released(pan), 4)]
        if is_video:
            fits.append(self._grown(zooms=False))
        is_found = is_video and min(map(self._error, fits)) < _DOUBTFUL_PX
        if not is_found and (start := starts.mapped(self.blank, self.tracks, self.folder)):
            fits.append(self._adjusted(start, 3))
        plain = self._likeliest(fits)

        fits = [self._adjusted(plain.copy(zooms=True))]
        if zooming_pan:
            fits.append(self._adjusted(starts.released(zooming_pan), 4))
        # A path that was grown without its zoom may have bent itself too far to come back.
        if is_video and any(self._beats(fit, plain, _REGROW_GAIN) for fit in fits):
            fits.append(self._grown(zooms=True))
        return self._with_lens(plain, self._likeliest(fits))
