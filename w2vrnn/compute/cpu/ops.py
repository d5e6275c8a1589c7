"""The CPU back end: gives each operation to its kernel."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from w2vrnn.compute.arrays import Array, SoftmaxGradients, Trainable
from w2vrnn.compute.cpu import recurrence, rowwise, softmax, strategies
from w2vrnn.compute.cpu.rowwise import Rows
from w2vrnn.compute.cpu.tags import tag
from w2vrnn.compute.cpu.workers import Workers, flat
from w2vrnn.compute.formulas import UpdateRule
from w2vrnn.compute.memory import aligned_zeros
from w2vrnn.compute.quantized import QuantizedMatrix
from w2vrnn.compute.threads import per_thread
from w2vrnn.compute.unrolled import FastOps, Packed, Unrolled

SOFTMAX_ELEMENTS = 1 << 26
UNDIVIDED_ROW = 4096  # elements that count as a row, where all rows are used
ALL_ROWS = np.zeros(0, np.int32)


class CpuOps(FastOps):
    def __init__(self, threads: int, precision: str = "float32", frozen: bool = False) -> None:
        super().__init__(np.float32, frozen)
        self.tiled, self.products = strategies.choose(precision)
        self.threads, self.precision, self.workers = threads, self.tiled.name, Workers(threads)
        self.keeps_saved = not frozen
        self._blocks: list[np.ndarray] = []
        self._used: int | None = None  # how many of the blocks; None outside `scratch`

    def like(self, frozen: bool) -> "CpuOps":
        is_quantized = self.precision == "int8"  # which only weights that are frozen can be
        return CpuOps(self.threads, "float32" if is_quantized and not frozen else self.precision, frozen)

    @per_thread
    def alone(self) -> "CpuOps":
        """`workspace`, for a thread that is to use no others."""
        other = CpuOps(1, self.precision, self.frozen)
        other._packed_weights = self._packed_weights
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        """Working memory is not copied, and weights are packed again where the copy is used."""
        return CpuOps, (self.threads, self.precision, self.frozen)

    def zeros(self, *shape: int) -> Array:
        return aligned_zeros(shape)

    def empty(self, *shape: int) -> Array:
        if self._used is None:
            return self.zeros(*shape)
        size = math.prod(shape)
        if self._used == len(self._blocks):
            self._blocks.append(self.zeros(size))
        elif len(self._blocks[self._used]) < size:
            self._blocks[self._used] = self.zeros(size)
        self._used += 1
        return self._blocks[self._used - 1][:size].reshape(shape)

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """Each step asks for the same arrays in the same order, and so gets the previous step's memory."""
        before, self._used = self._used, self._used or 0
        try:
            yield
        finally:
            self._used = before

    def _address(self, array: Array) -> int:
        return int(array.__array_interface__["data"][0])

    def _pack(self, matrix: Array, gates: int, lasting: bool) -> Packed:
        allocate = self.zeros if lasting else self.empty
        if gates:
            return self.tiled.pack(self.workers, matrix, allocate, gates)
        return self.products.pack(self.workers, matrix, allocate)

    def multiply_packed(self, left: Array, right: Packed, out: Array, add: Array = None) -> None:
        self.products.multiply(self.workers, left, right, out, add)

    def recur(self, run: Unrolled, start: int, stop: int) -> None:
        recurrence.forward(self.workers, self.tiled.precision, run, start, stop)

    def recur_back(self, run: Unrolled, start: int, stop: int) -> None:
        recurrence.backward(self.workers, self.tiled.precision, run, start, stop)

    def gather(self, table: Array, ids: Array) -> Array:
        if isinstance(table, QuantizedMatrix):
            return self.contiguous(table[ids])
        return table.take(ids, 0, self.empty(*ids.shape, *table.shape[1:]), "clip")

    def scatter_add(self, table: Array, ids: Array, values: Array) -> None:
        rowwise.scatter_add(flat(table), ids.ravel(), flat(values), table.size // len(table))

    def accumulate_column_sums(self, gradient: Array, matrix: Array) -> None:
        def add(first: int, last: int) -> None:
            rowwise.add_column_sums(flat(gradient), flat(matrix), first, last)

        self.workers.spread(add, gradient.size, matrix.size, 16)

    def multiply(self, a: Array, b: Array, out: Array = None) -> Array:
        out = self.empty(*a.shape) if out is None else out
        b = np.broadcast_to(b, a.shape)
        self.workers.spread(lambda i, j: np.multiply(a[i:j], b[i:j], out=out[i:j]), len(a), a.size)
        return out

    def row_dots(self, a: Array, b: Array) -> Array:
        return np.einsum("nd,nd->n", a, b)

    def dropout_mask(self, shape: tuple[int, ...], rate: float, seed: Array) -> Array:
        mask = self.empty(*shape)
        numbers = np.uint32(rate * 2**32), np.float32(1 / (1 - rate)), seed[0]
        self.workers.spread(lambda i, j: rowwise.fill_mask(flat(mask), i, j, *numbers), mask.size, mask.size, 16)
        return mask

    def log_partition(
        self,
        features: Array,
        weights: Array,
        bias: Array,
        skip: Array,
        target_logits: Array,
        gradients: SoftmaxGradients | None = None,
    ) -> Array:
        totals = self.empty(len(features))
        height = max(SOFTMAX_ELEMENTS // len(weights), 64)
        for top in range(0, len(features), height):
            some = slice(top, top + height)
            problem = softmax.Problem(features[some], weights, bias, skip[some], target_logits[some])
            some_gradients = gradients._replace(features=gradients.features[some]) if gradients else None
            with self.scratch():
                if self.products is strategies.BLAS:
                    problem = problem._replace(weights=self.pack(weights))
                    totals[some] = softmax.with_blas(self.workers, self.empty, problem, some_gradients)
                else:
                    packed = self.pack(weights.T) if self.frozen else softmax.UNPACKED
                    totals[some] = softmax.fused(self.tiled, self.workers, self.empty, problem, packed, some_gradients)
        return totals

    def _over_rows(self, work: Callable[[Rows], Any], matrix: Array, chosen: Array) -> list[Any]:
        if chosen is None:
            chosen, width, count = ALL_ROWS, UNDIVIDED_ROW, -(-matrix.size // UNDIVIDED_ROW)
        else:
            width, count = matrix.shape[1], len(chosen)
        return self.workers.spread(lambda first, last: work(Rows(chosen, first, last, width)), count, count * width)

    def sum_of_squares(self, matrix: Array, chosen: Array) -> Array:
        return np.float64(sum(self._over_rows(lambda rows: rowwise.sum_of_squares(flat(matrix), rows), matrix, chosen)))

    def scale_rows(self, matrix: Array, chosen: Array, factors: Array) -> None:
        factors = factors.astype(np.float32)
        self._over_rows(lambda rows: rowwise.scale_rows(flat(matrix), rows, factors), matrix, chosen)

    def update(self, rule: UpdateRule, arrays: Trainable, chosen: Array, hyperparameters: Array) -> None:
        flat_arrays, numbers = Trainable(*map(flat, arrays)), flat(hyperparameters)
        self._over_rows(lambda rows: rowwise.update(tag(rule), flat_arrays, rows, numbers), arrays.value, chosen)
