"""Results of the slow work before the first step, kept so that a kill repeats little of it."""

import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike

from geodgs.files import atomic_path, refuse_link

Arrays = dict[str, np.ndarray]
_OUR_FILES = re.compile(r"\.?[0-9a-f]{32}\.npz(\..+\.partial)?")
_EDITION = b"1"  # change it when what a stage keeps changes, and older notes are passed over


def digest(*inputs: object) -> str:
    """A name for arrays and printable values."""
    total = hashlib.sha256(_EDITION)
    for value in inputs:
        total.update(repr(value.shape if isinstance(value, np.ndarray) else value).encode())
        if isinstance(value, np.ndarray):
            total.update(np.ascontiguousarray(value).data)
    return total.hexdigest()[:32]


class Notes:
    """Arrays, filed under the inputs that they came from. Without a folder, nothing is kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder and refuse_link(folder)

    def read(self, *inputs: object) -> Arrays | None:
        if self._folder is None:
            return None
        try:
            with (self._folder / f"{digest(*inputs)}.npz").open("rb") as file:
                return dict(np.lib.npyio.NpzFile(file))
        except (FileNotFoundError, BadZipFile, ValueError):  # a power cut may leave a damaged one
            return None

    def write(self, arrays: Mapping[str, ArrayLike], *inputs: object) -> None:
        if self._folder is not None:
            self._folder.mkdir(exist_ok=True)
            path = self._folder / f"{digest(*inputs)}.npz"
            with atomic_path(path) as partial, partial.open("wb") as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]

    def remember(self, work: Callable[[], Mapping[str, ArrayLike]], *inputs: object) -> Arrays:
        """What `work` returned for these inputs, now or earlier."""
        if (arrays := self.read(*inputs)) is None:
            arrays = {name: np.asarray(value) for name, value in work().items()}
            self.write(arrays, *inputs)
        return arrays

    def discard(self) -> None:
        if self._folder is not None and self._folder.is_dir():
            for path in self._folder.iterdir():
                if _OUR_FILES.fullmatch(path.name):
                    path.unlink()
            with suppress(OSError):  # someone else's file is in it
                self._folder.rmdir()
