"""Which values in a clip's masks mean subject: they may be a matte, object numbers or colours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from geodgs.io.images import image_size, quarter_turns, read_rgba, read_stored

_NOISE = 32  # of 255: above video's black level, and above what compression adds to it
_SOLID = 0.4  # of a value's pixels match three neighbours, if it marks an object
_MOST_OBJECTS = 128  # more values than this make a gradient


def read_values(path: Path) -> np.ndarray:
    """(height, width) integers: alpha if there is any, else the brightest channel."""
    if path.suffix.lower() in (".png", ".tif", ".tiff"):
        stored = read_stored(path)
        if stored.ndim == 2 and stored.itemsize > 1:  # object numbers would not survive 8 bits
            stored = np.nan_to_num(stored) * 255 if stored.dtype.kind == "f" else stored
            return np.rot90(stored.clip(0, None).astype(np.int64), quarter_turns(path))
    red, green, blue, alpha = read_rgba(path, *image_size(path)).transpose(2, 0, 1)
    return alpha if alpha.min() < 255 else np.maximum(np.maximum(red, green), blue)


@dataclass(frozen=True)
class Survey:
    """What is kept of one mask while the others are looked at."""

    path: Path
    extremes: np.ndarray  # its lowest and highest value
    border: np.ndarray  # values along its left, top and right edges
    objects: list[int]  # values that fill regions of their own, above the lowest
    is_exact: bool  # it holds nothing else: no soft edges and no noise
    is_speckled: bool  # many pixels are above the lowest, and none make a region


def survey(path: Path) -> Survey:
    pixels = read_values(path)
    lowest, corner = pixels.min(), pixels[1:, 1:]
    is_inner = (corner == pixels[:-1, 1:]) & (corner == pixels[1:, :-1])
    is_inner &= (corner == pixels[:-1, :-1]) & (corner > lowest)
    values, areas = np.unique_counts(pixels[pixels > lowest])
    inner = dict(zip(*np.unique_counts(corner[is_inner]), strict=True))
    is_solid = np.array([inner.get(value, 0) for value in values]) >= _SOLID * areas
    is_exact = len(values) <= _MOST_OBJECTS and areas[is_solid].sum() >= 0.99 * areas.sum()
    return Survey(
        path,
        np.array([lowest, pixels.max()], np.int64),
        np.concatenate([pixels[::4, 0], pixels[0, ::4], pixels[::4, -1]]),
        values[is_solid & (is_exact | (areas > 0.05 * areas.sum()))].tolist(),
        bool(is_exact),
        bool(not is_solid.any() and areas.sum() > 0.002 * pixels.size),
    )


@dataclass(frozen=True)
class Levels:
    """One reading for all of a clip's masks, so that an empty one is not stretched to white."""

    threshold: float  # the subject is above it
    white: int | None  # a matte's, whose soft edges are kept
    blank: frozenset[Path]  # the files that hold only noise, or one grey
    is_inverted: bool = False

    def inverted(self) -> "Levels":
        return replace(self, is_inverted=True)

    def subject(self, path: Path, values: np.ndarray) -> np.ndarray:
        """`values` from that file as uint8, 255 on the subject."""
        strength = 255 if self.white is None else np.rint(values * np.float32(255 / self.white))
        is_subject = (values > self.threshold) & (path not in self.blank)
        mask = np.where(is_subject, strength, 0).astype(np.uint8)
        return 255 - mask if self.is_inverted else mask


def common_levels(surveys: Sequence[Survey]) -> Levels:
    lows, highs = np.array([each.extremes for each in surveys]).T
    white = max(int(highs.max()), 1)
    noise = white * _NOISE / 255
    objects = {value for s in surveys for value in s.objects if s.is_exact or value > noise}
    blank = frozenset(
        each.path
        for each, low, high in zip(surveys, lows, highs, strict=True)
        if high <= max(noise, _NOISE) and (each.is_speckled or (low == high and low not in objects))
    )
    marked = np.array([each.path not in blank for each in surveys])
    white = max(int(highs[marked].max(initial=0)), 1)
    if objects and min(objects) < 0.9 * white:
        dimmest = min(objects)
        black = np.median(lows[lows < dimmest])
        return Levels(float(black + dimmest) / 2, None, blank)
    return Levels(white * _NOISE / 255, white, blank)
