"""Point tracks, by chaining dense optical flow from each training picture to the next."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from geodgs.io.cache import Arrays, StageCache

WORKING_SIZE = 480  # px, the longer side at which flow is measured
SPACING = 5  # working px between tracks
_COLOUR_JUMP = 40  # of 255; more than this in one frame means the point was covered


@dataclass(frozen=True)
class Tracks:
    """Sightings, in order of view. A track is seen in an unbroken run of views."""

    view: np.ndarray
    track: np.ndarray
    xy: np.ndarray  # (sightings, 2) working px, centres at +0.5
    pictures: list[np.ndarray]  # RGBA at the working size

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.bincount(self.track)

    @cached_property
    def by_view(self) -> list[slice]:
        ends = np.searchsorted(self.view, np.arange(len(self.pictures) + 1))
        return [slice(ends[i], ends[i + 1]) for i in range(len(self.pictures))]

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sums a value of each sighting over each track."""
        return np.bincount(self.track, values, len(self.lengths))

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.total(values) / self.lengths

    def colours_at(self, xy: np.ndarray) -> np.ndarray:
        """RGBA from 0 to 255, at one place for each sighting, in that sighting's view."""
        parts = zip(self.pictures, self.by_view, strict=True)
        return np.concatenate([sample(picture, xy[own]) for picture, own in parts])


def sample(image: np.ndarray, xy: np.ndarray) -> np.ndarray:
    places = xy.T[::-1] - 0.5
    planes = image.transpose(2, 0, 1)
    return np.stack([map_coordinates(p, places, np.float32, 1, "nearest") for p in planes], axis=1)


def _spawn(xy: np.ndarray, picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """New points in the opaque grid cells that have none nearby."""
    height, width = picture.shape[:2]
    taken = np.zeros((height, width), np.uint8)
    taken[xy[:, 1].astype(int), xy[:, 0].astype(int)] = 1
    near = cv2.dilate(taken, np.ones((SPACING + 2, SPACING + 2), np.uint8))
    x, y = rng.integers(1, SPACING - 1, 2)
    free = ((near == 0) & (picture[..., 3] > 127))[y::SPACING, x::SPACING]
    return np.argwhere(free)[:, ::-1] * SPACING + [x + 0.5, y + 0.5]


def _at_working_size(rgba: np.ndarray) -> np.ndarray:
    height, width = rgba.shape[:2]
    factor = min(WORKING_SIZE / max(width, height), 1)
    size = max(round(width * factor), 32), max(round(height * factor), 32)
    # Plane by plane, as the pictures are stored.
    planes = (cv2.resize(p, size, interpolation=cv2.INTER_AREA) for p in rgba.transpose(2, 0, 1))
    return np.dstack(list(planes))


def _carry(
    flow: cv2.DISOpticalFlow, before: np.ndarray, after: np.ndarray, xy: np.ndarray
) -> Arrays:
    """Which points survive into the next picture, and where they are then."""
    a, b = (cv2.cvtColor(picture, cv2.COLOR_RGBA2GRAY) for picture in (before, after))
    step = sample(flow.calc(a, b, None), xy)  # type: ignore[call-overload]
    moved = xy + step
    round_trip = np.linalg.norm(step + sample(flow.calc(b, a, None), moved), axis=1)  # type: ignore[call-overload]
    jump = np.abs(sample(after, moved) - sample(before, xy)).max(1)
    kept = (round_trip < 0.5 + 0.05 * np.linalg.norm(step, axis=1)) & (jump < _COLOUR_JUMP)
    kept &= ((moved > 0) & (moved < after.shape[1::-1])).all(1)
    # Points that pile up, as on a surface turning away, are thinned to the oldest.
    cells = (moved // (SPACING / 2)) @ [1, WORKING_SIZE]
    alive = np.flatnonzero(kept)
    alive = np.sort(alive[np.unique(cells[alive], return_index=True)[1]])
    return {"alive": alive, "xy": moved[alive]}


def follow_points(
    pixels: Iterable[np.ndarray], cache: StageCache, report: Callable[[int], None]
) -> Tracks:
    pictures: list[np.ndarray] = []
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow.setFinestScale(0)
    flow.setPatchStride(4)
    rng = np.random.default_rng(0)
    xy, ids, count = np.zeros((0, 2)), np.zeros(0, int), 0
    views, tracks, places = [], [], []
    for view, picture in enumerate(map(_at_working_size, pixels)):
        report(view)
        pictures.append(picture)
        if view and len(xy):
            inputs = pictures[view - 1], picture, xy
            carried = cache.remember(partial(_carry, flow, *inputs), *inputs)
            xy, ids = carried["xy"], ids[carried["alive"]]
        born = _spawn(xy, picture, rng)
        xy, ids = np.concatenate([xy, born]), np.concatenate([ids, count + np.arange(len(born))])
        count += len(born)
        views.append(np.full(len(ids), view))
        tracks.append(ids)
        places.append(xy)
    return Tracks(np.concatenate(views), np.concatenate(tracks), np.concatenate(places), pictures)
