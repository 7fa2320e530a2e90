"""A COLMAP project, or another tool's export in its format: pictures, and one or more models."""

import logging
from collections import Counter
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from geodgs.capture.datasets.colmap_files import PARTS, count_images
from geodgs.capture.datasets.dataset import Dataset, PosedImage, locate
from geodgs.capture.datasets.rigs import cameras_and_moments
from geodgs.capture.footage.clip import ticks_by_name
from geodgs.errors import GeodgsError
from geodgs.io.child import run_in_child
from geodgs.io.images import natural_order
from geodgs.limits import require_within

_MODEL_FOLDERS = ("", "[0-9]/", "sparse/", "sparse/*/", "colmap/sparse/", "colmap/sparse/*/")
_log = logging.getLogger(__name__)


def find_models(folder: Path) -> list[Path]:
    """The images.bin or images.txt of each model."""
    patterns = (f"{place}images.{kind}" for place in _MODEL_FOLDERS for kind in ("bin", "txt"))
    found = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    models = {path.parent: path for path in reversed(list(found)) if _has_cameras(path)}
    return list(models.values())[::-1]


def _has_cameras(images: Path) -> bool:
    return images.with_stem("cameras").is_file()


def _pictures(model: Path, names: list[str]) -> list[Path]:
    """From the nearest folder that has any of them."""
    bare = [PureWindowsPath(name).name for name in names]  # some exports keep whole paths
    spellings = [names, bare] if bare != names and len(set(bare)) == len(bare) else [names]
    for parent in model.parents[:4]:
        # Downloads often bring only a scaled copy, such as images_4.
        usual = [p for p in (parent / "images", *sorted(parent.glob("images_[0-9]"))) if p.is_dir()]
        for folder in [*usual, parent]:
            for spelling in spellings:
                if any(map(Path.is_file, paths := locate(folder, spelling))):
                    return paths
        if usual:  # any folder further up is another project's
            return locate(usual[0], names)
    raise GeodgsError(
        f"the pictures of the COLMAP model in {model.parent}, such as {names[0]}, are neither "
        "beside it nor in an images folder"
    )


def _frame_ticks(paths: list[Path], frames: list[int], by_name: list[int]) -> list[int]:
    """A rig's frames are its moments. Names give their order, since COLMAP's numbers need not."""
    if len(set(zip(frames, by_name, strict=True))) == len(set(frames)):
        return by_name
    first: dict[int, Path] = {}
    for frame, path in sorted(
        zip(frames, paths, strict=True), key=lambda p: natural_order(str(p[1]))
    ):
        first.setdefault(frame, path)
    ticks = dict(zip(first, ticks_by_name(list(first.values())), strict=True))
    return [ticks[frame] for frame in frames]


def _largest_model(folder: Path) -> Path:
    return max(find_models(folder.absolute()), key=count_images)


def model_files(folder: Path) -> list[Path]:
    model = _largest_model(folder)
    return [file for part in PARTS if (file := model.with_stem(part)).is_file()]


def read_views(folder: Path) -> tuple[Path, list[Any], np.ndarray]:
    """The largest model's list of images, and what `read_model` finds in it."""
    path = _largest_model(folder)
    with TemporaryDirectory(prefix="geodgs-") as scratch:
        reader = "geodgs.capture.datasets.colmap_child:read_model"
        rows, cloud = run_in_child(reader, path, folder=Path(scratch))
    if not rows:
        raise GeodgsError(f"{path} lists no images")
    require_within(len(rows), "frames", path)
    if len(find_models(folder)) > 1:
        _log.warning("using the largest COLMAP model, %s (%d images)", path.parent, len(rows))
    return path, rows, cloud


def read_colmap(folder: Path, fps: float) -> Dataset:
    path, rows, cloud = read_views(folder)
    names, lenses, poses, sensors, frames = map(list, zip(*rows, strict=True))
    paths = _pictures(path, names)
    cameras, moments = cameras_and_moments(paths, poses)
    ticks = ticks_by_name(moments)
    # Without a rig, COLMAP's "camera" is only a lens, and each picture may have its own.
    if max(Counter(frames).values()) > 1:
        cameras, ticks = list(map(str, sensors)), _frame_ticks(paths, frames, ticks)
    times = [tick / fps for tick in ticks]
    images = list(map(PosedImage, paths, lenses, poses, times, cameras))
    points = (cloud[:, :3], cloud[:, 3:] / 255) if len(cloud) else (None, None)
    return Dataset(images, [], model_files(folder), fps, None, *points)
