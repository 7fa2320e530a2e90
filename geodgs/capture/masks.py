"""The `--masks` folder: one image for each frame, white or opaque on the subject."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath

import numpy as np

from geodgs.errors import GeodgsError
from geodgs.io.images import image_size, list_images, read_rgba, resized


def find_masks(
    folder: Path, count: int, chosen: Sequence[int], names: Sequence[str] | None
) -> list[Path]:
    """The masks of the `chosen` among `count` frames: by name, else by order or frame number."""
    paths = list_images(folder) if folder.is_dir() else []
    if not paths:
        raise GeodgsError(f"--masks needs a folder of images, and {folder} is not one")
    by_stem = {path.stem: path for path in paths}
    named = [by_stem.get(name) or by_stem.get(PurePath(name).stem) for name in names or []]
    # With one mask for each frame, names that only partly match are counted from another start.
    if names and any(named) and (all(named) or len(paths) != count):
        if lacking := [names[i] for i in chosen if not named[i]]:
            raise GeodgsError(f"{folder} has no mask for {lacking[0]}")
        return [path for i in chosen if (path := named[i])]
    if len(paths) == count:
        return [paths[i] for i in chosen]
    if len(paths) == len(chosen):
        return paths
    numbered = {int(n[-1]): path for path in paths if (n := re.findall(r"\d+", path.stem))}
    span = range(chosen[0], chosen[-1] + 1)
    if set(span) <= set(numbered) and min(numbered) == chosen[0]:
        return [numbered[i] for i in chosen]
    raise GeodgsError(f"{folder} has {len(paths)} masks for {count} frames: it needs one for each")


def read_mask(path: Path, width: int, height: int) -> np.ndarray:
    """(height, width) uint8, 255 on the subject."""
    size = image_size(path)
    if abs(size[0] * height / (size[1] * width) - 1) > 0.02 + 1 / min(width, height):
        raise GeodgsError(f"the mask {path} is {size[0]}x{size[1]}, not the shape of its frame")
    rgba = read_rgba(path, *size)
    mask = rgba[..., 3] if rgba[..., 3].min() < 255 else rgba[..., :3].max(-1)
    # Segmenters write object numbers or palette colours; only a matte reaches white.
    if mask.max() < 200 or (rgba[..., 3].min() == 255 and (rgba[..., 0] != rgba[..., 1]).any()):
        mask = np.where(mask > mask.max() // 4, 255, 0).astype(np.uint8)
    return resized(mask, (width, height))
