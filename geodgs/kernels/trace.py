"""Records an element-wise torch formula, and its derivative, as a straight-line program."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple


@dataclass(frozen=True)
class Slot:
    """One tensor that a program reads or writes.

    rows: (rows, N), a value per element. uniform: (rows,), shared by all elements.
    table: (M, columns), of which each element reads the lines that slot `index` names.
    index: (rows, N) int32. Writing to a uniform or a table adds to it.
    The rows of `rows` and `index` may be any distance apart, as those of a slice of columns are.
    """

    kind: Literal["rows", "uniform", "table", "index"]
    rows: int
    columns: int = 0
    index: int = -1

    @property
    def has_stride(self) -> bool:
        return self.kind in ("rows", "index")


class Step(NamedTuple):
    """`inputs` are positions of earlier steps. `detail` is (value,) or (slot, row)."""

    op: str
    inputs: tuple[int, ...] = ()
    detail: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Program:
    name: str
    slots: tuple[Slot, ...]
    steps: tuple[Step, ...]
    first_output: int  # slots from here on are written

    @cached_property
    def identifier(self) -> str:
        """Short, since both compilers name their files after it."""
        return f"{self.name[:22]}_{hashlib.sha256(repr(self).encode()).hexdigest()[:12]}"


class Graph:
    """Steps in the order they were made. Equal steps are stored once."""

    def __init__(self) -> None:
        self.symbols: dict[Step, Symbol] = {}

    def add(self, op: str, *inputs: Symbol | float, detail: tuple[Any, ...] = ()) -> Symbol:
        operands = [
            x if isinstance(x, Symbol) else self.add("const", detail=(float(x),)) for x in inputs
        ]
        step = Step(op, tuple(x.position for x in operands), detail)
        if step not in self.symbols:
            self.symbols[step] = Symbol(self, len(self.symbols), step, operands)
        return self.symbols[step]

    def load(self, position: int, slot: Slot) -> list[Symbol]:
        return [self.add("load", detail=(position, row)) for row in range(slot.rows)]


def _binary(op: str, swap: bool = False) -> Callable[[Symbol, Symbol | float], Symbol]:
    def method(self: Symbol, other: Symbol | float) -> Symbol:
        return self.graph.add(op, other, self) if swap else self.graph.add(op, self, other)

    return method


def _unary(op: str) -> Callable[[Symbol], Symbol]:
    return lambda self: self.graph.add(op, self)


@dataclass(eq=False)
class Symbol:
    """Stands in for one row of a tensor. Its methods are the part of torch that formulas use."""

    graph: Graph
    position: int
    step: Step
    operands: list[Symbol]

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swap=True)
    __neg__, reciprocal, detach = _unary("neg"), _unary("reciprocal"), _unary("detach")
    sqrt, exp, log = _unary("sqrt"), _unary("exp"), _unary("log")

    def __truediv__(self, other: Symbol | float) -> Symbol:
        # Dividing is slow, and formulas divide many values by the same one.
        return self * (other.reciprocal() if isinstance(other, Symbol) else 1 / other)

    def __rtruediv__(self, other: float) -> Symbol:
        return other * self.reciprocal()

    def __pow__(self, exponent: float) -> Symbol:
        return self * self if exponent == 2 else (exponent * self.log()).exp()

    def where(self, condition: Symbol, other: Symbol | float) -> Symbol:
        return self.graph.add("where", condition, self, other)

    def clamp_min(self, low: Symbol | float) -> Symbol:
        return self.graph.add("where", self < low, low, self)

    def clamp_max(self, high: Symbol | float) -> Symbol:
        return self.graph.add("where", self > high, high, self)

    def abs(self) -> Symbol:
        return self.where(self > 0, (-self).where(self < 0, 0 * self))

    def rsqrt(self) -> Symbol:
        return self.sqrt().reciprocal()

    def sigmoid(self) -> Symbol:
        return (1 + (-self).exp()).reciprocal()


# For each op: (gradient of the result, the result, *operands) -> gradients of the operands.
_DERIVATIVES: dict[str, Callable[..., tuple[Symbol | None, ...]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "neg": lambda g, y, a: (-g,),
    "reciprocal": lambda g, y, a: (-(g * y) * y,),
    "sqrt": lambda g, y, a: (0.5 * g / y,),
    "exp": lambda g, y, a: (g * y,),
    "log": lambda g, y, a: (g / a,),
    "where": lambda g, y, c, a, b: (None, g.where(c, 0), y.graph.add("where", c, 0, g)),
    "less": lambda g, y, a, b: (None, None),
    "detach": lambda g, y, a: (None,),
}


def _backpropagate(graph: Graph, seeds: list[tuple[Symbol, Symbol]]) -> dict[Symbol, Symbol]:
    gradients: dict[Symbol, Symbol] = {}

    def accumulate(symbol: Symbol, gradient: Symbol | None) -> None:
        if gradient is not None:
            gradients[symbol] = gradients[symbol] + gradient if symbol in gradients else gradient

    for seed in seeds:
        accumulate(*seed)
    for symbol in reversed(list(graph.symbols.values())):
        if symbol in gradients and symbol.operands:
            if symbol.step.op not in _DERIVATIVES:
                raise NotImplementedError(f"{symbol.step.op!r} has no gradient rule")
            parts = _DERIVATIVES[symbol.step.op](gradients[symbol], symbol, *symbol.operands)
            for operand, part in zip(symbol.operands, parts, strict=True):
                accumulate(operand, part)
    return gradients


class Trace:
    """A formula run on symbols. `slots` describes its arguments, each table before its index."""

    def __init__(
        self, name: str, formula: Callable[..., Sequence[Sequence[Any]]], slots: Sequence[Slot]
    ) -> None:
        self.name, self.slots, self.graph = name, tuple(slots), Graph()
        self.inputs = {
            i: self.graph.load(i, slot) for i, slot in enumerate(slots) if slot.kind != "index"
        }
        arguments = [
            [rows[k : k + slots[i].columns] for k in range(0, len(rows), slots[i].columns)]
            if slots[i].kind == "table"
            else rows
            for i, rows in self.inputs.items()
        ]
        self.outputs = formula(*arguments)

    def forward(self) -> Program:
        stores = [(i, row, x) for i, rows in enumerate(self.outputs) for row, x in enumerate(rows)]
        stores.sort(key=lambda store: store[1])  # by row, or a GPU would run out of registers
        return _link(self.name, self.slots, [Slot("rows", len(r)) for r in self.outputs], stores)

    def backward(self, given: Sequence[bool], wanted: Sequence[bool]) -> Program:
        """Reads the arguments and the `given` output gradients, and writes the `wanted` ones."""
        read, seeds = list(self.slots), []
        for rows, present in zip(self.outputs, given, strict=True):
            if present:
                read.append(Slot("rows", len(rows)))
                seeds += list(zip(rows, self.graph.load(len(read) - 1, read[-1]), strict=True))
        gradients = _backpropagate(self.graph, seeds)
        zero = self.graph.add("const", detail=(0.0,))
        written, stores = list[Slot](), []
        for i, rows in self.inputs.items():
            if wanted[i]:
                stores += [
                    (len(written), row, gradients.get(x, zero))
                    for row, x in enumerate(rows)
                    if x in gradients or self.slots[i].kind == "rows"
                ]
                written.append(self.slots[i])
        return _link(f"{self.name}_backward", read, written, stores)


def _link(
    name: str,
    read: Sequence[Slot],
    written: Sequence[Slot],
    stores: Sequence[tuple[int, int, Symbol]],  # a place in `written`, a row, and its value
) -> Program:
    """Orders the steps that the written values need, and drops the rest."""
    steps: list[Step] = []
    placed: dict[Symbol, int] = {}

    def place(root: Symbol) -> int:
        stack = [root]
        while stack:
            symbol = stack.pop()
            missing = [x for x in symbol.operands if x not in placed]
            if missing:
                stack += [symbol, missing[0]]
            elif symbol.step.op == "detach":
                placed[symbol] = placed[symbol.operands[0]]
            elif symbol not in placed:
                placed[symbol] = len(steps)
                steps.append(symbol.step._replace(inputs=tuple(placed[x] for x in symbol.operands)))
        return placed[root]

    for output, row, value in stores:
        steps.append(Step("store", (place(value),), (len(read) + output, row)))
    return Program(name, (*read, *written), tuple(steps), len(read))
