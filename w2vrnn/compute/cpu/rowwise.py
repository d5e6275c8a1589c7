"""Kernels that pass once over rows: sums, dropout masks and the fused optimiser.

Matrices are flat, with rows of `width`. An empty `chosen` means all rows, which count as one long one.
"""

import numpy as np

from w2vrnn.compute import formulas
from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import inline, kernel
from w2vrnn.compute.cpu.product import Flat
from w2vrnn.compute.cpu.simd import lane_sum, load_some, splat, store_some

RUN = 4096  # elements of an undivided array that count as a row

_random_bits, _descend = inline(formulas.random_bits), inline(formulas.descend)


@inline
def _extent(chosen: np.ndarray, row: int, width: int, size: int) -> tuple[int, int]:
    start = (chosen[row] if len(chosen) else row) * width
    return start, min(start + width, size)


@kernel
def scatter_add(table: Flat, ids: np.ndarray, values: Flat, width: int) -> None:
    for row in range(len(ids)):
        to = ids[row] * width
        for j in range(0, width, LANES):
            store_some(
                table,
                to + j,
                width - j,
                load_some(table, to + j, width - j) + load_some(values, row * width + j, width - j),
            )


@kernel
def add_column_sums(total: Flat, matrix: Flat, first: int, last: int) -> None:
    for at in range(0, len(matrix), len(total)):
        for j in range(first, last, LANES):
            store_some(total, j, last - j, load_some(total, j, last - j) + load_some(matrix, at + j, last - j))


@kernel
def fill_mask(mask: Flat, first: int, last: int, threshold: np.uint32, kept: np.float32, seed: np.uint32) -> None:
    for at in range(np.uint64(first), np.uint64(last)):
        mask[at] = kept if np.uint32(_random_bits(np.uint32(at), seed)) >= threshold else np.float32(0)


@kernel
def scale_rows(matrix: Flat, width: int, chosen: np.ndarray, factors: Flat, first: int, last: int) -> None:
    for row in range(first, last):
        if factors[row] != 1:
            start, stop = _extent(chosen, row, width, len(matrix))
            for at in range(start, stop, LANES):
                store_some(matrix, at, stop - at, load_some(matrix, at, stop - at) * factors[row])


@kernel
def sum_of_squares(matrix: Flat, width: int, chosen: np.ndarray, first: int, last: int) -> float:
    total = 0.0
    for row in range(first, last):
        (start, stop), sums = _extent(chosen, row, width, len(matrix)), splat(0)
        for at in range(start, stop, LANES):
            value = load_some(matrix, at, stop - at)
            sums += value * value
        total += lane_sum(sums)
    return total


@kernel
def descend(arrays: tuple[Flat, ...], width: int, chosen: np.ndarray, first: int, last: int) -> None:
    """An empty `mean` or `square` stands for zeros."""
    value, gradient, mean, square, s = arrays
    settings = splat(s[0]), splat(s[1]), splat(s[2]), splat(s[3]), splat(s[4]), splat(s[5]), splat(s[6])
    for row in range(first, last):
        start, stop = _extent(chosen, row, width, len(value))
        for at in range(start, stop, LANES):
            count = stop - at
            new, new_mean, new_square = _descend(
                load_some(value, at, count),
                load_some(gradient, at, count),
                load_some(mean, at, count) if len(mean) else splat(0),
                load_some(square, at, count) if len(square) else splat(0),
                settings,
            )
            store_some(value, at, count, new)
            store_some(gradient, at, count, splat(0))
            if len(mean):
                store_some(mean, at, count, new_mean)
            if len(square):
                store_some(square, at, count, new_square)
