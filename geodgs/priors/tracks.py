"""Points of one frame, followed through its neighbours by chaining flow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geodgs.priors.flow import Flow


@dataclass(frozen=True)
class Tracks:
    start: int  # the frame that the points were chosen in
    frames: range
    xy: np.ndarray  # (frames, N, 2)
    seen: np.ndarray  # (frames, N), from 0 to 1: whether the flow held all the way there


def follow(flows: Sequence[Flow], start: int, xy: np.ndarray, frames: range) -> Tracks:
    """`flows[i]` joins frames i and i + 1. `frames` is cut to the clip."""
    frames = range(max(frames.start, 0), min(frames.stop, len(flows) + 1))
    found = {start: (xy, np.ones(len(xy)))}
    for frame in [*range(start + 1, frames.stop), *range(start - 1, frames.start - 1, -1)]:
        backward = frame < start
        before, was_seen = found[frame + 1 if backward else frame - 1]
        moved, holds = flows[frame if backward else frame - 1].carry(before, backward)
        found[frame] = moved, was_seen * holds
    places, seen = zip(*(found[frame] for frame in frames), strict=True)
    return Tracks(start, frames, np.array(places), np.array(seen))
