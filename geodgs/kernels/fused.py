"""`@fused`: an element-wise torch formula that runs, forward and backward, as one kernel.

torch.compile would do this, but on a CPU it needs a C++ compiler, which our users do not have.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from geodgs.kernels import backend_for
from geodgs.kernels.trace import Program, Slot, Trace

Rows = Sequence[Tensor]
Formula = Callable[..., Sequence[Rows]]
Options = tuple[tuple[str, Hashable], ...]


class Lookup(NamedTuple):
    """The formula receives K lists of C rows: the lines of `table` that each element names."""

    table: Tensor  # (M, C), with C a multiple of four
    lines: Tensor  # (K, N) int32, each within [0, M)


class Fused:
    """Arguments are (R, N) tensors, (R,) tensors shared by all elements, or Lookups.

    The formula sees each as a list of rows, and returns lists of rows that become (R, N) tensors.
    Keyword arguments are constants: each combination compiles once.
    """

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.__doc__ = formula.__doc__

    def __call__(self, *arguments: Tensor | Lookup, **options: Hashable) -> tuple[Tensor, ...]:
        trace, tensors = self._traced(arguments, options)
        return _Run.apply(trace, *tensors)

    def in_place(self, *arguments: Tensor, **options: Hashable) -> None:
        """The results replace the first arguments. Each must depend on the row that it replaces."""
        trace, tensors = self._traced(arguments, options)
        count, outputs = _element_count(trace.slots, tensors), tensors[: len(trace.outputs)]
        if any(_packed(slot, x) is not x for slot, x in zip(trace.slots, outputs, strict=False)):
            raise ValueError("a row that is written in place must be contiguous")
        inputs = [*map(_packed, trace.slots, tensors)]
        backend_for(tensors[0].device).run_program(_forward_program(trace), inputs + outputs, count)

    def _traced(
        self, arguments: Sequence[Tensor | Lookup], options: dict[str, Hashable]
    ) -> tuple[Trace, list[Tensor]]:
        slots: list[Slot] = []
        tensors: list[Tensor] = []
        for argument in arguments:
            if isinstance(argument, Lookup):
                lines, columns = len(argument.lines), argument.table.shape[1]
                slots += [Slot("table", lines * columns, columns, len(slots) + 1)]
                slots += [Slot("index", lines)]
                tensors += argument
            else:
                slots.append(Slot("rows" if argument.dim() == 2 else "uniform", argument.shape[0]))
                tensors.append(argument)
        return _trace(self.formula, tuple(slots), tuple(options.items())), tensors

    def unfused(self, *arguments: Tensor | Lookup, **options: Hashable) -> tuple[Tensor, ...]:
        """The same formula as ordinary torch operations, in any precision."""
        rows = [
            [list(a.table[line].T) for line in a.lines] if isinstance(a, Lookup) else list(a)
            for a in arguments
        ]
        return tuple(torch.stack(list(output)) for output in self.formula(*rows, **options))


def fused(formula: Formula) -> Fused:
    return Fused(formula)


@cache
def _trace(formula: Formula, slots: tuple[Slot, ...], options: Options) -> Trace:
    return Trace(formula.__name__.lstrip("_"), partial(formula, **dict(options)), slots)


_forward_program: Callable[[Trace], Program] = cache(Trace.forward)
_backward_program: Callable[..., Program] = cache(Trace.backward)


def _element_count(slots: Sequence[Slot], tensors: Sequence[Tensor]) -> int:
    """Kernels get bare addresses, so this is the last chance to refuse a mismatch."""
    counts = set()
    for slot, tensor in zip(slots, tensors, strict=True):
        dtype = torch.int32 if slot.kind == "index" else torch.float32
        if tensor.dtype != dtype or tensor.device != tensors[0].device or slot.columns % 4:
            raise ValueError(
                f"expected {dtype} on {tensors[0].device}, "
                f"got {tensor.dtype} {tuple(tensor.shape)} on {tensor.device}"
            )
        if slot.has_stride:
            counts.add(tensor.shape[1])
    if len(counts) != 1:
        raise ValueError(f"arguments differ in their number of elements: {sorted(counts)}")
    return counts.pop()


def _packed(slot: Slot, tensor: Tensor) -> Tensor:
    """As kernels read it. A slice of columns needs no copy."""
    return tensor if slot.has_stride and tensor.stride(1) == 1 else tensor.contiguous()


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, trace: Trace, *tensors: Tensor) -> tuple[Tensor, ...]:
        count = _element_count(trace.slots, tensors)
        inputs = [*map(_packed, trace.slots, tensors)]
        outputs = [inputs[0].new_empty((len(rows), count)) for rows in trace.outputs]
        ctx.trace, ctx.count, ctx.backend = trace, count, backend_for(inputs[0].device)
        ctx.backend.run_program(_forward_program(trace), inputs + outputs, count)
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        inputs, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        given = tuple(grad is not None for grad in grad_outputs)
        grads = [
            (x.new_empty if slot.kind == "rows" else x.new_zeros)(x.shape) if want else None
            for x, slot, want in zip(inputs, ctx.trace.slots, wanted, strict=True)
        ]
        program = _backward_program(ctx.trace, given, wanted)
        tensors = [x for x in (*inputs, *grad_outputs, *grads) if x is not None]
        ctx.backend.run_program(program, [*map(_packed, program.slots, tensors)], ctx.count)
        return None, *grads
