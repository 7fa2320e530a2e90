"""Results of the slow work before the first step, kept so that a kill repeats little of it."""

import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike

from geodgs.io.files import atomic_path, refuse_link

Arrays = dict[str, np.ndarray]
PLANES = ".planes"  # the suffix of decoded pictures, which share the folder
_OUR_FILES = re.compile(rf"\.?[0-9a-f]{{32}}(\.npz|{re.escape(PLANES)})(\..+\.partial)?")
_EDITION = b"2"  # change it when what a stage keeps changes, and older files are passed over


def digest(*inputs: object) -> str:
    """A name for arrays and printable values."""
    total = hashlib.sha256(_EDITION)
    for value in inputs:
        total.update(repr(value.shape if isinstance(value, np.ndarray) else value).encode())
        if isinstance(value, np.ndarray):
            total.update(np.ascontiguousarray(value).data)
    return total.hexdigest()[:32]


class StageCache:
    """Arrays, filed under the inputs that they came from. Without a folder, nothing is kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder and refuse_link(folder)

    def read(self, *inputs: object) -> Arrays | None:
        return self._read(digest(*inputs))

    def write(self, arrays: Mapping[str, ArrayLike], *inputs: object) -> None:
        self._write(arrays, digest(*inputs))

    def _read(self, name: str) -> Arrays | None:
        if self.folder is None:
            return None
        try:
            with (self.folder / f"{name}.npz").open("rb") as file:
                return dict(np.lib.npyio.NpzFile(file))
        except (FileNotFoundError, BadZipFile, ValueError):  # a power cut may leave a damaged one
            return None

    def _write(self, arrays: Mapping[str, ArrayLike], name: str) -> None:
        if self.folder is not None:
            self.folder.mkdir(exist_ok=True)
            with atomic_path(self.folder / f"{name}.npz") as partial, partial.open("wb") as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]

    def remember(self, work: Callable[[], Mapping[str, ArrayLike]], *inputs: object) -> Arrays:
        """What `work` returned for these inputs, now or earlier."""
        if (arrays := self._read(name := digest(*inputs))) is None:
            arrays = {key: np.asarray(value) for key, value in work().items()}
            self._write(arrays, name)
        return arrays

    def discard(self) -> None:
        if self.folder is not None and self.folder.is_dir():
            for path in self.folder.iterdir():
                if _OUR_FILES.fullmatch(path.name):
                    path.unlink()
            with suppress(OSError):  # someone else's file is in it
                self.folder.rmdir()
