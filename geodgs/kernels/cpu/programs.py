"""Compiles traced formulas to vector code, and runs them across threads."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import cfunc, njit, prange, types
from numba.extending import intrinsic
from torch import Tensor

from geodgs.kernels.cpu.threads import next_turn, thread_count
from geodgs.kernels.cpu.vector_ir import F32, I32, VectorMath
from geodgs.kernels.trace import Program

_LANES = 16  # one cache line of each row
_ELEMENTS_PER_THREAD = 512  # waking a thread for fewer costs more than it saves
_ELEMENTS_PER_SHARE = 8192
_PREFETCH = 64  # elements ahead
_I64 = ir.IntType(64)
# Numba notices only changes to this file, and an upgrade leaves its cache in place.
_EMITTER = f"{zlib.crc32(Path(__file__).with_name('vector_ir.py').read_bytes()):08x}"

_programs: dict[str, Program] = {}
_kernels: dict[str, Any] = {}


class _Block:
    """Emits a program for the _LANES elements from `start`, masking those past `count`."""

    def __init__(self, builder: ir.IRBuilder, program: Program, arguments: Sequence[Any]) -> None:
        addresses, self.count, self.start = arguments
        self.builder, self.program = builder, program
        self.math, self.quad = VectorMath(builder, _LANES), VectorMath(builder, 4)
        given = [
            builder.load(builder.gep(addresses, [_I64(i)])) for i in range(2 * len(program.slots))
        ]
        self.bases = [builder.inttoptr(address, F32.as_pointer()) for address in given[::2]]
        self.strides = given[1::2]
        left = builder.trunc(builder.sub(self.count, self.start), I32)
        lanes = ir.Constant(self.math.ints, [I32(i) for i in range(_LANES)])
        self.mask = builder.icmp_signed("<", lanes, self.math.broadcast(left))
        self.is_full = builder.icmp_signed(">=", left, I32(_LANES))
        # Tables move four columns at a time, keyed by (slot, row // 4).
        self.gathered: dict[tuple[int, int], list[ir.Value]] = {}
        self.to_scatter: dict[tuple[int, int], list[ir.Value]] = {}

    def emit(self) -> None:
        values: list[ir.Value] = []
        for op, inputs, detail in self.program.steps:
            method = getattr(self if op in ("load", "store") else self.math, op)
            values.append(method(*detail, *(values[i] for i in inputs)))
        self.scatter()

    def at(self, slot: int, offset: ir.Value) -> ir.Value:
        return self.builder.gep(self.bases[slot], [offset])

    def row(self, slot: int, row: int) -> ir.Value:
        offset = self.builder.add(self.builder.mul(self.strides[slot], _I64(row)), self.start)
        # There are more rows than a processor's own prefetcher can follow.
        ahead = self.at(slot, self.builder.add(offset, _I64(_PREFETCH)))
        self.math.call("llvm.prefetch.p0", ir.VoidType(), ahead, I32(0), I32(3), I32(1))
        return self.builder.bitcast(self.at(slot, offset), self.math.floats.as_pointer())

    def load(self, slot: int, row: int) -> ir.Value:
        kind, math = self.program.slots[slot].kind, self.math
        if kind == "uniform":
            return math.broadcast(self.builder.load(self.at(slot, _I64(row))))
        if kind == "table":
            key = slot, row // 4
            if key not in self.gathered:
                quads = [self.quad.read(pointer) for pointer in self.table_pointers(*key)]
                self.gathered[key] = self.transpose([self.join(quads[i::4]) for i in range(4)])
            return self.gathered[key][row % 4]
        arguments = self.row(slot, row), I32(4), self.mask, math.const(0)
        return math.call(f"llvm.masked.load.v{_LANES}f32.p0", math.floats, *arguments)

    def store(self, slot: int, row: int, value: ir.Value) -> None:
        kind, math = self.program.slots[slot].kind, self.math
        if kind == "rows":
            pointer = self.row(slot, row)
            # Masked stores are very slow on AMD processors, so only the last block uses them.
            with self.builder.if_else(self.is_full, likely=True) as (full, partial):
                with full:
                    math.write(pointer, value)
                with partial:
                    name = f"llvm.masked.store.v{_LANES}f32.p0"
                    math.call(name, ir.VoidType(), value, pointer, I32(4), self.mask)
            return
        value = math.where(self.mask, value, math.const(0))
        if kind == "uniform":
            pointer = self.at(slot, _I64(row * _LANES))
            math.write(pointer, math.add(math.read(pointer), value))
            return
        if (slot, row // 4) not in self.to_scatter:
            self.scatter()
        self.to_scatter.setdefault((slot, row // 4), [math.const(0)] * 4)[row % 4] = value

    def scatter(self) -> None:
        for key, columns in self.to_scatter.items():
            groups = self.transpose(columns)
            for lane, pointer in enumerate(self.table_pointers(*key)):
                group, first = groups[lane % 4], lane // 4 * 4
                quad = self.math.shuffle(group, group, range(first, first + 4))
                self.quad.write(pointer, self.quad.add(self.quad.read(pointer), quad))
        self.to_scatter.clear()

    def table_pointers(self, slot: int, quad: int) -> list[ir.Value]:
        table, b = self.program.slots[slot], self.builder
        line, column = divmod(4 * quad, table.columns)
        index = b.bitcast(self.load(table.index, line), self.math.ints)
        first = b.mul(index, self.math.integer(table.columns))
        return [
            self.at(slot, b.add(b.zext(b.extract_element(first, I32(i)), _I64), _I64(column)))
            for i in range(_LANES)
        ]

    def join(self, quads: list[ir.Value]) -> ir.Value:
        low, high = (self.math.shuffle(quads[i], quads[i + 1], range(8)) for i in (0, 2))
        return self.math.shuffle(low, high, range(16))

    def transpose(self, vectors: list[ir.Value]) -> list[ir.Value]:
        """Transposes each 4x4 block of four stacked vectors."""

        def mix(a: ir.Value, b: ir.Value, *order: int) -> ir.Value:
            return self.math.shuffle(a, b, [i + k for k in range(0, _LANES, 4) for i in order])

        a, b, c, d = vectors
        halves = [
            (mix(a, b, *order), mix(c, d, *order)) for order in ((0, 16, 1, 17), (2, 18, 3, 19))
        ]
        return [mix(*half, *order) for half in halves for order in ((0, 1, 16, 17), (2, 3, 18, 19))]


@intrinsic(prefer_literal=True)
def _block(_: Any, identifier: Any, addresses: Any, count: Any, start: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, sig: Any, values: Any) -> None:
        _Block(builder, _programs[identifier.literal_value], values[1:]).emit()

    return types.void(identifier, addresses, count, start), lower


def _compile(program: Program) -> Any:
    identifier = f"{program.identifier}_{_EMITTER}"
    _programs[identifier] = program

    def kernel(addresses: Any, count: int, first: int, last: int) -> None:
        for block in range(first, last):
            _block(identifier, addresses, count, block * _LANES)

    kernel.__qualname__ = kernel.__name__ = identifier  # gives each its own file in Numba's cache
    signature = types.void(types.CPointer(types.int64), types.int64, types.int64, types.int64)
    return cfunc(signature, cache=True, error_model="numpy")(kernel)


@intrinsic
def _call(_: Any, kernel: Any, arguments: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, sig: Any, values: Any) -> None:
        function = builder.inttoptr(
            values[0], ir.FunctionType(ir.VoidType(), [_I64] * 4).as_pointer()
        )
        builder.call(function, [builder.extract_value(values[1], i) for i in range(4)])

    return types.void(types.int64, types.UniTuple(types.int64, 4)), lower


@njit(cache=True)
def _take_shares(kernel: int, addresses: np.ndarray, count: int, turns: np.ndarray, _: int) -> None:
    """Each row of `addresses` is for an equal share of the elements."""
    shares, blocks = len(addresses), (count + _LANES - 1) // _LANES
    while True:
        share = next_turn(turns)
        if share >= shares:
            return
        own = np.int64(addresses[share].ctypes.data)
        _call(kernel, (own, count, blocks * share // shares, blocks * (share + 1) // shares))


@njit(parallel=True, cache=True)
def _spread(
    kernel: int, addresses: np.ndarray, count: int, threads: int, turns: np.ndarray
) -> None:
    for thread in prange(threads):
        # With the same arguments for every thread, Numba would lift the call out of the loop.
        _take_shares(kernel, addresses, count, turns, thread)


def run_program(program: Program, tensors: list[Tensor], count: int) -> None:
    if program.identifier not in _kernels:
        _kernels[program.identifier] = _compile(program)
    shares = threads = min(thread_count(), count // _ELEMENTS_PER_THREAD + 1)
    if all(slot.kind == "rows" for slot in program.slots[program.first_output :]):
        shares = max(threads, count // _ELEMENTS_PER_SHARE)
    places = [number for tensor in tensors for number in (tensor.data_ptr(), tensor.stride(0))]
    addresses = np.tile(np.array(places, np.int64), (shares, 1))
    # Sums go to a buffer for each share, so results do not depend on timing.
    partial_sums = {}
    for i in range(program.first_output, len(tensors)):
        kind = program.slots[i].kind
        if kind != "rows":
            lanes = _LANES if kind == "uniform" else 1
            partial_sums[i] = np.zeros((shares, *tensors[i].shape, lanes), np.float32)
            addresses[:, 2 * i] = [buffer.ctypes.data for buffer in partial_sums[i]]
    _spread(_kernels[program.identifier].address, addresses, count, threads, np.zeros(1, np.int64))
    for i, buffer in partial_sums.items():
        tensors[i].copy_(torch.from_numpy(buffer.sum((0, -1))))
