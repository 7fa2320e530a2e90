"""Telling what kind of source a path is, and what can be said of it without loading it."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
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
from geodgs.capture.rig.calibrations import LLFF_FILE
from geodgs.capture.rig.folders import find_clips, list_videos
from geodgs.capture.rig.layouts import of_clips, of_dataset
from geodgs.capture.rig.types import Layout
from geodgs.capture.types import Selection
from geodgs.errors import GeodgsError
from geodgs.io.fingerprint import fingerprint
from geodgs.io.images import image_size, list_images

_SNIFFED_BYTES = 1 << 16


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
    videos = list_videos(folder)
    if (folder / LLFF_FILE).is_file():
        raise GeodgsError(
            f"{folder} has {LLFF_FILE}, but neither a clip for each camera nor a COLMAP model"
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
    return None


def _recognise(
    source: Path, fps: float | None, cameras: str | None = None
) -> tuple[str, Dataset] | Layout | None:
    clips = find_clips(source) if source.is_dir() else {}
    try:
        found = _read(source, fps or DEFAULT_FPS)
    except GeodgsError:
        if not clips:
            raise
        found = None  # a calibration of clips needs no pictures
    if found and not (clips and sum(i.path.is_file() for i in found[1].images) <= len(clips)):
        return found[0], usable(found[1])
    if clips:
        return of_clips(source, clips, _index(source), Path(cameras) if cameras else None, fps)
    if source.is_dir() and not list_images(source):
        _refuse_unread_layouts(source)
    return None


def read_dataset(source: Path, fps: float | None = None) -> tuple[str, Dataset] | None:
    """Its kind and contents; None for footage. `fps` is for a dataset that states no rate."""
    found = _recognise(source, fps)
    return None if isinstance(found, Layout) else found


@contextmanager
def _quietly() -> Iterator[None]:
    """The readers' warnings are about training, and `load_capture` gives them once."""
    log = logging.getLogger("geodgs.capture")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


@_quietly()
def _existing(source: Path, selection: Selection) -> tuple[str, Dataset] | Layout | None:
    if not source.exists():
        raise GeodgsError(f"{source} does not exist")
    found = _recognise(source, selection.fps, selection.cameras)
    if isinstance(found, tuple) and (rig := of_dataset(found[1])):
        selection.refuse(["cameras"], f"{source} has cameras of its own", "footage")
        return rig
    return found


def find_rig(source: Path, selection: Selection) -> Layout | None:
    found = _existing(source, selection)
    return found if isinstance(found, Layout) else None


def describe_source(source: Path) -> dict[str, Any]:
    """Quick: no more than one frame is decoded, and nothing is solved."""
    details: dict[str, object]
    if isinstance(found := _existing(source, Selection()), Layout):
        with _quietly():
            take = found.open()
        kind, clip, names = "rig", take.angles[0].clip, [angle.name for angle in take.angles]
        size, times, fps = clip.size, clip.times, clip.fps
        calibration = take.calibrated_by and str(take.calibrated_by)
        details = {"cameras": len(names), "camera_names": names, "calibration": calibration}
    elif found:
        kind, dataset = found
        first = dataset.train[0]
        size = (
            image_size(first.path) if first.path.exists() else (first.lens.width, first.lens.height)
        )
        times, fps = [image.time for image in dataset.moments], dataset.fps
        details = {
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
    if isinstance(found := _existing(source, Selection()), Layout):
        return fingerprint(found.files)
    return fingerprint(found[1].all_files) if found else content_name(source)
