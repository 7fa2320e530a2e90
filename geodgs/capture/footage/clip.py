"""Footage without cameras, and the frame numbers that the names of its files give."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from geodgs.io.images import natural_order, numbered_name

DEFAULT_FPS = 30.0  # for sources that state no rate
_SPARSEST = 4  # frame numbers from one picture to the next, as a rule
_LONGEST_GAP = 300  # frames
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Clip:
    size: tuple[int, int]  # upright, in square pixels
    times: list[float]  # seconds from the first frame
    fps: float
    # (rising frame indices, size) -> upright sRGB RGBA pictures, one at a time
    stream: Callable[[Sequence[int], tuple[int, int]], Iterator[np.ndarray]]
    names: list[str] | None = None  # of the frames' files
    details: dict[str, object] = field(default_factory=dict)


def spans(numbers: Sequence[int], step: int = 1) -> list[range]:
    """Rising numbers, grouped into unbroken runs."""
    groups = np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) != step) + 1)
    return [range(group[0], group[-1] + 1, step) for group in groups]


def name_spans(runs: Sequence[range]) -> str:
    names = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    return ", ".join(names[:6]) + (" and more" if len(names) > 6 else "")


def _ticks(paths: list[Path]) -> list[int]:
    """Each image's place in time, which leaves room for the frames that the numbering skips."""
    found = [re.fullmatch(r"(.*?)(\d{1,18})(\D*)", numbered_name(path)) for path in paths]
    numbers = [int(match[2]) for match in found if match]
    is_numbered = len({match and (match[1], match[3]) for match in found}) == 1 and len(numbers) > 2
    if not is_numbered or (steps := np.diff(numbers)).min() <= 0:
        return list(range(len(paths)))
    folder, step = paths[0].parent, int(np.gcd.reduce(steps))
    if (usual := np.quantile(steps, 0.5, method="lower")) > _SPARSEST * step:  # a clock's readings
        frames = np.rint(steps / usual).clip(min=1).astype(int)
        if np.abs(steps / usual - frames).max() > 0.3:
            _log.warning("the numbers in %s are irregular, so they are taken as an order", folder)
            return list(range(len(paths)))
    else:
        frames = steps // step
        if gaps := [range(a + step, b, step) for a, b in pairwise(numbers) if b - a > step]:
            _log.warning("the numbering in %s skips %s", folder, name_spans(gaps))
    # A long break is a renumbering or a counter's wrap, more likely than lost frames.
    is_break = frames > max(len(paths), _LONGEST_GAP)
    if is_break.any():
        _log.warning("%s is taken to follow at once", paths[is_break.argmax() + 1])
    return [0, *np.cumsum(np.where(is_break, 1, frames)).tolist()]


def ticks_by_name(paths: list[Path]) -> list[int]:
    """Each picture's frame number, from 0. One name in two folders is one moment, seen twice."""
    named = {path.name: path for path in paths}
    names = sorted(named, key=natural_order)
    ticks = dict(zip(names, _ticks([named[name] for name in names]), strict=True))
    return [ticks[path.name] for path in paths]
