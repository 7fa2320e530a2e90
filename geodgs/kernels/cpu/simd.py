"""A vector of eight floats for Numba code.

LLVM's own vectoriser gives up on the short, unaligned loops that small splats make.
Arithmetic mixes vectors with numbers; `load` and `store` address an array as if it were flat.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from geodgs.kernels.cpu.vector_ir import F32, I32, VectorMath

LANES = 8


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
def total(_: Any, x: Any) -> Any:
    return types.float32(x), _lowering(VectorMath.total)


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
