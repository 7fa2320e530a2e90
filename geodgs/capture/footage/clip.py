"""Footage without cameras, and the kind of it that is a folder of images."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from geodgs.errors import GeodgsError
from geodgs.io.images import image_size, list_images, natural_order, read_rgba

DEFAULT_FPS = 30.0  # for sources that state no rate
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
    found = [re.fullmatch(r"(.*?)(\d+)(\D*)", path.stem.casefold()) for path in paths]
    if len(paths) > 2 and len({match and (match[1], match[3]) for match in found}) == 1:
        numbers = [int(match[2]) for match in found if match]
        steps = np.diff(numbers)
        step = int(steps.min()) if numbers else 0
        if step and np.median(steps) == step and not (steps % step).any():
            gaps = [range(a + step, b, step) for a, b in pairwise(numbers) if b - a > step]
            if gaps:
                _log.warning("the numbering in %s skips %s", paths[0].parent, name_spans(gaps))
            # A long break is a renumbering or a counter's wrap, more likely than lost frames.
            steps = np.where(steps > step * len(paths), 1, steps // step)
            return [0, *np.cumsum(steps).tolist()]
    return list(range(len(paths)))


def ticks_by_name(paths: list[Path]) -> list[int]:
    """Each picture's frame number, from 0. One name in two folders is one moment, seen twice."""
    named = {path.name: path for path in paths}
    names = sorted(named, key=natural_order)
    ticks = dict(zip(names, _ticks([named[name] for name in names]), strict=True))
    return [ticks[path.name] for path in paths]


def open_images(folder: Path) -> Clip:
    paths = list_images(folder)
    size = image_size(paths[0])
    for path in paths[1:]:
        if (other := image_size(path)) != size:
            raise GeodgsError(
                f"the images differ in size: {paths[0].name} is {size[0]}x{size[1]} and {path} is "
                f"{other[0]}x{other[1]}; keep one clip's frames in the folder"
            )

    def stream(indices: Sequence[int], size: tuple[int, int]) -> Iterator[np.ndarray]:
        return (read_rgba(paths[i], *size) for i in indices)

    times = [tick / DEFAULT_FPS for tick in ticks_by_name(paths)]
    return Clip(size, times, DEFAULT_FPS, stream, [path.name for path in paths])
