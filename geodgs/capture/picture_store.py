"""The training pictures, decoded once. A long clip's are kept on disk, so memory stays flat."""

import errno
import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import psutil

from geodgs.capture.types import Capture, FrameImage
from geodgs.io.cache import PLANES, StageCache, digest
from geodgs.io.files import atomic_path
from geodgs.io.lazy_arrays import LazyArrays
from geodgs.io.threads import each_frame, in_threads
from geodgs.progress import Progress, Reporter

_MOST_IN_MEMORY = 2e9  # bytes
_MEMORY_SHARE = 0.3  # of what is free


def _decode(image: FrameImage, mask: np.ndarray | None) -> np.ndarray:
    planes = [*image.pixels().transpose(2, 0, 1), *([] if mask is None else [mask])]
    return np.ascontiguousarray(np.stack(planes))


def _shape(image: FrameImage, with_mask: bool) -> tuple[int, int, int]:
    return 4 + with_mask, image.frame.camera.height, image.frame.camera.width


def _spill(
    capture: Capture,
    decode: Callable[[FrameImage], np.ndarray],
    with_masks: bool,
    folder: Path,
    report: Reporter,
) -> Callable[[int, int], np.ndarray]:
    """A file of bare bytes for each picture. Those that a killed trainer left are used again.

    Gives a reader of a picture's planes from the first that is wanted.
    """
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
            partial.write_bytes(decode(image).data)

    for done, _ in enumerate(in_threads(store, due), len(images) - len(due)):
        report(Progress("load", done, len(images)))

    def read(index: int, first: int) -> np.ndarray:  # a mapped file would count as our memory
        _, height, width = _shape(image := images[index], with_masks)
        planes = np.fromfile(paths[image], np.uint8, offset=first * height * width)
        return planes.reshape(-1, height, width)

    return read


class PictureStore:
    """`planes` are (4 or 5, H, W): RGBA, then the mask. `pixels` and `masks` come from them."""

    def __init__(
        self,
        capture: Capture,
        masks: Sequence[np.ndarray] | None,
        cache: StageCache,
        report: Reporter,
    ) -> None:
        """Pictures that do not fit in memory go to the `cache`, if it has a folder."""
        images, with_masks = capture.train, masks is not None
        places = {image: index for index, image in enumerate(images)}

        def decode(image: FrameImage) -> np.ndarray:
            return _decode(image, None if masks is None else masks[places[image]])

        shapes = [_shape(image, with_masks) for image in images]
        self.nbytes = sum(map(math.prod, shapes))
        self.largest_area = max(height * width for _, height, width in shapes)
        room = min(_MOST_IN_MEMORY, _MEMORY_SHARE * psutil.virtual_memory().available)
        self.in_memory, count = cache.folder is None or self.nbytes <= room, len(images)
        if cache.folder is not None and not self.in_memory:
            read = _spill(capture, decode, with_masks, cache.folder, report)
        else:
            held = each_frame("load", count, lambda i: decode(images[i]), report)

            def read(index: int, first: int, /) -> np.ndarray:
                return held[index][first:]

        self.planes = LazyArrays[np.ndarray](count, lambda i: read(i, 0))
        self.pixels = LazyArrays[np.ndarray](count, lambda i: np.dstack([*read(i, 0)[:4]]))
        self.masks = LazyArrays[np.ndarray](count, lambda i: read(i, 4)[0]) if with_masks else None
