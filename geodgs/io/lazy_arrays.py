"""A sequence of arrays that are read only when asked for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class LazyArrays(Sequence[np.ndarray]):
    def __init__(self, count: int, read: Callable[[int], np.ndarray]) -> None:
        self._indices, self._read = range(count), read

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        return self._read(self._indices[index])
