"""Placing frames, which may be unevenly spaced in time, on a timeline with a constant rate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_JITTER = 0.9  # frames: a clip that strays less than this, from earliest to latest, is even
_FINEST = 4  # times the clip's usual rate


class FrameGrid(NamedTuple):
    fps: float
    places: list[int]  # each frame's own number on the timeline, rising from 0


def _place(times: np.ndarray, fps: float) -> tuple[FrameGrid, np.ndarray]:
    """With each frame's distance from its place, in frames."""
    order = np.arange(len(times))
    late = times * fps - order
    if np.ptp(late) < _JITTER:
        return FrameGrid(fps, order.tolist()), np.zeros(len(times))
    from scipy.optimize import isotonic_regression

    if abs(phase := np.exp(2j * np.pi * late).mean()) > 0.5:  # the first frame jitters too
        late -= np.angle(phase) / (2 * np.pi)
    # The count of empty places never falls, so frames that crowd each other share the error.
    empty = np.rint(isotonic_regression(late).x)
    return FrameGrid(fps, (order + empty - empty[0]).astype(int).tolist()), abs(late - empty)


def _likely_rates(times: np.ndarray) -> list[float]:
    """The rates that the clip would have with frames missing, and its mean rate."""
    steps = np.diff(times)
    usual, short = np.quantile(steps[steps > 0], [0.5, 0.05], method="lower")
    rates = []
    for step in usual, max(short, usual / _FINEST):
        rate = float(np.rint(steps / step).clip(min=1).sum() / times[-1])
        rates += [float(round(rate)), rate] if abs(round(rate) / rate - 1) < 0.01 else [rate]
    return [*rates, len(steps) / float(times[-1])]


def fit_grid(times: Sequence[float], fps: float) -> FrameGrid:
    """At `fps` if that gives each frame a place of its own at its time, else at a rate that does.

    The views of a still scene have no order in time, and follow each other at `fps`.
    """
    seconds = np.subtract(times, times[0])
    if not seconds[-1] or (np.diff(seconds) < 0).any():
        return FrameGrid(fps, list(range(len(times))))
    rates = [fps, *_likely_rates(seconds), *(fps * k for k in range(2, _FINEST + 1))]
    trials = [_place(seconds, rate) for rate in rates]
    # First a grid that the frames were made on, then the coarsest that has room for them.
    coarsest_first = [trials[0], *sorted(trials[1:], key=lambda trial: trial[0].fps)]
    steps = np.diff(seconds, prepend=-np.inf, append=np.inf)
    # Two frames at nearly one time would raise the whole clip's rate, to no one's gain.
    has_room = np.minimum(steps[1:], steps[:-1]) * _FINEST > seconds[-1] / len(seconds)
    for choices, tolerance in (trials[: 1 - _FINEST], 0.2), (coarsest_first, 0.501):
        for grid, errors in choices:
            usual = np.quantile(errors * has_room, 0.95, method="higher")
            if usual < tolerance and errors.max() < 1.1:
                return grid
    return min(trials, key=lambda trial: trial[1].max() / trial[0].fps)[0]
