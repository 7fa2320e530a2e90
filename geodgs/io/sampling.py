"""Choosing some of a clip's frames, or of any sequence."""

from collections.abc import Sequence

import numpy as np


def keyframes(count: int, stride: int) -> list[int]:
    """One frame in `stride`, and the last."""
    return sorted({*range(0, count, stride), count - 1})


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """At most `count`, from the first to the last."""
    return [items[i] for i in np.unique(np.linspace(0, len(items) - 1, count).round().astype(int))]


def at_most[Items: (Sequence, np.ndarray)](items: Items, count: int) -> Items:
    """At most `count`, at equal steps from the first."""
    return items[:: -(-len(items) // count)]
