"""Pictures that come with their cameras, as every dataset reader describes them."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from unicodedata import normalize

import numpy as np

from geodgs.capture.centring import far_out
from geodgs.geometry.lens import Distortion
from geodgs.io.images import list_images, listed_path, natural_order

_STRAY = 10  # times as far out as the other cameras, and as the scene is from them
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PosedImage:
    path: Path
    lens: Distortion  # at the size it was calibrated for, which the file may be scaled from
    camera_to_world: np.ndarray
    time: float
    camera: str  # tells the physical cameras apart


@dataclass(frozen=True)
class Dataset:
    """After `usable`, each list is in order of time, and then of camera."""

    train: list[PosedImage]
    test: list[PosedImage]
    files: list[Path]  # that describe it, besides the pictures
    fps: float
    timeline: list[PosedImage] | None = None  # where it has more moments than `train`
    points: np.ndarray | None = None
    point_colours: np.ndarray | None = None
    is_split_assumed: bool = False  # the files give none, and `test` is a benchmark's custom
    missing: int = 0  # how many pictures it lists that are not there

    @property
    def images(self) -> list[PosedImage]:
        return list(dict.fromkeys([*self.train, *(self.timeline or []), *self.test]))

    @property
    def all_files(self) -> list[Path]:
        return self.files + [i.path for i in self.train + self.test if i.path.is_file()]

    @property
    def moments(self) -> list[PosedImage]:
        """Where several cameras share a moment, the first that is trained on stands for it."""
        images = self.timeline or self.train
        if images[0].time == images[-1].time:  # a still scene: its timeline is its views
            return images
        first = {image.time: image for image in reversed([*self.train, *images])}
        return [first[time] for time in sorted(first)]

    def changed(self, change: Callable[[list[PosedImage]], list[PosedImage]]) -> "Dataset":
        timeline = self.timeline and change(self.timeline)
        return replace(self, train=change(self.train), test=change(self.test), timeline=timeline)

    def without(self, images: Sequence[PosedImage]) -> "Dataset":
        gone = set(images)
        return self.changed(lambda each: [image for image in each if image not in gone])


def locate(folder: Path, names: Sequence[str]) -> list[Path]:
    """The pictures that a dataset names. They may have been saved again in another format."""
    paths = [listed_path(folder, name) for name in names]
    present = set(filter(Path.is_file, paths))

    def stem(path: Path) -> str:
        return normalize("NFC", path.stem).casefold()

    @cache
    def spares(place: Path) -> dict[str, Path]:
        others = [p for p in list_images(place) if p not in present] if place.is_dir() else []
        # A format that also stands beside pictures that are there is for masks or depths.
        stems = {stem(path) for path in present if path.parent == place}
        taken = {path.suffix for path in others if stem(path) in stems}
        return {stem(path): path for path in others if path.suffix not in taken}

    return [p if p in present else spares(p.parent).get(stem(p), p) for p in paths]


def _named(images: Sequence[PosedImage]) -> str:
    more = f" and {len(images) - 5} more" if len(images) > 5 else ""
    return ", ".join(f"{i.path.parent.name}/{i.path.name}" for i in images[:5]) + more


def _without_missing(dataset: Dataset) -> Dataset:
    missing = [image for image in dataset.images if not image.path.is_file()]
    dataset = replace(dataset, missing=len(missing))
    if not (missing and (rest := dataset.without(missing)).train):
        return dataset  # with no pictures at all it can be described, and loading it says so
    _log.warning("leaving out the cameras whose pictures are missing: %s", _named(missing))
    return rest


def _without_strays(dataset: Dataset) -> Dataset:
    images = dataset.images
    eyes = np.array([image.camera_to_world[:3, 3] for image in images])
    strays = [images[i] for i in np.flatnonzero(far_out(eyes, dataset.points, _STRAY))]
    if not (strays and (rest := dataset.without(strays)).train):
        return dataset
    _log.warning("leaving out cameras that were solved far outside the scene: %s", _named(strays))
    return rest


def _one_place_at_a_time(dataset: Dataset) -> Dataset:
    """Pictures of one moment from two places are two cameras', whatever the files call them."""
    if len({image.time for image in dataset.images}) == 1:
        return dataset
    renamed, seen, tested = {}, Counter[tuple[str, float, bool]](), set(dataset.test)
    trained = {(image.camera, image.time): image.path for image in dataset.train}
    is_tested_apart = any(trained.get((i.camera, i.time), i.path) != i.path for i in dataset.test)
    for image in dataset.images:
        key = image.camera, image.time, image in tested
        suffix = " test" * (is_tested_apart and image in tested) + f" {seen[key]}"
        renamed[image] = replace(image, camera=image.camera + suffix)
        seen[key] += 1
    return dataset.changed(lambda images: [renamed[image] for image in images])


def _in_order(images: list[PosedImage]) -> list[PosedImage]:
    if len({image.time for image in images}) < 2:  # a still scene keeps the order of its file
        return images
    return sorted(images, key=lambda i: (i.time, natural_order(f"{i.camera}/{i.path.name}")))


def usable(dataset: Dataset) -> Dataset:
    """What a reader found, less what cannot be trained on, which is named."""
    return _one_place_at_a_time(_without_strays(_without_missing(dataset.changed(_in_order))))
