"""Products in 8-bit integers. Weights are scaled for each column, and activations for each row.

A row is one token, so no token's result depends on the others in its batch.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.int8_tile import HEADER, LARGEST_ACTIVATION, ZERO_POINT
from w2vrnn.compute.cpu.jit import inline, kernel
from w2vrnn.compute.cpu.product import BLOCK_ROWS, ZEROS_AT, Flat, Matrix, Packed, Precision, run_tiles
from w2vrnn.compute.cpu.simd import (
    FLOATS,
    INTS,
    Builder,
    Value,
    Vector,
    emit_address,
    integers,
    lane_max,
    load,
    load_some,
    maximum,
    splat,
    store,
    vector,
)
from w2vrnn.compute.cpu.tile import PANEL, ROWS

LARGEST_WEIGHT = 127
ROUNDER = 1.5 * 2**23  # adding it to a small float leaves the nearest integer in the low bits
TINY = 1e-30  # stands in for the largest size of a row or column of zeros


def panel_size(depth: int) -> int:
    return HEADER + -(-depth // 4) * PANEL


@intrinsic
def _store_low_bytes(typing: Any, array: Any, at: Any, values: Any) -> Any:
    """Stores LANES / 4 words."""

    def emit(context: Any, builder: Builder, signature: Any, arguments: Any) -> None:
        low = builder.trunc(builder.bitcast(arguments[2], INTS), ir.VectorType(ir.IntType(8), LANES))
        address = emit_address(context, builder, array, arguments[0], arguments[1], arguments[1].type(LANES // 4))
        builder.store(low, builder.bitcast(address, low.type.as_pointer()), align=4)

    return types.void(array, types.intp, vector), emit


@intrinsic
def _shift_in_low_byte(typing: Any, words: Any, values: Any) -> Any:
    """Each word loses its lowest byte, and gets the value's lowest as its highest."""

    def emit(context: Any, builder: Builder, signature: Any, arguments: Any) -> Value:
        old, new = (builder.bitcast(each, INTS) for each in arguments)
        return builder.bitcast(builder.or_(builder.lshr(old, integers(8)), builder.shl(new, integers(24))), FLOATS)

    return vector(vector, vector), emit


@inline
def _size(x: Vector) -> Vector:
    return maximum(x, 0 - x)


@kernel
def quantize_panel(floats: Flat, depth: int, panel: Flat) -> None:
    """From a panel that was packed in float32."""
    for column in range(0, PANEL, LANES):
        largest = splat(TINY)
        for k in range(depth):
            largest = maximum(largest, _size(load(floats, k * PANEL + column)))
        inverse_scale, total = LARGEST_WEIGHT / largest, splat(0)
        for word in range((depth + 3) // 4):
            words = splat(0)
            for k in range(4 * word, 4 * word + 4):
                weights = load(floats, k * PANEL + column) if k < depth else splat(0)
                rounded = weights * inverse_scale + ROUNDER
                words = _shift_in_low_byte(words, rounded)
                total += rounded - ROUNDER
            store(panel, HEADER + word * PANEL + column, words)
        store(panel, column, largest / LARGEST_WEIGHT)
        store(panel, PANEL + column, total * ZERO_POINT)


@inline
def _quantize_row(source: Flat, start: int, depth: int, scratch: Flat, at: int) -> None:
    """Writes the words from `at`, and the scale just before them."""
    largest = splat(TINY)
    for k in range(0, depth, LANES):
        largest = maximum(largest, _size(load_some(source, start + k, depth - k)))
    scratch[at - 1] = lane_max(largest) / LARGEST_ACTIVATION
    inverse_scale = 1 / splat(scratch[at - 1])
    for k in range(0, depth, LANES):
        rounded = load_some(source, start + k, depth - k) * inverse_scale + (ROUNDER + ZERO_POINT)
        _store_low_bytes(scratch, at + k // 4, rounded)


@kernel
def multiply_panels(precision: Precision, left: Matrix, right: Packed, out: Matrix, add: Matrix, scratch: Flat) -> None:
    """The rows of `left` are contiguous. A scale covers a whole row, so the depth is not cut into blocks."""
    words = (left.columns + 3) // 4
    row_stride = (words + 31) // 16 * 16  # whole cache lines, with one more for the scale
    block_rows = min(BLOCK_ROWS, ZEROS_AT // row_stride)
    if block_rows > ROWS:
        block_rows -= block_rows % ROWS
    weights = Packed(right.words, right.start + HEADER, right.panel_size)
    for top in range(0, out.rows, block_rows):
        height = min(block_rows, out.rows - top)
        for row in range(height):
            start = left.start + (top + row) * left.row_stride
            _quantize_row(left.data, start, left.columns, scratch, row * row_stride + 16)
        run_tiles(precision, Matrix(scratch, 16, height, words, row_stride, 1), row_stride, weights, out, add, top)
