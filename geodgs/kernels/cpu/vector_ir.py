"""Arithmetic on LLVM float vectors of any width, for any processor that LLVM knows."""

import math
from collections.abc import Sequence

from llvmlite import ir
from numba.core.cgutils import get_or_insert_function

F32, I32 = ir.FloatType(), ir.IntType(32)
_FLAGS = ("contract", "nsz")  # allows fused multiply-add, and keeps NaN and rounding order intact

# 2^x on [-0.5, 0.5], highest power first; relative error 2e-7.
_EXP2 = (1.3266973e-3, 9.6754600e-3, 5.5507425e-2, 2.4022122e-1, 6.9314694e-1, 1.0)


class VectorMath:
    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes
        self.floats, self.ints = ir.VectorType(F32, lanes), ir.VectorType(I32, lanes)

    def const(self, value: float) -> ir.Value:
        return ir.Constant(self.floats, [ir.Constant(F32, value)] * self.lanes)

    def integer(self, value: int) -> ir.Value:
        return ir.Constant(self.ints, [ir.Constant(I32, value)] * self.lanes)

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [x.type for x in arguments])
        function = get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments)

    def shuffle(self, a: ir.Value, b: ir.Value, order: Sequence[int]) -> ir.Value:
        mask = ir.Constant(ir.VectorType(I32, len(order)), [I32(i) for i in order])
        return self.builder.shuffle_vector(a, b, mask)

    def broadcast(self, scalar: ir.Value) -> ir.Value:
        empty = ir.Constant(ir.VectorType(scalar.type, self.lanes), ir.Undefined)
        return self.shuffle(
            self.builder.insert_element(empty, scalar, I32(0)), empty, [0] * self.lanes
        )

    def read(self, pointer: ir.Value) -> ir.Value:
        return self.builder.load(self.builder.bitcast(pointer, self.floats.as_pointer()), align=4)

    def write(self, pointer: ir.Value, value: ir.Value) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, self.floats.as_pointer()), align=4)

    def add(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.fadd(a, b, flags=_FLAGS)

    def sub(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.fsub(a, b, flags=_FLAGS)

    def mul(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.fmul(a, b, flags=_FLAGS)

    def div(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.fdiv(a, b)

    def neg(self, a: ir.Value) -> ir.Value:
        return self.builder.fneg(a, flags=_FLAGS)

    def reciprocal(self, a: ir.Value) -> ir.Value:
        return self.div(self.const(1), a)

    def sqrt(self, a: ir.Value) -> ir.Value:
        return self.call(f"llvm.sqrt.v{self.lanes}f32", self.floats, a)

    def less(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.fcmp_ordered("<", a, b)

    def where(self, condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.select(condition, a, b)

    def minimum(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.where(self.less(b, a), b, a)

    def maximum(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.where(self.less(a, b), b, a)

    def polynomial(self, coefficients: Sequence[float], x: ir.Value) -> ir.Value:
        result = self.const(coefficients[0])
        for coefficient in coefficients[1:]:
            result = self.add(self.mul(result, x), self.const(coefficient))
        return result

    def exp2(self, x: ir.Value) -> ir.Value:
        """Valid for |x| < 126."""
        # Adding 1.5 * 2^23 rounds x to an integer, which lands in the low bits of the sum.
        magic = self.const(1.5 * 2**23 + 127)
        rounded = self.add(x, magic)
        power = self.builder.shl(self.builder.bitcast(rounded, self.ints), self.integer(23))
        fraction = self.polynomial(_EXP2, self.sub(x, self.sub(rounded, magic)))
        return self.mul(fraction, self.builder.bitcast(power, self.floats))

    def exp(self, x: ir.Value) -> ir.Value:
        x = self.mul(x, self.const(1 / math.log(2)))
        return self.exp2(self.minimum(self.maximum(x, self.const(-125)), self.const(125)))

    def log(self, x: ir.Value) -> ir.Value:
        """Valid for positive, normal x."""
        b = self.builder
        bits = b.bitcast(x, self.ints)
        # x = m * 2^exponent, with m in [sqrt(1/2), sqrt(2)); log m = 2 atanh((m - 1) / (m + 1)).
        exponent = b.ashr(b.sub(bits, self.integer(0x3F3504F3)), self.integer(23))
        m = b.bitcast(b.sub(bits, b.shl(exponent, self.integer(23))), self.floats)
        z = self.div(self.sub(m, self.const(1)), self.add(m, self.const(1)))
        series = self.mul(z, self.polynomial((2 / 7, 2 / 5, 2 / 3, 2), self.mul(z, z)))
        return self.add(series, self.mul(b.sitofp(exponent, self.floats), self.const(math.log(2))))
