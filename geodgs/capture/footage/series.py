"""Telling apart the series of pictures in one folder, and choosing the one that is the footage."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

import numpy as np

from geodgs.errors import GeodgsError
from geodgs.io.images import list_images, numbered_name, read_rgba

Series = list[Path]
_log = logging.getLogger(__name__)
_NOT_FOOTAGE = re.compile(
    r"(?<![a-z])(mask|matte|alpha|depth|disp|normal|flow|seg|thumb|thumbnail|preview|proxy)s?"
    r"(?![a-z])"
)
_CLOCK = re.compile(r"\d\d\D\d\d\D\d\d(?!\d)|\d{10}")  # whose seconds come round again
_BEST_FIRST = [".png", ".tif", ".tiff", ".bmp", ".dpx", ".exr", ".heic", ".avif", ".webp"]
_STRAY = 0.1  # of the longest series' length


def _grouped(paths: Iterable[Path], key: Callable[[Path], Hashable]) -> list[Series]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return list(groups.values())


def _by_format(paths: Series) -> list[Series]:
    """Formats may be mixed in a series, unless a frame is there in two of them."""
    is_doubled = len({numbered_name(path) for path in paths}) < len(paths)
    return _grouped(paths, lambda path: is_doubled and path.suffix.casefold())


def _by_counter(paths: Series) -> list[Series]:
    """Where one number repeats under each value of another, as in cam1_0007 and cam2_0007."""
    numbers = {path: re.findall(r"\d+", numbered_name(path)) for path in paths}
    counts = [len(set(column)) for column in zip(*numbers.values(), strict=True)]
    varying = sorted((i for i, count in enumerate(counts) if count > 1), key=counts.__getitem__)
    if len(varying) != 2 or len(paths) == max(counts) or _CLOCK.search(paths[0].stem):
        return [paths]
    return _grouped(paths, lambda path: numbers[path][varying[0]])


def _glimpse(path: Path) -> np.ndarray:
    return read_rgba(path, 64, 64)[..., :3].astype(int)


def _is_mask(series: Series) -> bool:
    """Mostly black, and the rest in a few flat colours."""
    colours = Counter(map(tuple, (_glimpse(series[len(series) // 2]) // 16).reshape(-1, 3)))
    return colours[0, 0, 0] > 0 and sum(n for _, n in colours.most_common(4)) > 0.85 * 64**2


def _identity(path: Path) -> Hashable:
    return tuple(map(int, re.findall(r"\d+", numbered_name(path)))) or numbered_name(path)


def _is_copy(series: Series, original: Series) -> bool:
    """Whether a picture with the same numbers in its name looks the same in both."""
    twins = {_identity(path): path for path in original}
    pairs = [(path, twins[key]) for path in series if (key := _identity(path)) in twins]
    return bool(pairs) and np.abs(np.subtract(*map(_glimpse, pairs[len(pairs) // 2]))).mean() < 8


def _quality(series: Series) -> tuple[int, int, int]:
    suffix = series[0].suffix.casefold()
    return len(series), -[*_BEST_FIRST, suffix].index(suffix), series[0].stat().st_size


def _name(series: Series) -> str:
    return series[0].name + (f" to {series[-1].name}" if len(series) > 1 else "")


def choose_series(folder: Path) -> Series:
    """The folder's frames, without masks, other passes, copies and stray pictures."""
    paths = list_images(folder)
    groups = _grouped(paths, lambda path: re.sub(r"\d+", "#", numbered_name(path)))
    if 4 * max(len({numbered_name(path) for path in group}) for group in groups) <= len(groups) + 3:
        found = _by_format(paths)  # hardly any names share a pattern
    else:
        found = [each for group in groups for s in _by_format(group) for each in _by_counter(s)]
    if len(found) == 1:
        return found[0]
    longest = max(map(len, found))
    likely = [s for s in found if len(s) > max(_STRAY * longest, 1)] or found
    likely = [s for s in likely if not _NOT_FOOTAGE.search(numbered_name(s[0]))] or likely
    if len(likely) > 1:
        likely = [s for s in likely if not _is_mask(s)] or likely
    best = max(likely, key=_quality)
    if rivals := [s for s in likely if s is not best and not _is_copy(s, best)]:
        raise GeodgsError(
            f"{folder} holds more than one series of pictures ({_name(best)}, and "
            f"{_name(rivals[0])}): put the one to train on in a folder of its own"
        )
    others = [_name(series) for series in found if series is not best]
    more = " and more" if len(others) > 3 else ""
    _log.warning("using %s in %s, and not %s%s", _name(best), folder, ", ".join(others[:3]), more)
    return best
