# mypy: allow-untyped-defs
"""One depth sort of the splats, then a stable sort of their pairs by tile."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from geodgs.errors import GeodgsError
from geodgs.kernels.gpu import runtime
from geodgs.kernels.pair_room import PairRoom

_BLOCK = 256
_LARGE_IMAGE = 1_000_000  # px; below this, tiles of 16 px are too few to fill a card


class Bins(NamedTuple):
    """A pair is one splat in one tile. Pairs are listed by tile, nearest splat first."""

    width: int
    height: int
    tile: int  # px
    tile_starts: Tensor  # (tiles + 1,) into the pairs
    pair_splats: Tensor
    is_whole: Tensor  # (1,): whether all pairs found room


@triton.jit
def _tile_span(boxes, count, splat, TILE: tl.constexpr):
    """The first column and row of tiles that a splat touches, and how many of each."""
    left, right = tl.load(boxes + splat), tl.load(boxes + count + splat)
    top, bottom = tl.load(boxes + 2 * count + splat), tl.load(boxes + 3 * count + splat)
    drawn = (tl.floor(left) < tl.floor(right)) & (tl.floor(top) < tl.floor(bottom))  # not for NaN
    column = tl.where(drawn, left, 0.0).to(tl.int32) // TILE
    row = tl.where(drawn, top, 0.0).to(tl.int32) // TILE
    column_end = (tl.where(drawn, right, 0.0).to(tl.int32) + TILE - 1) // TILE
    row_end = (tl.where(drawn, bottom, 0.0).to(tl.int32) + TILE - 1) // TILE
    return column, row, column_end - column, row_end - row


@triton.jit(do_not_specialize=["count"])
def _count_pairs(boxes, order, pairs, count, TILE: tl.constexpr, BLOCK: tl.constexpr):
    rank = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    splat = tl.load(order + rank, mask=rank < count, other=0)
    _, _, columns, rows = _tile_span(boxes, count, splat, TILE)
    tl.store(pairs + rank, columns * rows, mask=rank < count)


@triton.jit(do_not_specialize=["count", "capacity", "image_columns", "tiles"])
def _list_pairs(
    boxes,
    order,
    ends,
    pair_tiles,
    pair_splats,
    count,
    capacity,
    image_columns,
    tiles,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """A thread for each pair, so that one huge splat holds nobody up."""
    pair = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rank = tl.zeros((BLOCK,), tl.int32)
    span = count
    while span > 1:  # bisects for the first splat whose pairs end after this one
        half = span // 2
        rank = tl.where(tl.load(ends + (rank + half - 1)) <= pair, rank + half, rank)
        span -= half
    splat, left_over = tl.load(order + rank), (tl.load(ends + rank) - 1 - pair).to(tl.int32)
    column, row, columns, _ = _tile_span(boxes, count, splat, TILE)
    columns = tl.maximum(columns, 1)
    tile = (row + left_over // columns) * image_columns + column + left_over % columns
    tile = tl.where(left_over >= 0, tile, tiles)  # spare room sorts to the end
    tl.store(pair_tiles + pair, tile.to(pair_tiles.dtype.element_ty), mask=pair < capacity)
    tl.store(pair_splats + pair, splat.to(tl.int32), mask=pair < capacity)


def bin_splats(
    boxes: Tensor, depth: Tensor, width: int, height: int, room: PairRoom | None
) -> Bins:
    tile, count, device = 16 if width * height >= _LARGE_IMAGE else 8, len(depth), depth.device
    columns = triton.cdiv(width, tile)
    tiles = columns * triton.cdiv(height, tile)
    sizes = {"TILE": tile, "BLOCK": _BLOCK}

    order = depth.argsort(stable=True)
    pairs = torch.empty(count, dtype=torch.int32, device=device)
    runtime.launch(_count_pairs, triton.cdiv(count, _BLOCK), boxes, order, pairs, count, **sizes)
    ends = pairs.cumsum(0)
    total = ends[-1:] if count else ends.new_zeros(1)
    capacity = room.capacity_for(total) if room and count else int(total)
    if capacity >= 2**31 - _BLOCK:
        raise GeodgsError("the splats overlap too much to draw at this size: use a smaller image")

    key = torch.int16 if tiles < 2**15 else torch.int32  # shorter keys sort in fewer passes
    pair_tiles = torch.empty(capacity, dtype=key, device=device)
    pair_splats = torch.empty(capacity, dtype=torch.int32, device=device)
    arguments = boxes, order, ends, pair_tiles, pair_splats, count, capacity, columns, tiles
    runtime.launch(_list_pairs, triton.cdiv(capacity, _BLOCK), *arguments, **sizes)
    pair_tiles, by_tile = pair_tiles.sort(stable=True)
    every_tile = torch.arange(tiles + 1, dtype=key, device=device)
    starts = torch.searchsorted(pair_tiles, every_tile, out_int32=True)
    return Bins(width, height, tile, starts, pair_splats[by_tile], total <= capacity)
