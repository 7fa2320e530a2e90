"""The folder that `geodgs mask` writes: a mask for each frame, and a video to check them by."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

import cv2
import numpy as np

from geodgs.errors import GeodgsError
from geodgs.io.files import remove_partials
from geodgs.io.images import list_images
from geodgs.io.outputs import is_signed, save_signed, write_video
from geodgs.priors.masks.regions import grown, scaled_mask

OVERLAY = "overlay.mp4"
_SIGNATURE = "geodgs mask"
_OUTLINE_COLOUR = 255, 160, 40


def mask_names(chosen: Sequence[int], names: Sequence[str] | None) -> list[str]:
    """As `--masks` looks for them: after the frames' files, or else by frame number."""
    if names is None:
        return [f"{frame:05d}.png" for frame in chosen]
    stems = [PurePath(name).stem for name in names]
    is_distinct = len({stem.casefold() for stem in stems}) == len(stems)
    return [f"{(stems if is_distinct else names)[frame]}.png" for frame in chosen]


def earlier_output(folder: Path, overwrite: bool) -> list[Path]:
    """The files to be replaced. Any other picture is refused, since it would pass for a mask."""
    if not folder.exists():
        return []
    if not folder.is_dir():
        raise GeodgsError(f"{folder} is a file, and -o needs a folder")
    taken = [*list_images(folder), *filter(Path.exists, [folder / OVERLAY])]
    for path in taken:
        if not is_signed(path, _SIGNATURE):
            raise GeodgsError(f"geodgs mask did not write {path}: choose another -o")
    if taken and not overwrite:
        raise GeodgsError(f"{folder} has masks already: choose another -o, or pass --overwrite")
    return taken


def _overlay(rgba: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The subject as it is, with a line round it, and the rest dimmed."""
    picture = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    inside = scaled_mask(mask, picture.shape[1::-1])
    picture = np.where(inside[..., None], picture, picture // 3 + 20)
    picture[grown(inside, 0.002) & ~inside] = _OUTLINE_COLOUR
    return picture


def write_masks(
    folder: Path,
    names: Sequence[str],
    masks: Iterable[np.ndarray],
    frames: Sequence[np.ndarray],
    times: Sequence[float],
    fps: float,
    overwrite: bool,
) -> None:
    paths = [folder / name for name in names]
    for path in set(earlier_output(folder, overwrite)) - {*paths}:
        path.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    remove_partials([*paths, folder / OVERLAY])

    def overlays() -> Iterable[np.ndarray]:
        for path, mask, frame in zip(paths, masks, frames, strict=True):
            save_signed(mask, path, _SIGNATURE)
            yield _overlay(frame, mask)

    write_video(overlays(), times, folder / OVERLAY, fps, _SIGNATURE)
