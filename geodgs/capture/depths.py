"""The `--depths` folder: one map for each frame, of depth or its inverse, in any units."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from geodgs.capture.footage.load import open_clip
from geodgs.capture.masks import match_files
from geodgs.capture.types import Capture, Selection
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.images import list_images, natural_order, quarter_turns, read_stored
from geodgs.limits import require_within

_EXR_CHANNELS = "z", "depth", "v", "y", "r"  # in order of preference, with or without a layer


def depth_files(folder: Path) -> list[Path]:
    if folder.is_dir():
        arrays = folder.glob("[!.]*.npy", case_sensitive=False)
        if paths := sorted(arrays, key=lambda p: natural_order(p.name)) or list_images(folder):
            return paths
    raise GeodgsError(f"--depths needs a folder of depth maps, and {folder} is not one")


def _read_exr(path: Path) -> np.ndarray:
    import OpenEXR

    parts = OpenEXR.File(str(path), separate_channels=True).parts
    channels = {name.casefold(): own for part in parts for name, own in part.channels.items()}

    def rank(name: str) -> tuple[bool, int]:
        last = name.rpartition(".")[2]
        return "depth" not in name, (*_EXR_CHANNELS, last).index(last)

    return channels[min(channels, key=rank)].pixels


def _read_values(path: Path) -> np.ndarray:
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r").squeeze()
        if path.suffix.lower() == ".exr":
            return _read_exr(path)
    except (EOFError, OSError, RuntimeError, ValueError) as error:
        raise GeodgsError(f"the depth map {path} cannot be read: {error}") from error
    values = np.rot90(read_stored(path), quarter_turns(path))
    if values.ndim == 3 and values.shape[2] > 2 and np.ptp(values[..., :3], axis=2).mean() > 4:
        raise GeodgsError(f"the depth map {path} is in colour: save the values, or grey")
    return values[..., 0] if values.ndim == 3 else values


def read_depth(path: Path, width: int, height: int) -> np.ndarray:
    """(height, width) float32, and NaN where the file has no value."""
    values = _read_values(path)
    if values.ndim != 2 or values.dtype.kind not in "fiu" or not values.size:
        raise GeodgsError(f"the depth map {path} is not a table of numbers")
    require_within(values.size, "pixels", path)
    rows, columns = values.shape
    if abs(columns * height / (rows * width) - 1) > 0.05 + 1 / min(width, height):
        raise GeodgsError(f"the depth map {path} is {columns}x{rows}, not the shape of its frame")
    # The nearest, since a mean across an edge would hang in the air.
    y, x = (
        ((np.arange(n) + 0.5) * own / n).astype(int)
        for n, own in ((height, rows), (width, columns))
    )
    chosen = values[np.ix_(y, x)].astype(np.float64)
    return np.where((chosen != 0) & (np.abs(chosen) < 1e9), chosen, np.nan).astype(np.float32)


def _undistorted(path: Path, lens: Distortion | None, width: int, height: int) -> np.ndarray:
    values = read_depth(path, width, height)
    return lens.undistort(values, is_smooth=False) if lens else values


def with_depths(capture: Capture, source: Path, selection: Selection) -> Capture:
    """Footage, with the maps of its training frames. They are matched with it as masks are."""
    if not selection.depths:
        return capture
    folder, clip = Path(selection.depths), open_clip(source, selection.fps)
    chosen = sorted(image.frame.source_index for image in capture.train + capture.test)
    files = depth_files(folder)
    matched = match_files(folder, files, [], len(clip.times), chosen, clip.names, "depth map")
    paths = dict(zip(chosen, matched, strict=True))
    images = [
        replace(
            image, depth=partial(_undistorted, paths[image.frame.source_index], capture.distortion)
        )
        for image in capture.train
    ]
    return replace(capture, train=images)
