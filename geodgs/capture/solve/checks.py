"""Reasons to stop with advice, rather than train on a bad solve."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np
from scipy.ndimage import median_filter

from geodgs.capture.footage.clip import name_spans, spans
from geodgs.capture.types import SUBJECT_DISTANCE
from geodgs.errors import GeodgsError

ADVICE = "film sharp, textured surroundings, mark what moves with --masks, or give --cameras"
_JUMP_SPEED = 8  # times the speed around it
_JUMP_LENGTH = 0.05 * SUBJECT_DISTANCE


def _slice(run: range) -> str:
    return f"--frames {run[0]}:{run[-1] + 1}" + (f":{run.step}" if run.step > 1 else "")


def require_posed(posed: Collection[int], indices: range) -> None:
    """`posed` counts along `indices`; the message speaks of the source's frame numbers."""
    lost = [index for frame, index in enumerate(indices) if frame not in posed]
    if not lost:
        return
    longest = max(spans([indices[frame] for frame in sorted(posed)], indices.step), key=len)
    keep = f"train on the part that works with {_slice(longest)}, or " if len(longest) > 2 else ""
    raise GeodgsError(
        f"the camera was found in only {len(posed)} of {len(indices)} frames, not in "
        f"{name_spans(spans(lost, indices.step))} (a cut, blur or too little texture): "
        f"{keep}{ADVICE}"
    )


def require_no_jump(eyes: np.ndarray, times: np.ndarray, indices: range) -> None:
    steps = np.linalg.norm(np.diff(eyes, axis=0), axis=1)
    speeds = steps / np.diff(times)
    jumps = (steps > _JUMP_LENGTH) & (
        speeds > _JUMP_SPEED * median_filter(speeds, 9, mode="mirror")
    )
    if jumps.any():
        cuts = [0, *(np.flatnonzero(jumps) + 1), len(indices)]
        longest = max((indices[a:b] for a, b in pairwise(cuts)), key=len)
        raise GeodgsError(
            f"the solved camera jumps at frame {indices[cuts[1]]} (a cut, or a wrong solve): "
            f"train on one side with {_slice(longest)}, or {ADVICE}"
        )
