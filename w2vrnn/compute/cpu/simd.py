"""A vector of LANES float32 values for Numba, so that kernels spell out their SIMD once for every CPU.

Vectors take + - * / with each other and with numbers, and a product that feeds a sum becomes one fused
instruction. Arrays are addressed by flat element offset from their first element, whatever their shape.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, lower_cast, models, overload, register_model, type_callable

from w2vrnn.compute import formulas
from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import cgutils, inline

I32 = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(I32, LANES)

Vector = Any  # a vector, as a kernel sees it
Value = Any  # an LLVM value
Builder = Any


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


vector = VectorType()
u64 = np.uint64  # an unsigned index spares Numba's test for a negative one


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, FLOATS)


# Emitters: each writes LLVM instructions, for the intrinsics here and in other modules.


def floats(value: float) -> Value:
    return ir.Constant(FLOATS, [float(value)] * LANES)


def integers(value: int) -> Value:
    return ir.Constant(INTS, [value] * LANES)


def emit_call(builder: Builder, name: str, result: ir.Type, arguments: Sequence[Value]) -> Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_fma(builder: Builder, a: Value, b: Value, c: Value) -> Value:
    return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, [a, b, c])


def emit_shuffle(builder: Builder, a: Value, b: Value, lanes: Sequence[int]) -> Value:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))


def emit_splat(builder: Builder, scalar: Value) -> Value:
    first = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined), scalar, I32(0))
    return emit_shuffle(builder, first, first, [0] * LANES)


def emit_address(
    context: Any, builder: Builder, array_type: Any, array: Value, at: Value, count: Value = None
) -> Value:
    """The address of element `at`. Under NUMBA_BOUNDSCHECK, `count` elements from there must lie in the array."""
    fields = context.make_array(array_type)(context, builder, array)
    if count is not None and numba.config.BOUNDSCHECK and array_type.layout == "C":
        with builder.if_then(builder.icmp_signed(">", count, count.type(0))):
            for index in at, builder.add(at, builder.sub(count, count.type(1))):
                cgutils.do_boundscheck(
                    context,
                    builder,
                    builder.select(builder.icmp_signed("<", index, at.type(0)), fields.nitems, index),
                    fields.nitems,
                )
    return builder.gep(fields.data, [at])


def emit_load(builder: Builder, address: Value) -> Value:
    return builder.load(builder.bitcast(address, FLOATS.as_pointer()), align=4)


def emit_store(builder: Builder, value: Value, address: Value) -> None:
    builder.store(value, builder.bitcast(address, FLOATS.as_pointer()), align=4)


def _emit_maximum(builder: Builder, a: Value, b: Value) -> Value:
    """One instruction on x86, which keeps a NaN in `b`."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_minimum(builder: Builder, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _emit_polynomial(builder: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    value = floats(coefficients[0])
    for coefficient in coefficients[1:]:
        value = emit_fma(builder, value, x, floats(coefficient))
    return value


def _emit_exp(builder: Builder, x: Value) -> Value:
    """2**n times a polynomial in the remainder, to 3e-7. The clamp keeps later products clear of slow denormals."""
    x = _emit_minimum(builder, floats(40), _emit_maximum(builder, floats(-40), x))
    rounder = floats(1.5 * 2**23 + 127)  # adding it leaves n + 127, a float's exponent field, in the low bits
    shifted = emit_fma(builder, x, floats(1.4426950408889634), rounder)
    rest = emit_fma(builder, builder.fsub(shifted, rounder), floats(-0.6931471805599453), x)
    value = _emit_polynomial(builder, rest, (8.29031e-3, 4.189793e-2, 0.16667636, 0.49999150, 0.99999971, 1.0))
    return builder.fmul(value, builder.bitcast(builder.shl(builder.bitcast(shifted, INTS), integers(23)), FLOATS))


def _emit_fold(builder: Builder, x: Value, combine: Callable[[Builder, Value, Value], Value]) -> Value:
    half = LANES // 2
    while half:
        x = combine(builder, x, emit_shuffle(builder, x, x, [lane ^ half for lane in range(LANES)]))
        half //= 2
    return builder.extract_element(x, I32(0))


def _emit_mask(builder: Builder, count: Value) -> Value:
    lanes = ir.Constant(INTS, list(range(LANES)))
    return builder.icmp_signed("<", lanes, emit_splat(builder, builder.trunc(count, I32)))


# Operators.


@lower_cast(types.Number, VectorType)
def _number_to_vector(context: Any, builder: Builder, source: Any, target: Any, value: Value) -> Value:
    return emit_splat(builder, context.cast(builder, value, source, types.float32))


def _define_operator(instruction: str, *operations: Callable[..., Any]) -> None:
    def emit(context: Any, builder: Builder, signature: Any, arguments: Any) -> Value:
        operands = [context.cast(builder, value, kind, vector) for value, kind in zip(arguments, signature.args)]
        return getattr(builder, instruction)(*operands, flags=["contract"])

    for operation in operations:
        type_callable(operation)(lambda context: lambda a, b: vector if vector in (a, b) else None)
        for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
            lower_builtin(operation, *pair)(emit)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)
type_callable(operator.neg)(lambda context: lambda x: vector if x == vector else None)
lower_builtin(operator.neg, VectorType)(lambda context, builder, _, values: builder.fneg(values[0]))


def _unary(emit: Callable[[Builder, Value], Value], result: Any = vector) -> Any:
    return intrinsic(lambda typing, x: (result(vector), lambda context, builder, _, values: emit(builder, *values)))


def ternary(emit: Callable[[Builder, Value, Value, Value], Value]) -> Any:
    signature = vector(vector, vector, vector)
    return intrinsic(lambda typing, a, b, c: (signature, lambda context, builder, _, values: emit(builder, *values)))


def _binary(emit: Callable[[Builder, Value, Value], Value]) -> Any:
    signature = vector(vector, vector)
    return intrinsic(lambda typing, a, b: (signature, lambda context, builder, _, values: emit(builder, *values)))


exp = _unary(_emit_exp)
sqrt = _unary(lambda builder, x: emit_call(builder, f"llvm.sqrt.v{LANES}f32", FLOATS, [x]))
maximum = _binary(_emit_maximum)
where_at_least = ternary(
    lambda builder, x, least, value: builder.select(builder.fcmp_ordered(">=", x, least), value, floats(0))
)
"""(x, least, value): `value` where x >= least, and else 0."""
lane_sum = _unary(lambda builder, x: _emit_fold(builder, x, lambda builder, a, b: builder.fadd(a, b)), types.float32)
lane_max = _unary(lambda builder, x: _emit_fold(builder, x, _emit_maximum), types.float32)


@inline
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(-x))


@inline
def tanh(x: Vector) -> Vector:
    return 1 - 2 / (1 + exp(x + x))


@intrinsic
def split_float(typing: Any, x: Any) -> Any:
    """Positive x as (m, n), where x = m * 2**n and 1 <= m < 2."""
    result = types.UniTuple(vector, 2)

    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        bits = builder.bitcast(values[0], INTS)
        mantissa = builder.bitcast(builder.or_(builder.and_(bits, integers(0x7FFFFF)), integers(127 << 23)), FLOATS)
        exponent = builder.sitofp(builder.sub(builder.lshr(bits, integers(23)), integers(127)), FLOATS)
        return context.make_tuple(builder, result, [mantissa, exponent])

    return result(vector), emit


def _lend_to_formulas(plain: Callable[..., Any], compiled: Any) -> None:
    overload(plain, jit_options={"forceinline": True})(lambda x: (lambda x: compiled(x)) if x == vector else None)


_lend_to_formulas(formulas.sigmoid, sigmoid)
_lend_to_formulas(formulas.tanh, tanh)
_lend_to_formulas(formulas.sqrt, sqrt)


# Memory.


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    """A vector with `number` in every lane."""
    return vector(types.float32), lambda context, builder, _, values: emit_splat(builder, values[0])


@intrinsic
def address(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """Where `count` elements start, as a number."""

    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        return builder.ptrtoint(emit_address(context, builder, array, *values), values[1].type)

    return types.intp(array, types.intp, types.intp), emit


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        return emit_load(builder, emit_address(context, builder, array, values[0], values[1], values[1].type(LANES)))

    return vector(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> None:
        address = emit_address(context, builder, array, values[0], values[1], values[1].type(LANES))
        emit_store(builder, values[2], address)

    return types.void(array, types.intp, vector), emit


def emit_load_some(context: Any, builder: Builder, array_type: Any, array: Value, at: Value, count: Value) -> Value:
    result = cgutils.alloca_once(builder, FLOATS)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, part):
        with whole:
            address = emit_address(context, builder, array_type, array, at, count.type(LANES))
            builder.store(emit_load(builder, address), result)
        with part:
            address = builder.bitcast(emit_address(context, builder, array_type, array, at, count), FLOATS.as_pointer())
            arguments = [address, I32(4), _emit_mask(builder, count), floats(0)]
            builder.store(emit_call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, arguments), result)
    return builder.load(result)


def emit_store_some(
    context: Any, builder: Builder, array_type: Any, array: Value, at: Value, count: Value, value: Value
) -> None:
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, part):
        with whole:
            emit_store(builder, value, emit_address(context, builder, array_type, array, at, count.type(LANES)))
        with part:
            address = builder.bitcast(emit_address(context, builder, array_type, array, at, count), FLOATS.as_pointer())
            arguments = [value, address, I32(4), _emit_mask(builder, count)]
            emit_call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), arguments)


@intrinsic
def load_some(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """Loads up to `count` elements, and zeros after them: for rows whose width is no multiple of LANES."""
    return vector(array, types.intp, types.intp), lambda c, b, _, values: emit_load_some(c, b, array, *values)


@intrinsic
def store_some(typing: Any, array: Any, at: Any, count: Any, value: Any) -> Any:
    """Stores up to `count` lanes."""
    signature = types.void(array, types.intp, types.intp, vector)
    return signature, lambda c, b, _, values: emit_store_some(c, b, array, *values)


@intrinsic
def store_lane_sums(typing: Any, array: Any, at: Any, vectors: Any) -> Any:
    """Stores the sum of each vector's lanes, and zeros up to a multiple of four. Cheaper than `lane_sum` on each."""

    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> None:
        def add_neighbours(a: Value, b: Value) -> Value:
            evens = [quad + lane for quad in range(0, LANES, 4) for lane in (0, 2, LANES, LANES + 2)]
            return builder.fadd(*(emit_shuffle(builder, a, b, [lane + odd for lane in evens]) for odd in (0, 1)))

        terms = [*cgutils.unpack_tuple(builder, values[2]), *[floats(0)] * (-len(vectors) % 4)]
        for first in range(0, len(terms), 4):
            a, b, c, d = terms[first : first + 4]
            sums = add_neighbours(add_neighbours(a, b), add_neighbours(c, d))
            while (half := sums.type.count // 2) >= 4:
                sums = builder.fadd(*(emit_shuffle(builder, sums, sums, range(n, n + half)) for n in (0, half)))
            place = builder.add(values[1], values[1].type(first))
            address = emit_address(context, builder, array, values[0], place, place.type(4))
            builder.store(sums, builder.bitcast(address, sums.type.as_pointer()), align=4)

    return types.void(array, types.intp, vectors), emit


@intrinsic
def load_splat(typing: Any, array: Any, at: Any) -> Any:
    """One element in every lane. Unlike indexing, it spends nothing on negative indices."""

    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        return emit_splat(
            builder, builder.load(emit_address(context, builder, array, values[0], values[1], values[1].type(1)))
        )

    return vector(array, types.intp), emit


@intrinsic
def load_8_bytes(typing: Any, array: Any, at: Any) -> Any:
    """From anywhere in an array of bytes, as one little-endian number."""

    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        address = emit_address(context, builder, array, values[0], values[1], values[1].type(8))
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(array, types.intp), emit


def emit_prefetch(builder: Builder, address: Value, writing: bool = False, level: int = 3) -> None:
    """Asks for a cache line. An address outside any array is harmless."""
    address = builder.bitcast(address, ir.IntType(8).as_pointer())
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, I32(int(writing)), I32(level), I32(1)])


def _prefetcher(writing: bool) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> None:
        emit_prefetch(builder, emit_address(context, builder, signature.args[0], *values), writing)

    return intrinsic(lambda typing, array, at: (types.void(array, types.intp), emit))


prefetch, prefetch_to_read = _prefetcher(True), _prefetcher(False)
