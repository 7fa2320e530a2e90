"""A sequence of arrays, or of what is made of them, that are read only when asked for."""

from collections.abc import Callable, Sequence
from typing import Any


class LazyArrays[T](Sequence[T]):
    def __init__(self, count: int, read: Callable[[int], T]) -> None:
        self._indices, self._read = range(count), read

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        return self._read(self._indices[index])
