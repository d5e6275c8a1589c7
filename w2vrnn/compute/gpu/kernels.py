"""The GPU's kernels: formulas traced by `cupy.fuse`, and `cupyx.jit` functions where threads cooperate."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from w2vrnn.compute.arrays import Array
from w2vrnn.compute.formulas import Hyperparameters, Numbers, UpdateRule
from w2vrnn.compute.random_bits import random_bits

THREADS, WARP, WHOLE_WARP = 256, 32, 0xFFFFFFFF
LARGEST_HALF = 65504.0
STRIP = 32  # rows that one thread adds up

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # CuPy calls its JIT experimental
    rawkernel, device_rawkernel = jit.rawkernel(), jit.rawkernel(device=True)


class Fused:
    """One element-wise kernel from a function of tuples of arrays, which returns a tuple for each group of outputs."""

    def __init__(self, name: str, function: Callable[..., Sequence[Numbers]]) -> None:
        self.name, self.function = name, function
        self.kernels: dict[tuple[int, ...], Any] = {}

    def __call__(self, inputs: Sequence[Numbers], outputs: Sequence[Numbers]) -> None:
        groups, count = (*inputs, *outputs), len(inputs)
        if (sizes := tuple(map(len, groups))) not in self.kernels:

            def traced(*flat: Any) -> None:
                values = iter(flat)
                grouped = [tuple(itertools.islice(values, size)) for size in sizes]
                for targets, results in zip(grouped[count:], self.function(*grouped[:count])):
                    for target, result in zip(targets, results):
                        target[...] = result

            self.kernels[sizes] = cupy.fuse(kernel_name=self.name)(traced)
        self.kernels[sizes](*itertools.chain.from_iterable(groups))


def _saturated(x: Any) -> Any:
    """Within float16's range: a gradient that large is clipped later anyway."""
    return cupy.minimum(cupy.maximum(x, -LARGEST_HALF), LARGEST_HALF)


@cache
def cell_forward(cell: Any) -> Fused:
    def step(
        x: Numbers, bias: Numbers, r: Numbers, state: Numbers, extra: Numbers, carry: Numbers
    ) -> Sequence[Numbers]:
        new, saved = cell.forward(tuple(a + b for a, b in zip(x, bias)), r, state, extra)
        carried = tuple(value * carry[0] for value in new)
        return new[:1], saved, carried, carried[:1]

    return Fused(f"{cell.__name__}_forward", step)


@cache
def cell_backward(cell: Any, operand_type: type) -> Fused:
    def step(d_state: Numbers, saved: Numbers, state: Numbers, extra: Numbers, others: Numbers) -> Sequence[Numbers]:
        carry, d_output, d_through_gates = others
        d_new = (d_state[0] + d_through_gates) * carry + d_output, *(value * carry for value in d_state[1:])
        d_x, d_r, d_old, d_extra = cell.backward(d_new, saved, state, extra)
        if operand_type is np.float16:
            d_x, d_r = tuple(map(_saturated, d_x)), tuple(map(_saturated, d_r))
        return d_x, d_r, d_old, d_extra

    return Fused(f"{cell.__name__}_backward", step)


@cache
def update(rule: UpdateRule) -> Fused:
    def step(weights: Numbers, m: Numbers, v: Numbers, numbers: Numbers) -> Sequence[Numbers]:
        value, gradient = weights
        new, new_m, new_v = rule(value, gradient, m[0] if m else 0, v[0] if v else 0, Hyperparameters(*numbers))
        return (new, gradient * 0), (new_m,), (new_v,)

    return Fused(rule.__name__, step)


def _mask(numbers: Numbers) -> Sequence[Numbers]:
    index, seed, threshold, kept = numbers
    return [((random_bits(index, seed) >= threshold) * kept,)]


mask = Fused("dropout_mask", _mask)


@rawkernel
def to_float16(source: Array, target: Array, rows: int, width: int, stride: int) -> None:
    """A block for each row of the float16 copy, which is padded with zeros. Four loads are in flight at a time."""
    row = np.int64(jit.blockIdx.x)
    for start in range(np.int32(jit.threadIdx.x), stride, 4 * THREADS):
        a, b = _cell(source, row, start, rows, width), _cell(source, row, start + THREADS, rows, width)
        c, d = (
            _cell(source, row, start + 2 * THREADS, rows, width),
            _cell(source, row, start + 3 * THREADS, rows, width),
        )
        target[row * stride + start] = a
        if start + THREADS < stride:
            target[row * stride + start + THREADS] = b
        if start + 2 * THREADS < stride:
            target[row * stride + start + 2 * THREADS] = c
        if start + 3 * THREADS < stride:
            target[row * stride + start + 3 * THREADS] = d


@device_rawkernel
def _cell(source: Array, row: int, column: int, rows: int, width: int) -> Any:
    value = source[row * width + column] if row < rows and column < width else 0.0
    return min(max(value, -LARGEST_HALF), LARGEST_HALF)


@device_rawkernel
def warp_sum(x: Any) -> Any:
    for level in jit.range(5, unroll=True):
        x += jit.shfl_xor_sync(WHOLE_WARP, x, 1 << level)
    return x


@device_rawkernel
def _log_add(a: Any, b: Any) -> Any:
    return max(a, b) + cupy.log1p(cupy.exp(-cupy.abs(a - b)))


@rawkernel
def softmax_rows(
    logits: Array,
    bias: Array,
    skip: Array,
    target_logits: Array,
    totals: Array,
    probabilities: Array,
    stride: int,
    scale: float,
) -> None:
    """A block for each row: its log partition; and, unless `scale` is 0, the other words' probabilities times that."""
    partial = jit.shared_memory(np.float32, THREADS // WARP)
    row, thread, words = np.int64(jit.blockIdx.x), np.int32(jit.threadIdx.x), np.int32(bias.size)
    start, skipped = row * stride, skip[row]
    peak, total = target_logits[row], np.float32(thread == 0)
    for word in range(thread, words, THREADS):
        logit = logits[start + word] + bias[word] if word != skipped else np.float32(-1e30)
        ratio = cupy.exp(-cupy.abs(logit - peak))
        total = total * ratio + 1 if logit > peak else total + ratio
        peak = max(peak, logit)
    result = peak + cupy.log(max(total, 1e-30))
    for level in jit.range(5, unroll=True):
        result = _log_add(result, jit.shfl_xor_sync(WHOLE_WARP, result, 1 << level))
    partial[thread >> 5] = result
    jit.syncthreads()
    result = partial[thread & (THREADS // WARP - 1)]
    for level in jit.range(3, unroll=True):
        result = _log_add(result, jit.shfl_xor_sync(WHOLE_WARP, result, 1 << level))
    if thread == 0:
        totals[row] = result
    if scale > 0:
        for word in range(thread, stride, THREADS):
            is_included = word < words and word != skipped
            probabilities[start + word] = (
                scale * cupy.exp(logits[start + word] + bias[word] - result) if is_included else 0.0
            )


@rawkernel
def add_column_sums(total: Array, matrix: Array, rows: int, stride: int, scale: float) -> None:
    column, top = np.int32(jit.blockIdx.y * THREADS + jit.threadIdx.x), np.int32(jit.blockIdx.x) * STRIP
    if column < total.size:
        partial = np.float32(0)
        for row in range(top, min(top + STRIP, rows)):
            partial += np.float32(matrix[np.int64(row) * stride + column])
        jit.atomic_add(total, column, partial * scale)


@rawkernel
def scatter_add(table: Array, ids: Array, values: Array, width: int) -> None:
    row = np.int64(jit.blockIdx.x)
    for column in range(np.int32(jit.threadIdx.x), width, THREADS):
        jit.atomic_add(table, np.int64(ids[row]) * width + column, values[row * width + column])


@rawkernel
def batched(left: Array, right: Array, out: Array) -> None:
    at, rows, columns = np.int64(jit.grid(1)), np.int64(out.shape[1]), np.int64(out.shape[2])
    if at < out.size:
        item, row, column, total = at // (rows * columns), at // columns % rows, at % columns, 0.0
        for k in range(np.int64(left.shape[2])):
            total += left[item, row, k] * right[item, k, column]
        out[item, row, column] = total


@rawkernel
def add_squares(total: Array, values: Array) -> None:
    partial = np.float32(0)
    for at in range(np.int64(jit.grid(1)), np.int64(values.size), np.int64(jit.gridsize(1))):
        partial += values[at] * values[at]
    partial = warp_sum(partial)
    if jit.laneid() == 0:
        jit.atomic_add(total, 0, partial)
