"""One depth sort, then a counting sort into tiles."""

from typing import NamedTuple

import numpy as np
from numba import njit
from torch import Tensor

TILE = 32  # a tile's pixel state stays in the first-level cache


class Bins(NamedTuple):
    """A pair is one splat in one tile. Pairs are listed by tile, nearest splat first."""

    width: int
    height: int
    tile_starts: np.ndarray  # (tiles + 1,) into the pairs
    pair_splats: np.ndarray  # (pairs,)
    tile_order: np.ndarray  # busiest first, so that the threads end together


@njit(cache=True)
def _count(
    boxes: np.ndarray, depth_bits: np.ndarray, width: int, height: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    columns, rows = (width + TILE - 1) // TILE, (height + TILE - 1) // TILE
    pixel_boxes = np.empty((len(depth_bits), 4), np.int32)
    keys = np.empty(len(depth_bits), np.int64)
    # Marking each box's corners and summing afterwards avoids a loop for each splat.
    corners = np.zeros((rows + 1, columns + 1), np.int64)
    visible = 0
    for i in range(len(depth_bits)):
        if 0 <= boxes[0, i] < boxes[1, i] <= width and 0 <= boxes[2, i] < boxes[3, i] <= height:
            left, right = int(boxes[0, i]), int(boxes[1, i])
            top, bottom = int(boxes[2, i]), int(boxes[3, i])
            if left < right and top < bottom:
                pixel_boxes[i, 0], pixel_boxes[i, 1] = left, right
                pixel_boxes[i, 2], pixel_boxes[i, 3] = top, bottom
                keys[visible] = (np.int64(depth_bits[i]) << 32) | i
                visible += 1
                x0, x1 = left // TILE, (right - 1) // TILE + 1
                y0, y1 = top // TILE, (bottom - 1) // TILE + 1
                corners[y0, x0] += 1
                corners[y0, x1] -= 1
                corners[y1, x0] -= 1
                corners[y1, x1] += 1
    return pixel_boxes, keys[:visible], corners


@njit(cache=True)
def _fill(
    boxes: np.ndarray, keys: np.ndarray, columns: int, cursors: np.ndarray, pairs: np.ndarray
) -> None:
    for key in keys:
        i = key & 0xFFFFFFFF
        for y in range(boxes[i, 2] // TILE, (boxes[i, 3] - 1) // TILE + 1):
            for x in range(boxes[i, 0] // TILE, (boxes[i, 1] - 1) // TILE + 1):
                tile = y * columns + x
                pairs[cursors[tile]] = i
                cursors[tile] += 1


def bin_splats(boxes: Tensor, depth: Tensor, width: int, height: int, room: object) -> Bins:
    # Positive floats sort as their bits do.
    pixel_boxes, keys, corners = _count(boxes.numpy(), depth.numpy().view(np.int32), width, height)
    keys.sort()
    counts = corners.cumsum(0).cumsum(1)[:-1, :-1]
    starts = np.concatenate([[0], counts.cumsum()])
    pair_splats = np.empty(starts[-1], np.int32)
    _fill(pixel_boxes, keys, counts.shape[1], starts.copy(), pair_splats)
    return Bins(width, height, starts, pair_splats, np.argsort(-counts.ravel()))
