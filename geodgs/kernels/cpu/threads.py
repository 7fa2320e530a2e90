"""Keeps Numba on as many threads as torch: on Linux they share one OpenMP pool."""

from functools import cache
from typing import Any

import numba
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic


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


@intrinsic
def next_turn(_: Any, counter: Any) -> Any:
    """Gives 0, 1, 2... to whichever thread asks, from an int64 array that starts as [0].

    Equal shares would wait for the slowest core, which may be an efficiency core or Blender's.
    Numba cannot type its result after `:=`.
    """

    def lower(context: Any, builder: ir.IRBuilder, sig: Any, values: Any) -> ir.Value:
        array = context.make_array(sig.args[0])(context, builder, values[0])
        return builder.atomic_rmw("add", array.data, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), lower
