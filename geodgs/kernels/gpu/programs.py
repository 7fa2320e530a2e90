"""Writes traced formulas out as Triton kernels, one element for each thread."""

import linecache
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from geodgs.kernels.gpu import runtime
from geodgs.kernels.trace import Program

BLOCK = 128

_EXPRESSIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "neg": "-{}",
    "reciprocal": "1.0 / {}",
    "sqrt": "tl.sqrt({})",
    "exp": "tl.exp(tl.minimum({}, 86.0))",  # finite, as on the CPU
    "log": "tl.log({})",
    "less": "{} < {}",
    "where": "tl.where({}, {}, {})",
}
_STORES = {
    "rows": "tl.store({}, {}, mask=live)",
    "uniform": "tl.atomic_add({}, tl.sum(tl.where(live, {}, 0.0)), sem='relaxed')",
    "table": "tl.atomic_add({}, {}, mask=live, sem='relaxed')",
}

_kernels: dict[str, Any] = {}


def _address(program: Program, position: int, row: int) -> str:
    slot = program.slots[position]
    if slot.kind == "uniform":
        return f"s{position} + {row}"
    if slot.kind == "table":
        line, column = divmod(row, slot.columns)
        return f"s{position} + (line{slot.index}_{line} * {slot.columns} + {column})"
    return f"s{position} + ({row} * stride{position} + i)"


def _parameters(program: Program) -> list[str]:
    strides = [f"stride{i}" for i, slot in enumerate(program.slots) if slot.has_stride]
    return [*(f"s{i}" for i in range(len(program.slots))), *strides, "count"]


def arguments(program: Program, tensors: list[Tensor], count: int) -> list[Tensor | int]:
    pairs = zip(program.slots, tensors, strict=True)
    return [*tensors, *(tensor.stride(0) for slot, tensor in pairs if slot.has_stride), count]


def _source(program: Program) -> str:
    lines = [
        "i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)",
        "live = i < count",
        "i = tl.minimum(i, count - 1)",  # spare threads repeat the last element, and store nothing
    ]
    for position, slot in enumerate(program.slots):
        for row in range(slot.rows if slot.kind == "index" else 0):
            lines.append(f"line{position}_{row} = tl.load({_address(program, position, row)})")
    for n, (op, inputs, detail) in enumerate(program.steps):
        operands = [f"v{i}" for i in inputs]
        if op == "const":
            lines.append(f"v{n} = tl.full((), {detail[0]!r}, tl.float32)")
        elif op == "load":
            lines.append(f"v{n} = tl.load({_address(program, *detail)})")
        elif op == "store":
            statement = _STORES[program.slots[detail[0]].kind]
            lines.append(statement.format(_address(program, *detail), *operands))
        else:
            lines.append(f"v{n} = {_EXPRESSIONS[op].format(*operands)}")
    header = f"def {program.identifier}({', '.join(_parameters(program))}, BLOCK: tl.constexpr):"
    return "\n    ".join([header, *lines]) + "\n"


def kernel_for(program: Program) -> Any:
    name = program.identifier
    if name not in _kernels:
        source, filename = _source(program), f"<geodgs kernel {name}>"
        # Triton reads a kernel's text back through `inspect`, which looks in this cache.
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
        exec(compile(source, filename, "exec"), scope)
        everything = _parameters(program)  # so that one compilation serves all sizes
        _kernels[name] = triton.jit(scope[name], do_not_specialize=everything)
    return _kernels[name]


def run_program(program: Program, tensors: list[Tensor], count: int) -> None:
    given = arguments(program, tensors, count)
    runtime.launch(kernel_for(program), triton.cdiv(count, BLOCK), *given, BLOCK=BLOCK)
