"""The GPU back end. Products take operands of float16 or float32; weights and sums stay float32."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np

from w2vrnn.compute.arrays import Array, SoftmaxGradients, Step, Trainable, parts, rows
from w2vrnn.compute.formulas import UpdateRule
from w2vrnn.compute.gpu import blas, graphs, kernels
from w2vrnn.compute.gpu.blas import Operand
from w2vrnn.compute.gpu.kernels import THREADS
from w2vrnn.compute.memory import round_up
from w2vrnn.compute.threads import share
from w2vrnn.compute.unrolled import FastOps, Stage, Unrolled

ALIGNMENT = 8  # cuBLAS is twice as fast on sizes that are multiples of it
PIPELINE_SPANS = 8
PROBABILITY_SCALE = 1024.0  # lifts small probabilities into float16's range
SOFTMAX_ELEMENTS = 1 << 27


def _blocks(count: int, size: int = THREADS) -> int:
    return -(-count // size)


@cache
def _indices(count: int) -> Array:
    return cupy.arange(count, dtype=np.uint32)


class GpuOps(FastOps):
    xp = cupy
    device = "cuda"
    updates_rows_lazily = False  # a pass over a whole table takes microseconds
    step_multiple = 8

    def __init__(self, precision: str, frozen: bool = False) -> None:
        super().__init__(np.float32, frozen)
        self.precision = "float32" if precision == "float32" else "bfloat16"
        self.operand_type = np.float32 if precision == "float32" else np.float16
        self._held: list[Array] | None = None  # None outside `scratch`
        self._step_packs: dict[Any, Array] = {}
        self._twins: list[tuple[Array, Array]] = []
        self._is_accumulating = False

    def like(self, frozen: bool) -> "GpuOps":
        return GpuOps(self.precision, frozen)

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuOps, (self.precision, self.frozen)

    def _hold(self, array: Array) -> Array:
        """Another stream may still be using a step's array after Python has let go of it."""
        if self._held is not None:
            self._held.append(array)
        return array

    def empty(self, *shape: int) -> Array:
        return self._hold(cupy.empty(shape, np.float32))

    def _twin(self, array: Array) -> Array:
        """Where a kernel should write the values of `array` for products: there, or in a float16 twin."""
        if self.operand_type is np.float32:
            return array
        width = array.shape[-1]
        twin = (cupy.zeros if width % ALIGNMENT else cupy.empty)(
            (*array.shape[:-1], round_up(width, ALIGNMENT)), np.float16
        )
        self._twins.append((rows(array), rows(twin)))
        return twin

    @contextmanager
    def scratch(self) -> Iterator[None]:
        if self._held is not None:
            yield
            return
        self._held = []
        try:
            yield
            self._join()
        finally:
            self._held, self._step_packs, self._twins = None, {}, []

    def replayed(self, step: Step) -> Step:
        return graphs.Replayer(super().replayed(step))

    def pipeline(self, stages: Sequence[Stage], steps: int, backwards: bool = False) -> None:
        count = min(PIPELINE_SPANS, steps) if len(stages) > 1 else 1
        spans = [share(steps, part, count) for part in range(count)][:: -1 if backwards else 1]
        main = cupy.cuda.get_current_stream()
        lanes = [
            main,
            *itertools.islice(itertools.cycle(graphs.streams()[2:] if graphs.recording() else [main]), len(stages) - 1),
        ]
        for span in spans:
            for stage, lane, earlier in zip(stages, lanes, [main, *lanes]):
                if lane is not earlier:
                    graphs.wait(lane, earlier)
                with lane:
                    stage(*span)
        if lanes[-1] is not main:
            graphs.wait(main, lanes[-1])

    @contextmanager
    def accumulating(self) -> Iterator[None]:
        stream = cupy.cuda.get_current_stream()
        if graphs.recording() and stream.ptr != graphs.streams()[1].ptr:
            graphs.wait(graphs.streams()[1], stream)
            stream, self._is_accumulating = graphs.streams()[1], True
        with stream:
            yield

    def _join(self) -> None:
        """Waits until the gradients are complete."""
        if self._is_accumulating:
            graphs.wait(cupy.cuda.get_current_stream(), graphs.streams()[1])
            self._is_accumulating = False

    def _address(self, array: Array) -> int:
        return int(array.data.ptr)

    def _operand(self, matrix: Array) -> Operand:
        if not matrix.flags.c_contiguous:
            return self._operand(cupy.ascontiguousarray(matrix.T)).T
        if self.operand_type is np.float32:
            return Operand(matrix)
        for array, twin in self._twins:
            first = (self._address(matrix) - self._address(array)) // (4 * array.shape[1])
            if 0 <= first < len(array) and matrix.shape[1] == array.shape[1]:
                return Operand(twin[first : first + len(matrix)])
        copy = self._hold(cupy.empty([round_up(size, ALIGNMENT) for size in matrix.shape], np.float16))
        kernels.to_float16[len(copy), THREADS](matrix.ravel(), copy.ravel(), *matrix.shape, copy.shape[1])
        return Operand(copy)

    def _product(self, left: Operand, right: Operand, out: Array, accumulate: bool = False, scale: float = 1) -> None:
        shape = left.shape[0] if left.transposed else len(out), right.shape[1]
        if shape == out.shape:
            blas.multiply(left, right, out, accumulate, scale)
            return
        blas.multiply(left, right, padded := self.empty(*shape), False, scale)
        result = padded[: len(out), : out.shape[1]]
        if accumulate:
            out += result
        else:
            out[...] = result

    def _pack(self, matrix: Array, gates: int, lasting: bool) -> Operand:
        """A matrix and its transpose share one copy within a step."""
        if lasting or self._held is None:
            return self._operand(matrix)
        stored = matrix if matrix.flags.c_contiguous else matrix.T
        key = self._address(stored), stored.shape
        if key not in self._step_packs:
            self._step_packs[key] = self._operand(self._hold(stored))
        packed: Operand = self._step_packs[key]
        return packed if stored is matrix else packed.T

    def multiply_packed(self, left: Array, right: Operand, out: Array, add: Array = None) -> None:
        self._product(self._operand(self._hold(left)), right, out, add is out)
        if add is not None and add is not out:
            out += add

    def batched(self, left: Array, right: Array) -> Array:
        out = self.empty(len(left), left.shape[1], right.shape[2])
        kernels.batched[_blocks(out.size), THREADS](left, right, out)
        return out

    def gather(self, table: Array, ids: Array) -> Array:
        return self._hold(table.take(ids, axis=0))

    def scatter_add(self, table: Array, ids: Array, values: Array) -> None:
        kernels.scatter_add[ids.size, THREADS](
            table.ravel(), ids.ravel(), self._hold(values).ravel(), table.size // len(table)
        )

    def _add_column_sums(self, total: Array, matrix: Array, scale: float) -> None:
        grid = _blocks(len(matrix), kernels.STRIP), _blocks(total.size)
        kernels.add_column_sums[grid, THREADS](total, matrix.ravel(), *matrix.shape, scale)

    def accumulate_column_sums(self, gradient: Array, matrix: Array) -> None:
        with self.accumulating():
            self._add_column_sums(gradient, self._operand(self._hold(matrix)).stored, 1.0)

    def accumulate_rows(self, gradient: Array, ids: Array, values: Array) -> None:
        with self.accumulating():
            self.scatter_add(gradient, ids, values)

    def dropout_mask(self, shape: tuple[int, ...], rate: float, seed: Array) -> Array:
        mask = self.empty(*shape)
        numbers = _indices(math.prod(shape)), seed, np.uint32(rate * 2**32), np.float32(1 / (1 - rate))
        kernels.mask([numbers], [(mask.ravel(),)])
        return mask

    def recur(self, run: Unrolled, start: int, stop: int) -> None:
        cell: Any = run.layer.cell
        weights, (_, batch, width) = run.packed_recurrent, run.outputs.shape
        gates = len(cell.gates)
        if start == 0:
            run.private = {"sums": self.empty(batch, weights.shape[1]), "previous": self._twin(run.states[0])}
            run.private["previous"][0, :, :width] = run.states[0, 0]
        sums, previous = run.private["sums"], run.private["previous"]
        constant = parts(run.layer.bias.value, gates), parts(sums[:, : gates * width], gates)
        for t in range(start, stop):
            blas.multiply(Operand(previous[t]), weights, sums)
            twin_output = (previous[t + 1, :, :width],) if self.operand_type is np.float16 else ()
            kernels.cell_forward(cell)(
                [
                    parts(run.gate_inputs[t], gates),
                    *constant,
                    tuple(run.states[:, t]),
                    tuple(run.layer.extra.value),
                    (run.carry[t, :, None],),
                ],
                [(run.outputs[t],), parts(run.saved[t], len(cell.saved)), tuple(run.states[:, t + 1]), twin_output],
            )

    def recur_back(self, run: Unrolled, start: int, stop: int) -> None:
        cell: Any = run.layer.cell
        transposed, (steps, batch, width) = run.packed_recurrent, run.outputs.shape
        gates = len(cell.gates)
        if stop == steps:
            d_x = self._twin(run.d_from_input)
            d_r = d_x if cell.sums_inputs else self._twin(run.d_from_previous)
            run.private["back"] = d_x, d_r, self._hold(self.zeros(batch, transposed.shape[1]))
        d_x, d_r, sums = run.private["back"]
        for t in reversed(range(start, stop)):
            others = run.carry[t, :, None], run.d_outputs[t], sums[:, :width]
            d_gates = (
                parts(d_x[t, :, : gates * width], gates),
                () if d_r is d_x else parts(d_r[t, :, : gates * width], gates),
            )
            kernels.cell_backward(cell, self.operand_type)(
                [
                    tuple(run.d_state),
                    parts(run.saved[t], len(cell.saved)),
                    tuple(run.states[:, t]),
                    tuple(run.layer.extra.value),
                    others,
                ],
                [*d_gates, tuple(run.d_state), parts(run.d_extra[t], len(cell.extra))],
            )
            blas.multiply(Operand(d_r[t]), transposed, sums)
        if start == 0:
            run.d_state[0] += sums[:, :width]

    def log_partition(
        self,
        features: Array,
        weights: Array,
        bias: Array,
        skip: Array,
        target_logits: Array,
        gradients: SoftmaxGradients | None = None,
    ) -> Array:
        totals, packed = self.empty(len(features)), self.pack(weights)
        height, stride = min(max(SOFTMAX_ELEMENTS // len(weights), 64), len(features)), packed.shape[0]
        logits, scale = self.empty(height, stride), PROBABILITY_SCALE if gradients else 0.0
        probabilities = logits
        if gradients and self.operand_type is np.float16:
            probabilities = self._hold(cupy.empty_like(logits, np.float16))
        for top in range(0, len(features), height):
            some = slice(top, top + height)
            count, left = len(totals[some]), self._operand(features[some])
            self._join()  # the previous rows' probabilities are no longer needed
            blas.multiply(left, packed.T, logits[:count])
            arrays = logits.ravel(), bias, skip[some], target_logits[some], totals[some], probabilities.ravel()
            kernels.softmax_rows[count, THREADS](*arrays, stride, scale)
            if gradients:
                self._product(Operand(probabilities[:count]), packed, gradients.features[some], False, 1 / scale)
                with self.accumulating():
                    self._product(Operand(probabilities[:count]).T, left, gradients.weights, True, 1 / scale)
                    self._add_column_sums(gradients.bias, probabilities[:count], 1 / scale)
        return totals

    def sum_of_squares(self, matrix: Array, chosen: Array) -> Array:
        self._join()
        total = self.zeros(1)
        kernels.add_squares[min(_blocks(matrix.size), 1024), THREADS](total, matrix.ravel())
        return total

    def update(self, rule: UpdateRule, arrays: Trainable, chosen: Array, hyperparameters: Array) -> None:
        self._join()
        moments = [() if moment is None else (moment.ravel(),) for moment in (arrays.m, arrays.v)]
        changed = [(arrays.value.ravel(), arrays.gradient.ravel()), *moments]
        kernels.update(rule)([*changed, parts(hyperparameters, len(hyperparameters))], changed)
