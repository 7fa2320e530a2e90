"""Which of each camera's frames go with the chosen frames of the first."""

from collections.abc import Sequence

import numpy as np

from geodgs.errors import GeodgsError
from geodgs.io.frame_range import select_frames

_SAME_MOMENT = 0.02  # of a frame


def nearest(times: np.ndarray, wanted: np.ndarray | float) -> np.ndarray:
    """Indices into the rising `times`."""
    return np.searchsorted((times[1:] + times[:-1]) / 2, wanted)


def shared_range(times: Sequence[np.ndarray], text: str | None) -> range:
    """The first camera's frames that `--frames` chooses, while at least half the cameras film."""
    lead, chosen = times[0], select_frames(text, len(times[0]))
    slack = 0.51 * np.ptp(lead) / max(len(lead) - 1, 1)
    filming = sum((lead >= own[0] - slack) & (lead <= own[-1] + slack) for own in times)
    shared = [i for i in chosen if filming[i] >= max(len(times) / 2, 2)]  # type: ignore[index]
    if len(shared) < 2:
        raise GeodgsError(
            f"the cameras share {len(shared)} of the chosen frames: training needs a clip"
        )
    return range(shared[0], shared[-1] + 1, chosen.step)


def frames_at(times: np.ndarray, moments: np.ndarray) -> dict[int, float]:
    """A camera's frames that are nearest to the moments and within their span, with their times."""
    interval = float(np.median(np.diff(moments)))
    closest = moments[nearest(moments, times)]
    times = np.where(np.abs(times - closest) < _SAME_MOMENT * interval, closest, times)
    found = {int(i): float(times[i]) for i in nearest(times, moments)}
    return {i: time for i, time in found.items() if moments[0] <= time <= moments[-1]}
