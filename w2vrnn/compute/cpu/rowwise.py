"""Kernels that pass once over flat matrices: sums, dropout masks and the fused optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from w2vrnn.compute.arrays import Trainable
from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import inline, kernel
from w2vrnn.compute.cpu.product import Flat
from w2vrnn.compute.cpu.simd import lane_sum, load_some, load_splat, splat, store_some
from w2vrnn.compute.cpu.tags import Tag, compiled_for_tag
from w2vrnn.compute.formulas import Hyperparameters, UpdateRule
from w2vrnn.compute.random_bits import random_bits

_random_bits = inline(random_bits)


class Rows(NamedTuple):
    """chosen[first:last]; or if `chosen` is empty, rows `first` to `last`, of which the last may be short."""

    chosen: np.ndarray
    first: int
    last: int
    width: int


@inline
def _extent(rows: Rows, row: int, size: int) -> tuple[int, int]:
    start = (rows.chosen[row] if len(rows.chosen) else row) * rows.width
    return start, min(start + rows.width, size)


@kernel
def scatter_add(table: Flat, ids: np.ndarray, values: Flat, width: int) -> None:
    for row in range(len(ids)):
        to = ids[row] * width
        for j in range(0, width, LANES):
            count = width - j
            store_some(
                table, to + j, count, load_some(table, to + j, count) + load_some(values, row * width + j, count)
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
def scale_rows(matrix: Flat, rows: Rows, factors: Flat) -> None:
    for row in range(rows.first, rows.last):
        if factors[row] != 1:
            start, stop = _extent(rows, row, len(matrix))
            for at in range(start, stop, LANES):
                store_some(matrix, at, stop - at, load_some(matrix, at, stop - at) * factors[row])


@kernel
def sum_of_squares(matrix: Flat, rows: Rows) -> float:
    total = 0.0
    for row in range(rows.first, rows.last):
        (start, stop), sums = _extent(rows, row, len(matrix)), splat(0)
        for at in range(start, stop, LANES):
            value = load_some(matrix, at, stop - at)
            sums += value * value
        total += lane_sum(sums)
    return total


@compiled_for_tag
def _apply(rule: UpdateRule) -> Callable[..., Any]:
    compiled = inline(rule)
    return lambda tag, arguments: compiled(*arguments)


@kernel
def update(rule: Tag, arrays: Trainable, rows: Rows, numbers: Flat) -> None:
    """An empty `m` or `v` stands for zeros."""
    hyperparameters = Hyperparameters(
        load_splat(numbers, 0),
        load_splat(numbers, 1),
        load_splat(numbers, 2),
        load_splat(numbers, 3),
        load_splat(numbers, 4),
        load_splat(numbers, 5),
        load_splat(numbers, 6),
        load_splat(numbers, 7),
    )
    for row in range(rows.first, rows.last):
        start, stop = _extent(rows, row, len(arrays.value))
        for at in range(start, stop, LANES):
            count = stop - at
            value, gradient = load_some(arrays.value, at, count), load_some(arrays.gradient, at, count)
            m = load_some(arrays.m, at, count) if len(arrays.m) else splat(0)
            v = load_some(arrays.v, at, count) if len(arrays.v) else splat(0)
            value, m, v = _apply(rule, (value, gradient, m, v, hyperparameters))
            store_some(arrays.value, at, count, value)
            store_some(arrays.gradient, at, count, splat(0))
            if len(arrays.m):
                store_some(arrays.m, at, count, m)
            if len(arrays.v):
                store_some(arrays.v, at, count, v)
