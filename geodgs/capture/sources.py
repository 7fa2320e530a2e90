"""Telling what kind of source a path is, and what can be said of it without loading it."""

import logging
import re
from pathlib import Path
from typing import Any

from geodgs.capture.datasets.colmap import find_models, read_colmap
from geodgs.capture.datasets.colmap_files import PARTS
from geodgs.capture.datasets.dataset import Dataset, usable
from geodgs.capture.datasets.nerfies import DATASET_FILE, read_nerfies
from geodgs.capture.datasets.transforms import (
    SINGLE_FILE,
    TRAIN_FILE,
    is_split_file,
    read_transforms,
)
from geodgs.capture.footage.clip import DEFAULT_FPS
from geodgs.capture.footage.load import content_name, open_clip
from geodgs.errors import GeodgsError
from geodgs.io.fingerprint import fingerprint
from geodgs.io.images import image_size, list_images

_SNIFFED_BYTES = 1 << 16
_VIDEO_SUFFIXES = {".mp4", ".mov", ".mkv", ".avi", ".webm"}


def _json_kind(path: Path) -> str | None:
    """By its start, since a folder of frames may hold a large JSON file for each."""
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES).replace(b"\0", b"")  # which UTF-16 is half made of
    if not re.match(rb"[\x80-\xff]{0,3}\s*\{", start):
        return None
    if b'"transform_matrix"' in start:
        return "transforms"
    return "nerfies" if re.search(rb'"(train_)?ids"', start) else None


def _index(folder: Path) -> Path | None:
    """The JSON file that describes the dataset in `folder`."""
    has_cameras = (folder / "camera").is_dir()
    for name in TRAIN_FILE, SINGLE_FILE, DATASET_FILE:
        # Other tools call their files dataset.json too.
        if (path := folder / name).is_file() and (
            name != DATASET_FILE or has_cameras or _json_kind(path) == "transforms"
        ):
            return path
    if find_models(folder):
        return None
    paths = sorted(folder.glob("[!.]*.json", case_sensitive=False))
    kinds = {"transforms", "nerfies"} if has_cameras else {"transforms"}
    found = [path for path in paths if path.is_file() and _json_kind(path) in kinds]
    found = [path for path in found if path.stem.lower().endswith("_train")] or found
    if len(found) > 1:
        raise GeodgsError(
            f"{folder} has both {found[0].name} and {found[1].name}: give one of them"
        )
    return found[0] if found else None


def _refuse_unread_layouts(folder: Path) -> None:
    videos = sorted(p for p in folder.iterdir() if p.suffix.lower() in _VIDEO_SUFFIXES)
    one = f"; to train on one camera's video, give that file, such as {videos[0]}" if videos else ""
    if (folder / "poses_bounds.npy").is_file():
        kind = "a Neural 3D Video rig" if videos else "an LLFF scene without its COLMAP model"
        raise GeodgsError(f"{folder} is {kind} (poses_bounds.npy), which geodgs does not read{one}")
    if len(videos) > 1:
        raise GeodgsError(
            f"{folder} has {len(videos)} videos, and geodgs reads no rig of them{one}"
        )
    inner = [path for path in sorted(folder.iterdir()) if path.is_dir() and list_images(path)]
    raise GeodgsError(
        f"{folder} is not a dataset or an image sequence: it has no pictures, {SINGLE_FILE}, "
        f"{TRAIN_FILE}, Nerfies {DATASET_FILE} or COLMAP model"
        + (f"; did you mean {(inner or videos)[0]}?" if inner or videos else "")
    )


def _read(source: Path, fps: float) -> tuple[str, Dataset] | None:
    if source.is_dir():
        source = _index(source) or source
    elif source.stem in PARTS and source.suffix in (".bin", ".txt") and find_models(source.parent):
        source = source.parent
    if source.is_file() and ((kind := _json_kind(source)) or source.suffix.lower() == ".json"):
        if kind == "nerfies" or (kind is None and source.name == DATASET_FILE):
            return "nerfies", read_nerfies(source, fps)
        return "d-nerf" if is_split_file(source) else "transforms", read_transforms(source, fps)
    if source.is_dir() and find_models(source):
        return "colmap", read_colmap(source, fps)
    if source.is_dir() and not list_images(source):
        _refuse_unread_layouts(source)
    return None


def read_dataset(source: Path, fps: float | None = None) -> tuple[str, Dataset] | None:
    """Its kind and contents; None for footage. `fps` is for a dataset that states no rate."""
    found = _read(source, fps or DEFAULT_FPS)
    return found and (found[0], usable(found[1]))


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
        times, fps = [image.time for image in dataset.moments], dataset.fps
        details: dict[str, object] = {
            "train_images": len(dataset.train),
            "test_images": len(dataset.test),
            "missing_images": dataset.missing,
            "cameras": len({image.camera for image in dataset.train}),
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
        pictures = [image.path for image in dataset.train + dataset.test]
        return fingerprint(dataset.files + [path for path in pictures if path.is_file()])
    return content_name(source)
