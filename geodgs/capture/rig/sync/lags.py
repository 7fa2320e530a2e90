"""From signals that two clips share to their lag, and from many lags to each clip's start."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import fftconvolve, find_peaks

_LEAST_OVERLAP = 0.3  # of the shorter clip


@dataclass(frozen=True)
class Likeness:
    """How alike two clips are, for each time by which the second may have begun after the first."""

    lags: np.ndarray  # seconds, evenly spaced
    scores: np.ndarray

    def at(self, lags: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.interp(lags, self.lags, self.scores, 0, 0))

    def reversed(self) -> "Likeness":
        return Likeness(-self.lags[::-1], self.scores[::-1])

    def peak(self, apart: float) -> tuple[float, float, float]:
        """The best lag, its score, and that of the best rival that is `apart` from it."""
        best, peaks = int(self.scores.argmax()), find_peaks(self.scores)[0]
        rivals = self.scores[peaks[np.abs(self.lags[peaks] - self.lags[best]) > apart]]
        return float(self.lags[best]), float(self.scores[best]), float(rivals.max(initial=0))


def compare(
    first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray], step: float
) -> Likeness:
    """The correlation of two (times, (frames, channels)) signals, in steps of `step` seconds."""
    evened = []
    for times, signal in first, second:
        places = np.interp(np.arange(0, times[-1], step), times, np.arange(len(times)))
        below, share = places.astype(int), places[:, None] % 1
        even = signal[below] * (1 - share) + signal[np.minimum(below + 1, len(times) - 1)] * share
        # Linear steps would favour lags of whole frames.
        evened.append(gaussian_filter1d(even, 0.5 * np.median(np.diff(times)) / step, axis=0))
    a, b = evened

    def slid(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return fftconvolve(x, y[::-1], axes=0).sum(1)

    powers = [np.square(x).sum(1, keepdims=True) for x in (a, b)]
    ones = [np.ones_like(x) for x in powers]
    overlap = slid(*ones) / min(len(a), len(b))
    energy = np.sqrt((slid(powers[0], ones[1]) * slid(ones[0], powers[1])).clip(min=1e-12))
    # A short overlap is easily alike by chance.
    scores = slid(a, b) / energy * np.sqrt(overlap.clip(0)) * (overlap > _LEAST_OVERLAP)
    return Likeness((np.arange(len(scores)) - len(b) + 1) * step, scores)


type Pairs = Mapping[tuple[int, int], Likeness]


def against(pairs: Pairs, clip: int, starts: Mapping[int, float]) -> Likeness:
    """A clip's mean likeness to those that are placed, for each start that it may have."""
    parts = [
        (starts[other], each if other == a else each.reversed())
        for (a, b), each in pairs.items()
        if clip in (a, b) and (other := a + b - clip) in starts
    ]
    if not parts:
        return Likeness(np.zeros(1), np.zeros(1))
    ends = [start + each.lags[[0, -1]] for start, each in parts]
    lags = np.arange(np.min(ends), np.max(ends), parts[0][1].lags[1] - parts[0][1].lags[0])
    # Pairs that see the same things count for more.
    weights = [each.scores.max() ** 2 + 1e-12 for _, each in parts]
    return Likeness(lags, np.average([each.at(lags - start) for start, each in parts], 0, weights))


def agree(pairs: Pairs, apart: float, is_clear: Callable[[float, float], bool]) -> dict[int, float]:
    """The starts of the clips that can be placed. `is_clear` judges a score and its rival's."""
    peaks = {pair: each.peak(apart) for pair, each in pairs.items()}
    if not (clear := [pair for pair, peak in peaks.items() if is_clear(*peak[1:])]):
        return {}
    starts = {max(clear, key=lambda pair: peaks[pair][1] - peaks[pair][2])[0]: 0.0}
    clips = {clip for pair in pairs for clip in pair}
    while True:
        found = {clip: against(pairs, clip, starts).peak(apart) for clip in clips - starts.keys()}
        if not (ready := [clip for clip, peak in found.items() if is_clear(*peak[1:])]):
            break
        best = max(ready, key=lambda clip: found[clip][1] - found[clip][2])
        starts[best] = found[best][0]
    for clip in [*starts] * 2 if len(starts) > 1 else ():  # the early ones had few to go by
        starts[clip] = against(pairs, clip, starts).peak(apart)[0]
    return starts if len(starts) > 1 else {}
