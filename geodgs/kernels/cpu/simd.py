"""A vector of sixteen floats for Numba code.

LLVM's own vectoriser gives up on the short, unaligned loops that small splats make.
Arithmetic mixes vectors with numbers; `load` and `store` address an array as if it were flat.
"""

import operator
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from geodgs.kernels.cpu.vector_ir import F32, I32, VectorMath

LANES = 16


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


VECTOR = VectorType()


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(F32, LANES))


def _lowering(emit: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    """Turns `emit(math, *vectors)` into a Numba lowering that broadcasts plain numbers."""

    def lower(context: Any, builder: ir.IRBuilder, sig: Any, values: Any) -> ir.Value:
        math = VectorMath(builder, LANES)
        vectors = [
            x if kind == VECTOR else math.broadcast(context.cast(builder, x, kind, types.float32))
            for x, kind in zip(values, sig.args, strict=True)
        ]
        return emit(math, *vectors)

    return lower


def _define_operator(functions: tuple[Any, ...], emit: Callable[..., ir.Value]) -> None:
    for function in functions:

        @infer_global(function)
        class Template(AbstractTemplate):
            def generic(self, args: Any, kws: Any) -> Any:
                return signature(VECTOR, *args) if VECTOR in args else None

        for kinds in (VECTOR, VECTOR), (VECTOR, types.Number), (types.Number, VECTOR):
            lower_builtin(function, *kinds)(_lowering(emit))


_define_operator((operator.add, operator.iadd), VectorMath.add)
_define_operator((operator.sub, operator.isub), VectorMath.sub)
_define_operator((operator.mul, operator.imul), VectorMath.mul)
_define_operator((operator.truediv,), VectorMath.div)


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    return VECTOR(number), _lowering(lambda math, x: x)


@intrinsic
def lane_numbers(_: Any) -> Any:
    numbers = [F32(i) for i in range(LANES)]
    return VECTOR(), _lowering(lambda math: ir.Constant(math.floats, numbers))


@intrinsic
def exp2(_: Any, x: Any) -> Any:
    return VECTOR(x), _lowering(VectorMath.exp2)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return VECTOR(a, b), _lowering(VectorMath.minimum)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """`a` where `b` is NaN, like `minimum`."""
    return VECTOR(a, b), _lowering(VectorMath.maximum)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return VECTOR(x), _lowering(VectorMath.sqrt)


@intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """Lane i is the sum of the tuple's vector i. Together, they take a third of the work."""

    def lower(context: Any, builder: ir.IRBuilder, sig: Any, values: Any) -> ir.Value:
        math, parts = VectorMath(builder, LANES), cgutils.unpack_tuple(builder, values[0])
        for _ in range(LANES.bit_length() - 1):
            pairs = list(zip_longest(parts[::2], parts[1::2], fillvalue=math.const(0)))
            parts = [
                math.add(*(math.shuffle(a, b, range(i, 2 * LANES, 2)) for i in (0, 1)))
                for a, b in pairs
            ]
        return parts[0]

    return VECTOR(vectors), lower


@intrinsic
def any_less(_: Any, a: Any, b: Any) -> Any:
    def emit(math: VectorMath, a: ir.Value, b: ir.Value) -> ir.Value:
        bits = math.builder.bitcast(math.less(a, b), ir.IntType(LANES))
        return math.builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(a, b), _lowering(emit)


@intrinsic
def bit_runs(_: Any, first: Any, last: Any) -> Any:
    """For the first eight lanes: byte i has the bits from `first[i]` to before `last[i]`."""

    def emit(math: VectorMath, *ends: ir.Value) -> ir.Value:
        b, half = math.builder, VectorMath(math.builder, 8)
        low, high = (
            b.shl(half.integer(1), b.fptosi(math.shuffle(x, x, range(8)), half.ints)) for x in ends
        )
        return b.bitcast(b.trunc(b.sub(high, low), ir.VectorType(ir.IntType(8), 8)), ir.IntType(64))

    return types.int64(first, last), _lowering(emit)


@intrinsic
def if_less(_: Any, a: Any, b: Any, value: Any) -> Any:
    """`value` where a < b, and zero elsewhere."""
    emit = _lowering(lambda math, a, b, value: math.where(math.less(a, b), value, math.const(0)))
    return VECTOR(a, b, value), emit


def _pointer(context: Any, builder: ir.IRBuilder, sig: Any, values: Any) -> ir.Value:
    return builder.gep(
        context.make_array(sig.args[0])(context, builder, values[0]).data, values[1:2]
    )


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, sig: Any, values: Any) -> ir.Value:
        return VectorMath(builder, LANES).read(_pointer(context, builder, sig, values))

    return VECTOR(array, types.intp), lower


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, sig: Any, values: Any) -> None:
        VectorMath(builder, LANES).write(_pointer(context, builder, sig, values), values[2])

    return types.void(array, types.intp, VECTOR), lower


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, sig: Any, values: Any) -> None:
        pointer = builder.bitcast(
            _pointer(context, builder, sig, values), ir.IntType(8).as_pointer()
        )
        arguments = pointer, I32(0), I32(3), I32(1)  # for reading, into every cache, as data
        VectorMath(builder, LANES).call("llvm.prefetch.p0", ir.VoidType(), *arguments)

    return types.void(array, types.intp), lower
