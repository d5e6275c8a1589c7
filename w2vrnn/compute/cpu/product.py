"""Matrix products on one thread, in float32 or (`narrow`) with bfloat16 operands and float32 sums.

The right operand is packed into panels of PANEL columns, each stored word after word. Arrays are flat, and a
matrix is given by its first element's offset and two strides, one of which is 1.
"""

import numpy as np

from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import helper, inline, kernel
from w2vrnn.compute.cpu.simd import Vector, load, load_some, splat, store, store_some
from w2vrnn.compute.cpu.tile import PANEL, ROWS, VECTORS, pair_across, pair_along, tile, transpose_block

BLOCK_ROWS, BLOCK_WORDS = 20 * ROWS, 320  # a block of the left operand stays in the second-level cache
ROW_STRIDE = BLOCK_WORDS + LANES
ZEROS_AT = BLOCK_ROWS * ROW_STRIDE + 4 * 16
EDGE_AT = ZEROS_AT + PANEL
SCRATCH_SIZE = EDGE_AT + ROWS * PANEL
LINES = -(-PANEL // 16)

Flat = np.ndarray


def _panel_size(depth: int, narrow: bool) -> int:
    words = (depth + 1) // 2 if narrow else depth
    return (words + LANES - 1) // LANES * LANES * PANEL


def _panel_count(columns: int, gates: int) -> int:
    return ((columns + LANES - 1) // LANES * gates + VECTORS - 1) // VECTORS


panel_size, panel_count = inline(_panel_size), inline(_panel_count)


@inline
def _words_along(source: Flat, at: int, remaining: int, narrow: bool) -> Vector:
    """LANES consecutive words, where the summed axis is contiguous."""
    first = load_some(source, at, remaining)
    return pair_along(first, load_some(source, at + LANES, remaining - LANES)) if narrow else first


@inline
def _words_across(source: Flat, at: int, stride: int, remaining: int, count: int, narrow: bool) -> Vector:
    """One word for each of `count` neighbours, where the summed axis has `stride`."""
    first = load_some(source, at, count)
    return pair_across(first, load_some(source, at + stride, count if remaining > 1 else 0)) if narrow else first


@kernel
def pack(
    source: Flat,
    layout: tuple[int, int, int],
    depth: int,
    columns: int,
    gates: int,
    first: int,
    last: int,
    narrow: bool,
    out: Flat,
) -> None:
    """Packs panels `first` to `last` of a (depth, gates * columns) matrix. All gates of LANES units lie together."""
    at, depth_stride, column_stride = layout
    size, step = panel_size(depth, narrow), 1 + narrow
    if column_stride == 1:
        for start in range(0, depth, 16 * step):
            for slot in range(first * VECTORS, last * VECTORS):
                column = slot // gates * LANES
                origin = at + slot % gates * columns + column
                to = slot // VECTORS * size + slot % VECTORS * LANES
                for k in range(start, min(start + 16 * step, depth), step):
                    words = _words_across(
                        source, origin + k * depth_stride, depth_stride, depth - k, columns - column, narrow
                    )
                    store(out, to + (k >> narrow) * PANEL, words)
        return
    for slot in range(first * VECTORS, last * VECTORS):
        column = slot // gates * LANES
        origin = at + (slot % gates * columns + column) * column_stride
        to = slot // VECTORS * size + slot % VECTORS * LANES
        for k in range(0, depth, LANES * step):
            for lane in range(LANES):
                remaining = depth - k if column + lane < columns else 0
                store(
                    out, to + lane * PANEL, _words_along(source, origin + lane * column_stride + k, remaining, narrow)
                )
            transpose_block(out, to)
            to += LANES * PANEL


@helper
def _copy_left(
    left: Flat, layout: tuple[int, int, int], rows: int, depth: int, narrow: bool, scratch: Flat
) -> tuple[int, int]:
    """Copies a block so that each tile's part is contiguous, and returns its row and word strides."""
    at, row_stride, depth_stride = layout
    step = 1 + narrow
    if depth_stride == 1:
        for row in range(rows):
            for k in range(0, depth, LANES * step):
                store(
                    scratch,
                    row * ROW_STRIDE + (k >> narrow),
                    _words_along(left, at + row * row_stride + k, depth - k, narrow),
                )
        return ROW_STRIDE, 1
    for k in range(0, depth, step):
        for row in range(0, rows, ROWS):
            for lane in range(0, ROWS, LANES):  # what spills past a word is overwritten by the next
                words = _words_across(
                    left, at + k * depth_stride + row + lane, depth_stride, depth - k, rows - row - lane, narrow
                )
                store(scratch, row * ROW_STRIDE + (k >> narrow) * ROWS + lane, words)
    return 1, ROWS


@kernel
def multiply(
    left: Flat,
    layout: tuple[int, int, int],
    shape: tuple[int, int, int],
    right: Flat,
    right_at: int,
    size: int,
    out: Flat,
    out_layout: tuple[int, int],
    add: Flat,
    add_layout: tuple[int, int],
    narrow: bool,
    scratch: Flat,
) -> None:
    """out = left @ right + add, of `shape` (rows, depth, columns), with panels `size` apart.

    The layouts of `out` and `add` are an offset and a row stride; a negative offset means nothing to add.
    """
    (left_at, left_stride, depth_stride), (rows, depth, columns), (out_at, out_stride) = layout, shape, out_layout
    add_at, add_stride = add_layout
    for v in range(VECTORS):
        store(scratch, ZEROS_AT + v * LANES, splat(0))
    # Blocks are of near-equal size, because a small last one would stream the right operand for little work.
    blocks = (depth - 1) // (BLOCK_WORDS << narrow) + 1
    block_depth = (depth - 1) // (2 * blocks) * 2 + 2
    block_rows = (rows - 1) // (((rows - 1) // BLOCK_ROWS + 1) * ROWS) * ROWS + ROWS
    for k in range(0, depth, block_depth):
        part = min(block_depth, depth - k)
        words = (part + narrow) >> narrow
        for top in range(0, rows, block_rows):
            height = min(block_rows, rows - top)
            corner = left_at + top * left_stride + k * depth_stride, left_stride, depth_stride
            row_stride, word_stride = _copy_left(left, corner, height, part, narrow, scratch)
            for column in range(0, columns, PANEL):
                panel = right_at + column // PANEL * size + (k >> narrow) * PANEL
                width = columns - column
                for row in range(0, height, ROWS):
                    count = min(ROWS, height - row)
                    to = out_at + (top + row) * out_stride + column
                    base = add_at + (top + row) * add_stride + column
                    # The last panel may be too narrow for a tile, which then goes through scratch.
                    target, target_at, target_stride = (
                        (out, to, out_stride) if width >= PANEL else (scratch, EDGE_AT, PANEL)
                    )
                    start, start_at, start_stride = (
                        (add, base, add_stride) if width >= PANEL and add_at >= 0 else (scratch, ZEROS_AT, 0)
                    )
                    numbers = (
                        row_stride,
                        word_stride,
                        words,
                        size + row // ROWS % LINES * 16,
                        target_stride,
                        start_stride,
                    )
                    tile(
                        count,
                        narrow,
                        (scratch, right, target, start),
                        (row * ROW_STRIDE, panel, target_at, start_at),
                        numbers,
                    )
                    for i in range(count if width < PANEL else 0):
                        for j in range(0, width, LANES):
                            value = load(scratch, EDGE_AT + i * PANEL + j)
                            value += load_some(add, base + i * add_stride + j, width - j if add_at >= 0 else 0)
                            store_some(out, to + i * out_stride + j, width - j, value)
        add, add_at, add_stride = out, out_at, out_stride
