"""The training pictures, decoded once. A long clip's are kept on disk, so memory stays flat."""

import errno
import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from geodgs.capture import Capture, FrameImage
from geodgs.capture.types import read_ahead
from geodgs.io.cache import PLANES, StageCache, digest
from geodgs.io.files import atomic_path
from geodgs.progress import Progress, Reporter

_MOST_IN_MEMORY = 2e9  # bytes
_MEMORY_SHARE = 0.3  # of what is free


class LazyArrays(Sequence[np.ndarray]):
    def __init__(self, count: int, read: Callable[[int], np.ndarray]) -> None:
        self._indices, self._read = range(count), read

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        return self._read(self._indices[index])


def _decode(image: FrameImage, with_mask: bool) -> np.ndarray:
    rgba = image.pixels()
    mask = [image.subject(*rgba.shape[1::-1])] if with_mask and image.subject else []
    return np.ascontiguousarray(np.stack([*rgba.transpose(2, 0, 1), *mask]))


def _shape(image: FrameImage, with_mask: bool) -> tuple[int, int, int]:
    return 4 + with_mask, image.frame.camera.height, image.frame.camera.width


def _spill(capture: Capture, with_masks: bool, folder: Path, report: Reporter) -> LazyArrays:
    """A file of bare bytes for each picture. Those that a killed trainer left are used again."""
    images, origin = capture.train, capture.origin()
    paths = {
        image: folder / f"{digest(origin, index, image.frame, with_masks)}{PLANES}"
        for index, image in enumerate(images)
    }
    sizes = {image: math.prod(_shape(image, with_masks)) for image in images}
    folder.mkdir(exist_ok=True)
    kept = {path: path.stat().st_size for path in folder.glob("[0-9a-f]" * 32 + PLANES)}
    for stale in kept.keys() - paths.values():
        stale.unlink()
    due = [image for image in images if kept.get(paths[image]) != sizes[image]]
    if (size := sum(sizes[image] for image in due)) > shutil.disk_usage(folder).free:
        need = f"training needs {size / 1e9:.1f} GB of free disk here for the decoded pictures"
        raise OSError(errno.ENOSPC, f"{need}; or use --max-size or --frames", str(folder.parent))

    def store(image: FrameImage) -> None:
        with atomic_path(paths[image], durable=True) as partial:
            partial.write_bytes(_decode(image, with_masks).data)

    for done, _ in enumerate(read_ahead(store, due), len(images) - len(due)):
        report(Progress("load", done, len(images)))

    def read(index: int) -> np.ndarray:  # a mapped file would count as this process's memory
        return np.fromfile(paths[images[index]], np.uint8).reshape(
            _shape(images[index], with_masks)
        )

    return LazyArrays(len(images), read)


class PictureStore:
    """`planes` are (4 or 5, H, W): RGBA, then the mask. `pixels` and `masks` are views of them."""

    def __init__(
        self, capture: Capture, with_masks: bool, cache: StageCache, report: Reporter
    ) -> None:
        """Pictures that do not fit in memory go among the `cache`, if those have a folder."""
        images = capture.train
        with_masks = with_masks and all(image.subject for image in images)
        shapes = [_shape(image, with_masks) for image in images]
        self.nbytes = sum(map(math.prod, shapes))
        self.largest_area = max(height * width for _, height, width in shapes)
        room = min(_MOST_IN_MEMORY, _MEMORY_SHARE * psutil.virtual_memory().available)
        planes: Sequence[np.ndarray]
        if cache.folder is not None and self.nbytes > room:
            planes = _spill(capture, with_masks, cache.folder, report)
        else:
            planes = []
            for picture in read_ahead(lambda image: _decode(image, with_masks), images):
                report(Progress("load", len(planes), len(images)))
                planes.append(picture)
        self.planes, self.in_memory = planes, isinstance(planes, list)
        self.pixels = LazyArrays(len(images), lambda i: planes[i][:4].transpose(1, 2, 0))
        self.masks = LazyArrays(len(images), lambda i: planes[i][4]) if with_masks else None
