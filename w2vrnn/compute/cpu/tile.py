"""The intrinsics under the matrix product: the register tile, bfloat16 pairs and a transpose.

A *word* is 32 bits of an operand along the summed axis: one float32, two neighbouring bfloat16 values, or four int8.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from w2vrnn.compute.cpu import simd
from w2vrnn.compute.cpu.host import INSTRUCTIONS, LANES, REGISTERS
from w2vrnn.compute.cpu.jit import Signature, cgutils, kernel
from w2vrnn.compute.cpu.simd import FLOATS, INTS, Builder, Value, emit_address, integers, load, store, vector

VECTORS = REGISTERS // 8
ROWS = 5 if INSTRUCTIONS == "generic" else 6  # without fused multiply-add, one more register goes to the product
PANEL = VECTORS * LANES
BUSY_SUMS = 8  # independent sums that it takes to keep the multipliers busy


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def _halves(builder: Builder, words: Value) -> list[Value]:
    bits = builder.bitcast(words, INTS)
    return [
        builder.bitcast(half, FLOATS)
        for half in (builder.shl(bits, integers(16)), builder.and_(bits, integers(-65536)))
    ]


# The leaves: each adds the product of two vectors of words to a vector of sums.

Leaf = Callable[[Builder, Value, Value, Value], Value]


def _float32(builder: Builder, total: Value, x: Value, w: Value) -> Value:
    return simd.emit_fma(builder, x, w, total)


def _portable_bfloat16(builder: Builder, total: Value, x: Value, w: Value) -> Value:
    for a, b in zip(_halves(builder, x), _halves(builder, w)):
        total = simd.emit_fma(builder, a, b, total)
    return total


def _avx512_bfloat16(builder: Builder, total: Value, x: Value, w: Value) -> Value:
    pairs = [builder.bitcast(value, ir.VectorType(_BFloat(), 2 * LANES)) for value in (x, w)]
    return simd.emit_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, [total, *pairs])


_bfloat16_leaf, _bfloat16_twin = simd.ternary(_avx512_bfloat16), simd.ternary(_portable_bfloat16)


@kernel
def _both_bfloat16_leaves(values: np.ndarray, out: np.ndarray) -> None:
    """From five vectors, makes what should be the same vector twice."""
    total = load(values, 0)
    x = pair_across(load(values, LANES), load(values, 2 * LANES))
    w = pair_across(load(values, 3 * LANES), load(values, 4 * LANES))
    store(out, 0, _bfloat16_leaf(total, x, w))
    store(out, LANES, _bfloat16_twin(total, x, w))


def bfloat16_agrees_with_twin() -> bool:
    results = np.zeros((2, LANES), np.float32)
    _both_bfloat16_leaves(np.sin(np.arange(5 * LANES, dtype=np.float32)), results.ravel())
    return np.allclose(results[0], results[1], atol=1e-5)


class Tile(NamedTuple):
    """out = add + left @ right, for 1 to ROWS rows and one panel, held in registers for the whole sum.

    The first four are addresses.
    """

    left: int
    right: int
    out: int
    add: int
    rows: int
    words: int
    left_row_stride: int
    left_word_stride: int
    out_stride: int
    add_stride: int
    ahead: int
    """How far ahead in `right` to prefetch."""


TILE = Signature(Tile._make([0] * len(Tile._fields)))


Finish = Callable[[Builder, list[Value], Value, Value], Value]
"""Makes floats of a vector's partial sums, given where its row starts in `left` and its columns in `right`."""


def _add_floats(builder: Builder, sums: list[Value], row: Value, columns: Value) -> Value:
    return functools.reduce(builder.fadd, sums)


def _emit_tile(builder: Builder, leaf: Leaf, finish: Finish, rows: int, tile: Any) -> None:
    left, right, out, add = (builder.inttoptr(number, ir.FloatType().as_pointer()) for number in tile[:4])
    words = tile.words

    def at(base: Value, index: Value | int, stride: Value | int, offset: int = 0) -> Value:
        index, stride = (words.type(n) if isinstance(n, int) else n for n in (index, stride))
        return builder.gep(base, [builder.add(builder.mul(index, stride), words.type(offset))])

    def step(word: Value, sums: list[list[Value]]) -> None:
        weights = [simd.emit_load(builder, at(right, word, PANEL, v * LANES)) for v in range(VECTORS)]
        if rows > 1:  # a single row waits on memory, which more requests would only slow
            simd.emit_prefetch(builder, at(builder.gep(right, [tile.ahead]), word, PANEL), level=2)
        for row, totals in enumerate(sums):
            x = simd.emit_splat(
                builder, builder.load(at(at(left, row, tile.left_row_stride), word, tile.left_word_stride))
            )
            for total, w in zip(totals, weights):
                builder.store(leaf(builder, builder.load(total), x, w), total)

    # A tile of few rows keeps several sets of sums, and takes turns.
    turns = max(BUSY_SUMS // (rows * VECTORS), 1)
    zero = simd.floats(0)
    sets = [
        [[cgutils.alloca_once_value(builder, zero) for _ in range(VECTORS)] for _ in range(rows)] for _ in range(turns)
    ]
    for row in range(rows):
        for offset in range(0, PANEL, 16):
            simd.emit_prefetch(builder, at(out, row, tile.out_stride, offset))
    unrolled = max(turns, 2)
    rounds = builder.udiv(words, words.type(unrolled))
    with cgutils.for_range(builder, rounds) as loop:
        for turn in range(unrolled):
            step(builder.add(builder.mul(loop.index, words.type(unrolled)), words.type(turn)), sets[turn % turns])
    with cgutils.for_range(builder, words, start=builder.mul(rounds, words.type(unrolled))) as loop:
        step(loop.index, sets[0])
    for row in range(rows):
        for v in range(VECTORS):
            partial_sums = [builder.load(sums[row][v]) for sums in sets]
            total = finish(builder, partial_sums, at(left, row, tile.left_row_stride), at(right, v, LANES))
            total = builder.fadd(total, simd.emit_load(builder, at(add, row, tile.add_stride, v * LANES)))
            simd.emit_store(builder, total, at(out, row, tile.out_stride, v * LANES))


def tiles(leaf: Leaf, finish: Finish = _add_floats) -> Any:
    """An intrinsic with a loop of its own for each number of rows."""

    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> None:
        tile = Tile(*cgutils.unpack_tuple(builder, values[0]))
        done = builder.append_basic_block()
        choice = builder.switch(tile.rows, done)
        for rows in range(1, ROWS + 1):
            block = builder.append_basic_block()
            choice.add_case(rows, block)
            builder.position_at_end(block)
            _emit_tile(builder, leaf, finish, rows, tile)
            builder.branch(done)
        builder.position_at_end(done)

    return intrinsic(lambda typing, tile: (types.void(tile), emit))


_float32_tiles = tiles(_float32)
_portable_bfloat16_tiles = tiles(_portable_bfloat16)
_avx512_bfloat16_tiles = tiles(_avx512_bfloat16)


@kernel
def float32(tile: Tile) -> None:
    _float32_tiles(tile)


@kernel
def portable_bfloat16(tile: Tile) -> None:
    _portable_bfloat16_tiles(tile)


@kernel
def avx512_bfloat16(tile: Tile) -> None:
    _avx512_bfloat16_tiles(tile)


def _emit_pairs(builder: Builder, even: Value, odd: Value) -> Value:
    even, odd = (builder.add(builder.bitcast(value, INTS), integers(0x8000)) for value in (even, odd))
    return builder.bitcast(builder.or_(builder.lshr(even, integers(16)), builder.and_(odd, integers(-65536))), FLOATS)


@intrinsic
def pair_across(typing: Any, even: Any, odd: Any) -> Any:
    """Words of bfloat16 pairs (even[i], odd[i])."""
    return vector(vector, vector), lambda context, builder, _, values: _emit_pairs(builder, *values)


@intrinsic
def pair_along(typing: Any, first: Any, second: Any) -> Any:
    """Words of bfloat16 pairs from the neighbours in two consecutive vectors."""

    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        return _emit_pairs(
            builder, *(simd.emit_shuffle(builder, values[0], values[1], range(odd, 2 * LANES, 2)) for odd in (0, 1))
        )

    return vector(vector, vector), emit


@intrinsic
def transpose_block(typing: Any, array: Any, at: Any) -> Any:
    """Transposes LANES x LANES words whose rows are PANEL apart, by swapping ever smaller off-diagonal blocks."""

    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> None:
        places = [builder.add(values[1], values[1].type(row * PANEL)) for row in range(LANES)]
        addresses = [emit_address(context, builder, array, values[0], place, place.type(LANES)) for place in places]
        block = [simd.emit_load(builder, address) for address in addresses]
        size = LANES // 2
        while size:
            upper = [lane + LANES - size if lane & size else lane for lane in range(LANES)]
            lower = [lane + LANES if lane & size else lane + size for lane in range(LANES)]
            for row in (row for row in range(LANES) if not row & size):
                a, b = block[row], block[row + size]
                block[row], block[row + size] = (simd.emit_shuffle(builder, a, b, lanes) for lanes in (upper, lower))
            size //= 2
        for value, address in zip(block, addresses):
            simd.emit_store(builder, value, address)

    return types.void(array, types.intp), emit
