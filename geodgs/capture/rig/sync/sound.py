"""A clip's sound, as a signal that other microphones share: the onsets in each band of pitch."""

from pathlib import Path

import av
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import spectrogram

from geodgs.capture.footage.video import opened

_RATE, _WINDOW, _HOP = 8000, 128, 40  # samples
_LONGEST = 600  # seconds
_BANDS = np.array([2, 3, 5, 7, 10, 14, 19, 26, 35, 47])  # the first bin of each
_SLOW = 0.05  # seconds
_SILENCE = 1e-4


def _samples(path: Path) -> tuple[float, np.ndarray]:
    """Mono, and when the first sample is, from the first frame."""
    with opened(path) as (container, video):
        audio = next((s for s in container.streams.audio if s.codec_context), None)
        if audio is None:
            return 0, np.zeros(0)
        resampler, parts, start = av.AudioResampler("flt", "mono", _RATE), [np.zeros(0)], None
        for frame in container.decode(audio):
            start = (frame.time or 0.0) if start is None else start
            parts += [each.to_ndarray()[0] for each in resampler.resample(frame)]
            if (frame.time or 0) > start + _LONGEST:
                break
        first_frame = float((video.start_time or 0) * (video.time_base or 0))
    return (start or 0) - first_frame, np.concatenate(parts)


def onsets(path: Path) -> tuple[np.ndarray, np.ndarray] | None:
    """As `compare` takes them. None if the clip is silent."""
    start, samples = _samples(path)
    if len(samples) < _RATE // 2 or np.abs(samples).max() < _SILENCE:
        return None
    _, times, power = spectrogram(samples, _RATE, "hann", _WINDOW, _WINDOW - _HOP)
    bands = np.add.reduceat(power, _BANDS).T
    # Levels, so that neither a microphone's gain nor its tone matters.
    levels = np.log(bands + 0.1 * bands.mean(0) + 1e-20)
    return times + start, levels - gaussian_filter1d(levels, _SLOW * _RATE / _HOP, axis=0)
