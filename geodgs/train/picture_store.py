"""The training pictures, decoded once. A long clip's are kept on disk, so memory stays flat."""

import errno
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from geodgs.capture import Shot
from geodgs.capture.types import read_ahead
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


class _Spill(Sequence[np.ndarray]):
    """A list of uint8 arrays in a file that the system removes, even after a crash."""

    def __init__(self, folder: Path | None, size: int) -> None:
        place = folder or tempfile.gettempdir()
        if size > shutil.disk_usage(place).free:
            need = f"training needs {size / 1e9:.1f} GB of free disk here for the decoded pictures"
            raise OSError(errno.ENOSPC, f"{need}; or use --max-size or --frames", str(place))
        self._file = tempfile.TemporaryFile(dir=place)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries: list[tuple[int, tuple[int, ...]]] = []

    def append(self, array: np.ndarray) -> None:
        self._entries.append((self._file.tell(), array.shape))
        self._file.write(array.data)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        offset, shape = self._entries[index]
        array = np.empty(shape, np.uint8)
        self._file.seek(offset)
        self._file.readinto(array.data)  # a mapped file would count as this process's memory
        return array


class PictureStore:
    """`planes` are (4 or 5, H, W): RGBA, then the mask. `pixels` and `masks` are views of them."""

    def __init__(
        self, shots: Sequence[Shot], with_masks: bool, folder: Path | None, report: Reporter
    ) -> None:
        """`folder` is for the spill, since the system's temporary folder may be held in memory."""
        with_masks = with_masks and all(shot.subject for shot in shots)
        areas = [shot.frame.camera.width * shot.frame.camera.height for shot in shots]
        self.nbytes, self.largest_area = (4 + with_masks) * sum(areas), max(areas)

        def decode(shot: Shot) -> np.ndarray:
            rgba = shot.pixels()
            mask = [shot.subject(*rgba.shape[1::-1])] if with_masks and shot.subject else []
            return np.ascontiguousarray(np.stack([*rgba.transpose(2, 0, 1), *mask]))

        room = min(_MOST_IN_MEMORY, _MEMORY_SHARE * psutil.virtual_memory().available)
        self.in_memory = self.nbytes <= room
        planes: list[np.ndarray] | _Spill = [] if self.in_memory else _Spill(folder, self.nbytes)
        for picture in read_ahead(decode, shots):
            report(Progress("load", len(planes), len(shots)))
            planes.append(picture)
        self.planes: Sequence[np.ndarray] = planes
        self.pixels = LazyArrays(len(shots), lambda i: planes[i][:4].transpose(1, 2, 0))
        self.masks = LazyArrays(len(shots), lambda i: planes[i][4]) if with_masks else None
