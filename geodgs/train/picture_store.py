"""The training pictures, decoded once. A long clip's are kept on disk, so memory stays flat."""

import errno
import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from geodgs.capture import Capture, Shot
from geodgs.capture.types import read_ahead
from geodgs.files import atomic_path
from geodgs.notes import PLANES, Notes, digest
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


def _decode(shot: Shot, with_mask: bool) -> np.ndarray:
    rgba = shot.pixels()
    mask = [shot.subject(*rgba.shape[1::-1])] if with_mask and shot.subject else []
    return np.ascontiguousarray(np.stack([*rgba.transpose(2, 0, 1), *mask]))


def _shape(shot: Shot, with_mask: bool) -> tuple[int, int, int]:
    return 4 + with_mask, shot.frame.camera.height, shot.frame.camera.width


def _spill(capture: Capture, with_masks: bool, folder: Path, report: Reporter) -> LazyArrays:
    """A file of bare bytes for each picture. Those that a killed trainer left are used again."""
    shots, origin = capture.train, capture.origin()
    paths = {
        shot: folder / f"{digest(origin, index, shot.frame, with_masks)}{PLANES}"
        for index, shot in enumerate(shots)
    }
    sizes = {shot: math.prod(_shape(shot, with_masks)) for shot in shots}
    folder.mkdir(exist_ok=True)
    kept = {path: path.stat().st_size for path in folder.glob("[0-9a-f]" * 32 + PLANES)}
    for stale in kept.keys() - paths.values():
        stale.unlink()
    due = [shot for shot in shots if kept.get(paths[shot]) != sizes[shot]]
    if (size := sum(sizes[shot] for shot in due)) > shutil.disk_usage(folder).free:
        need = f"training needs {size / 1e9:.1f} GB of free disk here for the decoded pictures"
        raise OSError(errno.ENOSPC, f"{need}; or use --max-size or --frames", str(folder.parent))

    def store(shot: Shot) -> None:
        with atomic_path(paths[shot], durable=True) as partial:
            partial.write_bytes(_decode(shot, with_masks).data)

    for done, _ in enumerate(read_ahead(store, due), len(shots) - len(due)):
        report(Progress("load", done, len(shots)))

    def read(index: int) -> np.ndarray:  # a mapped file would count as this process's memory
        return np.fromfile(paths[shots[index]], np.uint8).reshape(_shape(shots[index], with_masks))

    return LazyArrays(len(shots), read)


class PictureStore:
    """`planes` are (4 or 5, H, W): RGBA, then the mask. `pixels` and `masks` are views of them."""

    def __init__(self, capture: Capture, with_masks: bool, notes: Notes, report: Reporter) -> None:
        """Pictures that do not fit in memory go among the `notes`, if those have a folder."""
        shots = capture.train
        with_masks = with_masks and all(shot.subject for shot in shots)
        shapes = [_shape(shot, with_masks) for shot in shots]
        self.nbytes = sum(map(math.prod, shapes))
        self.largest_area = max(height * width for _, height, width in shapes)
        room = min(_MOST_IN_MEMORY, _MEMORY_SHARE * psutil.virtual_memory().available)
        planes: Sequence[np.ndarray]
        if notes.folder is not None and self.nbytes > room:
            planes = _spill(capture, with_masks, notes.folder, report)
        else:
            planes = []
            for picture in read_ahead(lambda shot: _decode(shot, with_masks), shots):
                report(Progress("load", len(planes), len(shots)))
                planes.append(picture)
        self.planes, self.in_memory = planes, isinstance(planes, list)
        self.pixels = LazyArrays(len(shots), lambda i: planes[i][:4].transpose(1, 2, 0))
        self.masks = LazyArrays(len(shots), lambda i: planes[i][4]) if with_masks else None
