"""Matrix products on one thread. Only this module and `int8.py` know how an operand is packed.

The right operand is packed into panels of PANEL columns, each stored word after word.
"""

from typing import NamedTuple

import numpy as np

from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import Signature, helper, inline, kernel
from w2vrnn.compute.cpu.simd import Vector, address, load, load_some, store, store_some
from w2vrnn.compute.cpu.tile import PANEL, ROWS, TILE, VECTORS, Tile, pair_across, pair_along, transpose_block

BLOCK_ROWS, BLOCK_WORDS = 20 * ROWS, 320  # a block of the left operand stays in the second-level cache
ROW_STRIDE = BLOCK_WORDS + LANES
ZEROS_AT = BLOCK_ROWS * ROW_STRIDE + 4 * 16  # scratch memory starts as zeros, and a panel's width of it stays so
EDGE_AT = ZEROS_AT + PANEL
SCRATCH_SIZE = EDGE_AT + ROWS * PANEL
LINES = -(-PANEL // 16)

Flat = np.ndarray


class Matrix(NamedTuple):
    """Element (i, j) is data[start + i * row_stride + j * column_stride]. One of the strides is 1."""

    data: Flat
    start: int
    rows: int
    columns: int
    row_stride: int
    column_stride: int


class Packed(NamedTuple):
    words: Flat
    start: int
    panel_size: int


class Precision(NamedTuple):
    """A strategy for products, as kernels see it. The last three are the addresses of its own kernels."""

    values_per_word: int
    tile: int
    pack: int
    multiply: int


NOTHING = Matrix(np.zeros(0, np.float32), 0, 0, 0, 0, 1)
_A_PRECISION, _A_PACKED = Precision(0, 0, 0, 0), Packed(NOTHING.data, 0, 0)
PACK = Signature(_A_PRECISION, NOTHING, 1, _A_PACKED, 0, 0)
MULTIPLY = Signature(_A_PRECISION, NOTHING, _A_PACKED, NOTHING, NOTHING, NOTHING.data)
_call_tile, _call_pack, _call_multiply = TILE.call, PACK.call, MULTIPLY.call


# For other kernels. Python uses the first three too, as `py_func`.


@inline
def panel_size(precision: Precision, depth: int) -> int:
    words = (depth - 1) // precision.values_per_word + 1
    return (words + LANES - 1) // LANES * LANES * PANEL


@inline
def panel_count(units: int, gates: int) -> int:
    return ((units + LANES - 1) // LANES * gates + VECTORS - 1) // VECTORS


@inline
def from_column(packed: Packed, column: int) -> Packed:
    """`column` is a multiple of PANEL."""
    return Packed(packed.words, packed.start + column // PANEL * packed.panel_size, packed.panel_size)


@inline
def from_row(precision: Precision, packed: Packed, row: int) -> Packed:
    """`row` starts a word."""
    return Packed(packed.words, packed.start + row // precision.values_per_word * PANEL, packed.panel_size)


@inline
def pack(precision: Precision, matrix: Matrix, words: Flat) -> Packed:
    packed = Packed(words, 0, panel_size(precision, matrix.rows))
    _call_pack(precision.pack, (precision, matrix, 1, packed, 0, panel_count(matrix.columns, 1)))
    return packed


@inline
def multiply(precision: Precision, left: Matrix, right: Packed, out: Matrix, add: Matrix, scratch: Flat) -> None:
    """out = left @ right + add. An `add` of no rows adds nothing; one with a row stride of 0 is a bias."""
    _call_multiply(precision.multiply, (precision, left, right, out, add, scratch))


@inline
def run_tiles(
    precision: Precision, left: Matrix, row_room: int, right: Packed, out: Matrix, add: Matrix, top: int
) -> None:
    """Multiplies a block of words in scratch memory, which takes `row_room` for each row, into rows from `top`."""
    scratch = left.data
    for column in range(0, out.columns, PANEL):
        panel = right.start + column // PANEL * right.panel_size
        width = out.columns - column
        for row in range(0, left.rows, ROWS):
            rows = min(ROWS, left.rows - row)
            out_at = out.start + (top + row) * out.row_stride + column
            add_at = add.start + (top + row) * add.row_stride + column
            # The last panel may have too few columns for a tile, which then goes through scratch.
            target, target_stride = address(scratch, EDGE_AT, PANEL), PANEL
            addend, addend_stride = address(scratch, ZEROS_AT, PANEL), 0
            if width >= PANEL:
                target, target_stride = address(out.data, out_at, PANEL), out.row_stride
                if add.rows:
                    addend, addend_stride = address(add.data, add_at, PANEL), add.row_stride
            tile = Tile(
                left=address(scratch, left.start + row * row_room, 1),
                right=address(right.words, panel, left.columns * PANEL),
                out=target,
                add=addend,
                rows=rows,
                words=left.columns,
                left_row_stride=left.row_stride,
                left_word_stride=left.column_stride,
                out_stride=target_stride,
                add_stride=addend_stride,
                ahead=right.panel_size + row // ROWS % LINES * 16,
            )
            _call_tile(precision.tile, (tile,))
            if width < PANEL:
                for i in range(rows):
                    for j in range(0, width, LANES):
                        value = load(scratch, EDGE_AT + i * PANEL + j)
                        if add.rows:
                            value += load_some(add.data, add_at + i * add.row_stride + j, width - j)
                        store_some(out.data, out_at + i * out.row_stride + j, width - j, value)


# The kernels of the float32 and bfloat16 strategies.


@inline
def _words_along(source: Flat, at: int, remaining: int, values_per_word: int) -> Vector:
    """LANES consecutive words, where the summed axis is contiguous."""
    first = load_some(source, at, remaining)
    if values_per_word == 1:
        return first
    return pair_along(first, load_some(source, at + LANES, remaining - LANES))


@inline
def _words_across(source: Flat, at: int, stride: int, remaining: int, count: int, values_per_word: int) -> Vector:
    """One word for each of `count` neighbours, where the summed axis has `stride`."""
    first = load_some(source, at, count)
    if values_per_word == 1:
        return first
    return pair_across(first, load_some(source, at + stride, count if remaining > 1 else 0))


@kernel
def pack_panels(precision: Precision, matrix: Matrix, gates: int, packed: Packed, first: int, last: int) -> None:
    """Packs panels `first` to `last`. The columns are `gates` blocks, and all gates of LANES units come together."""
    source, depth, units = matrix.data, matrix.rows, matrix.columns // gates
    step, shift = precision.values_per_word, precision.values_per_word - 1
    if matrix.column_stride == 1:
        for start in range(0, depth, 16 * step):
            for slot in range(first * VECTORS, last * VECTORS):
                unit = slot // gates * LANES
                origin = matrix.start + slot % gates * units + unit
                to = slot // VECTORS * packed.panel_size + slot % VECTORS * LANES
                for k in range(start, min(start + 16 * step, depth), step):
                    at = origin + k * matrix.row_stride
                    words = _words_across(source, at, matrix.row_stride, depth - k, units - unit, step)
                    store(packed.words, to + (k >> shift) * PANEL, words)
        return
    for slot in range(first * VECTORS, last * VECTORS):
        unit = slot // gates * LANES
        origin = matrix.start + (slot % gates * units + unit) * matrix.column_stride
        to = slot // VECTORS * packed.panel_size + slot % VECTORS * LANES
        for k in range(0, depth, LANES * step):
            for lane in range(LANES):
                remaining = depth - k if unit + lane < units else 0
                words = _words_along(source, origin + lane * matrix.column_stride + k, remaining, step)
                store(packed.words, to + lane * PANEL, words)
            transpose_block(packed.words, to)
            to += LANES * PANEL


@helper
def _copy_left(block: Matrix, step: int, scratch: Flat) -> tuple[int, int]:
    """Copies a block so that each tile's part is contiguous, and returns its row and word strides."""
    source, start, rows, depth, row_stride, depth_stride = block
    shift = step - 1
    if depth_stride == 1:
        for row in range(rows):
            for k in range(0, depth, LANES * step):
                words = _words_along(source, start + row * row_stride + k, depth - k, step)
                store(scratch, row * ROW_STRIDE + (k >> shift), words)
        return ROW_STRIDE, 1
    for k in range(0, depth, step):
        for row in range(0, rows, ROWS):
            for lane in range(0, ROWS, LANES):  # what spills past a word is overwritten by the next
                at = start + k * depth_stride + row + lane
                words = _words_across(source, at, depth_stride, depth - k, rows - row - lane, step)
                store(scratch, row * ROW_STRIDE + (k >> shift) * ROWS + lane, words)
    return 1, ROWS


@kernel
def multiply_panels(precision: Precision, left: Matrix, right: Packed, out: Matrix, add: Matrix, scratch: Flat) -> None:
    depth, step, shift = left.columns, precision.values_per_word, precision.values_per_word - 1
    # Blocks are of near-equal size, because a small last one would stream the right operand for little work.
    blocks = (depth - 1) // (BLOCK_WORDS * step) + 1
    block_depth = (depth - 1) // (2 * blocks) * 2 + 2
    block_rows = (out.rows - 1) // (((out.rows - 1) // BLOCK_ROWS + 1) * ROWS) * ROWS + ROWS
    for k in range(0, depth, block_depth):
        part = min(block_depth, depth - k)
        words = (part + shift) >> shift
        for top in range(0, out.rows, block_rows):
            height = min(block_rows, out.rows - top)
            corner = left.start + top * left.row_stride + k * left.column_stride
            block = Matrix(left.data, corner, height, part, left.row_stride, left.column_stride)
            row_stride, word_stride = _copy_left(block, step, scratch)
            copied = Matrix(scratch, 0, height, words, row_stride, word_stride)
            run_tiles(precision, copied, ROW_STRIDE, from_row(precision, right, k), out, add, top)
        add = out  # later blocks add to the sums so far
