"""Keeps Numba on as many threads as torch: on Linux they share one OpenMP pool."""

from functools import cache

import numba
import torch


@cache
def _pool_size() -> int:
    wanted = torch.get_num_threads()
    size = numba.get_num_threads()
    torch.set_num_threads(wanted)  # starting Numba's pool has just reset OpenMP's setting
    return size


def thread_count() -> int:
    """Call before each parallel kernel: Numba's setting is per calling thread."""
    count = min(_pool_size(), torch.get_num_threads())
    numba.set_num_threads(count)
    return count
