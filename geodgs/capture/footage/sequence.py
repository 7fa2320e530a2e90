"""A folder of images, as a clip."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from geodgs.capture.footage.clip import DEFAULT_FPS, Clip, ticks_by_name
from geodgs.capture.footage.series import choose_series
from geodgs.errors import GeodgsError
from geodgs.io.images import image_size, list_images, read_rgba

_log = logging.getLogger(__name__)


def open_images(folder: Path, fps: float | None = None) -> Clip:
    if not list_images(folder):
        raise GeodgsError(f"{folder} has no pictures: give one camera's video, or its frames")
    paths = choose_series(folder)
    size = image_size(paths[0])
    for path in paths[1:]:
        if (other := image_size(path)) != size:
            raise GeodgsError(
                f"the images differ in size: {paths[0].name} is {size[0]}x{size[1]} and {path} is "
                f"{other[0]}x{other[1]}; keep one clip's frames in the folder"
            )

    def stream(indices: Sequence[int], size: tuple[int, int]) -> Iterator[np.ndarray]:
        return (read_rgba(paths[i], *size) for i in indices)

    if fps is None:
        _log.warning("images state no frame rate, so %g is assumed: --fps sets it", DEFAULT_FPS)
    rate = fps or DEFAULT_FPS
    times = [tick / rate for tick in ticks_by_name(paths)]
    names = [path.name for path in paths]
    details: dict[str, object] = {"first_image": names[0], "last_image": names[-1]}
    return Clip(size, times, rate, stream, names, details | {"fps_assumed": fps is None})
