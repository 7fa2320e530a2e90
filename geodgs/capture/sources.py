"""Telling what kind of source a path is, and what can be said of it without loading it."""

import logging
from pathlib import Path
from typing import Any

from geodgs.capture.datasets.colmap import find_models, read_colmap
from geodgs.capture.datasets.dataset import Dataset
from geodgs.capture.datasets.nerfies import DATASET_FILE, read_nerfies
from geodgs.capture.datasets.transforms import SINGLE_FILE, TRAIN_FILE, read_transforms
from geodgs.capture.footage.load import content_name, open_clip
from geodgs.errors import GeodgsError
from geodgs.io.fingerprint import fingerprint
from geodgs.io.images import image_size, list_images


def read_dataset(source: Path) -> tuple[str, Dataset] | None:
    """Its kind and contents; None for footage, which has no cameras yet."""
    if source.is_dir():
        indexes = (source / name for name in (TRAIN_FILE, SINGLE_FILE, DATASET_FILE))
        source = next((index for index in indexes if index.is_file()), source)
    if source.is_file() and source.name == DATASET_FILE:
        return "nerfies", read_nerfies(source)
    if source.is_file() and source.suffix.lower() == ".json":
        return "d-nerf" if source.name == TRAIN_FILE else "transforms", read_transforms(source)
    if not source.is_dir():
        return None
    if find_models(source):
        return "colmap", read_colmap(source)
    if list_images(source):
        return None
    inner = [path for path in sorted(source.iterdir()) if path.is_dir() and list_images(path)]
    raise GeodgsError(
        f"{source} is not a dataset or an image sequence: it has no PNG, JPEG, TIFF or WebP "
        f"images, {SINGLE_FILE}, {TRAIN_FILE}, {DATASET_FILE} or COLMAP model"
        + (f"; did you mean {inner[0]}?" if inner else "")
    )


def _existing_dataset(source: Path) -> tuple[str, Dataset] | None:
    if not source.exists():
        raise GeodgsError(f"{source} does not exist")
    # The readers' warnings are about training, and `load_capture` will give them.
    log = logging.getLogger("geodgs.capture")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        return read_dataset(source)
    finally:
        log.setLevel(level)


def describe_source(source: Path) -> dict[str, Any]:
    """Quick: no more than one frame is decoded, and nothing is solved."""
    if found := _existing_dataset(source):
        kind, dataset = found
        first = dataset.train[0]
        size = (
            image_size(first.path) if first.path.exists() else (first.lens.width, first.lens.height)
        )
        times, fps = [photo.time for photo in dataset.moments], dataset.fps
        details: dict[str, object] = {
            "train_images": len(dataset.train),
            "test_images": len(dataset.test),
            "missing_images": sum(not p.path.exists() for p in dataset.train + dataset.test),
            "points": 0 if dataset.points is None else len(dataset.points),
        }
    else:
        kind, clip = "images" if source.is_dir() else "video", open_clip(source)
        size, times, fps, details = clip.size, clip.times, clip.fps, clip.details
    shape = {"frames": len(times), "width": size[0], "height": size[1], "fps": fps}
    return {"kind": kind, **shape, "seconds": times[-1] - times[0] + 1 / fps, **details}


def source_fingerprint(source: Path) -> str:
    """Changes with the source's content, and not with its place or its dates."""
    if found := _existing_dataset(source):
        dataset = found[1]
        pictures = [photo.path for photo in dataset.train + dataset.test]
        return fingerprint(dataset.files + [path for path in pictures if path.is_file()])
    return content_name(source)
