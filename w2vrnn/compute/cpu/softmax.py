"""`ArrayOps.log_partition`, fused in blocks of words that stay in cache.

Each block's exponentials are taken against the block's own peak, so memory sees them once on the way out and once
on the way back. Block b holds words b * width onwards, as an (N, width) matrix.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from w2vrnn.compute.arrays import Array, SoftmaxGradients
from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import kernel
from w2vrnn.compute.cpu.product import (
    BLOCK_ROWS,
    NOTHING,
    Flat,
    Matrix,
    Packed,
    Precision,
    from_column,
    from_row,
    multiply,
    pack,
)
from w2vrnn.compute.cpu.simd import exp, lane_max, lane_sum, load, load_some, maximum, splat, store, store_some
from w2vrnn.compute.cpu.strategies import Tiled
from w2vrnn.compute.cpu.tile import PANEL
from w2vrnn.compute.cpu.workers import Workers, flat
from w2vrnn.compute.memory import round_up
from w2vrnn.compute.threads import run_parts, share

ABSENT = -1e30
UNPACKED = Packed(np.zeros(0, np.float32), 0, 0)
BLOCK_WORDS, MOST_BLOCK_WORDS = 256, 1024
PACKED_BLOCK = 1 << 16  # floats
GRADIENT_ROWS = 256


class Problem(NamedTuple):
    """Some arguments of `log_partition`."""

    features: Array
    weights: Array
    bias: Array
    skip: Array
    target_logits: Array


class Blocks(NamedTuple):
    """One thread's work: blocks `first` to `last`, and its own memory for packing and for products."""

    tokens: int
    depth: int
    words: int
    width: int
    first: int
    last: int
    packed: Flat
    scratch: Flat
    all_packed: Packed
    """The transposed weights, if they no longer change. Else it is empty, and each block is packed in its turn."""


@kernel
def _exponentiate(logits: Matrix, first_word: int, skip: np.ndarray, peaks: Flat, sums: Flat) -> None:
    """Replaces each row by exp(logit - its peak), and sums that. Rows have room up to a multiple of LANES."""
    values, padded = logits.data, (logits.columns + LANES - 1) // LANES * LANES
    for row in range(logits.rows):
        start = logits.start + row * logits.row_stride
        for column in range(logits.columns, padded):
            values[start + column] = ABSENT
        if 0 <= skip[row] - first_word < logits.columns:
            values[start + skip[row] - first_word] = ABSENT
        highest, total = splat(ABSENT), splat(0)
        for at in range(start, start + padded, LANES):
            highest = maximum(highest, load(values, at))
        peak = lane_max(highest)
        for at in range(start, start + padded, LANES):
            exponential = exp(load(values, at) - peak)
            store(values, at, exponential)
            total += exponential
        peaks[row], sums[row] = peak, lane_sum(total)


@kernel
def forward(precision: Precision, problem: Problem, work: Blocks, exponentials: Flat, peaks: Flat, sums: Flat) -> None:
    """Finds each block's peaks and sums. `exponentials` holds all blocks, or else only BLOCK_ROWS rows of one."""
    tokens, depth, words, width = work.tokens, work.depth, work.words, work.width
    keeps_all = len(exponentials) >= len(peaks) * width
    for block in range(work.first, work.last):
        word = block * width
        columns = min(width, words - word)
        if len(work.all_packed.words):
            weights = from_column(work.all_packed, word)
        else:
            weights = pack(precision, Matrix(problem.weights, word * depth, depth, columns, 1, depth), work.packed)
        for top in range(0, tokens, BLOCK_ROWS):
            rows, place = min(BLOCK_ROWS, tokens - top), block * tokens + top
            features = Matrix(problem.features, top * depth, rows, depth, depth, 1)
            logits = Matrix(exponentials, place * width if keeps_all else 0, rows, columns, width, 1)
            multiply(
                precision, features, weights, logits, Matrix(problem.bias, word, rows, columns, 0, 1), work.scratch
            )
            _exponentiate(logits, word, problem.skip[top:], peaks[place:], sums[place:])


@kernel
def backward(
    precision: Precision,
    packed_features: Packed,
    all_weights: Flat,
    work: Blocks,
    exponentials: Flat,
    factors: Flat,
    d: SoftmaxGradients,
) -> None:
    """Turns `exponentials` into probabilities by their `factors`, and multiplies them out both ways."""
    tokens, depth, words, width = work.tokens, work.depth, work.words, work.width
    for block in range(work.first, work.last):
        word = block * width
        columns = min(width, words - word)
        weights = pack(precision, Matrix(all_weights, word * depth, columns, depth, depth, 1), work.packed)
        d_weights = Matrix(d.weights, word * depth, columns, depth, depth, 1)
        for top in range(0, tokens, GRADIENT_ROWS):
            rows, start = min(GRADIENT_ROWS, tokens - top), (block * tokens + top) * width
            for row in range(rows):
                factor = splat(factors[block * tokens + top + row])
                for column in range(0, columns, LANES):
                    probability = load(exponentials, start + row * width + column) * factor
                    store(exponentials, start + row * width + column, probability)
                    count = columns - column
                    store_some(d.bias, word + column, count, load_some(d.bias, word + column, count) + probability)
            probabilities = Matrix(exponentials, start, rows, columns, width, 1)
            d_features = Matrix(d.features, top * depth, rows, depth, depth, 1)
            earlier_blocks = Matrix(d.features, top * depth, rows if block > work.first else 0, depth, depth, 1)
            multiply(precision, probabilities, weights, d_features, earlier_blocks, work.scratch)
            transposed = Matrix(exponentials, start, columns, rows, 1, width)
            features = from_row(precision, packed_features, top)
            multiply(precision, transposed, features, d_weights, d_weights, work.scratch)


def _combined(peaks: Array, sums: Array, target_logits: Array) -> tuple[Array, Array]:
    """From (blocks, N) peaks and sums: the log partition, and the factors from exponentials to probabilities."""
    peak = np.maximum(peaks.max(axis=0), target_logits)
    factors = np.exp(np.maximum(peaks - peak, -80))
    total = (factors * sums).sum(axis=0) + np.exp(target_logits - peak)
    factors /= total
    factors[factors < 1e-12] = 0  # products with them would be denormal, and slow
    return peak + np.log(total), factors


def fused(
    strategy: Tiled,
    workers: Workers,
    empty: Callable[..., Array],
    problem: Problem,
    all_packed: Packed,
    gradients: SoftmaxGradients | None,
) -> Array:
    (tokens, depth), words, precision = problem.features.shape, len(problem.weights), strategy.precision
    parts = workers.count_for(tokens * depth * words)
    most_words = BLOCK_WORDS
    if len(
        all_packed.words
    ):  # the features are prepared anew for each block, so blocks are as wide as the cache allows
        most_words = min(max(PACKED_BLOCK // all_packed.panel_size * PANEL, BLOCK_WORDS), MOST_BLOCK_WORDS)
    width = round_up(-(-words // round_up(-(-words // most_words), parts)), PANEL)
    blocks = -(-words // width)
    parts = min(parts, blocks)
    packed = empty(parts, max(strategy.packed_size(depth, width), strategy.packed_size(width, depth)))
    work = [
        Blocks(
            tokens, depth, words, width, *share(blocks, part, parts), packed[part], workers.scratch[part], all_packed
        )
        for part in range(parts)
    ]
    exponentials = [empty(blocks * tokens * width)] * parts if gradients else empty(parts, BLOCK_ROWS * width)
    peaks, sums = empty(2, blocks, tokens)
    if len(all_packed.words) and not gradients:  # then only their packed form is read
        problem = problem._replace(weights=NOTHING.data)
    arrays = Problem(*map(flat, problem))
    run_parts(lambda n: forward(precision, arrays, work[n], exponentials[n], flat(peaks), flat(sums)), parts)
    log_partition, factors = _combined(peaks, sums, problem.target_logits)
    if not gradients:
        return log_partition

    packed_features = strategy.pack(workers, problem.features, empty)
    d_features = [gradients.features, *empty(parts - 1, tokens, depth)]  # each thread sums over its own words

    def backward_part(n: int) -> None:
        d = SoftmaxGradients(flat(d_features[n]), flat(gradients.weights), flat(gradients.bias))
        backward(precision, packed_features, arrays.weights, work[n], exponentials[n], flat(factors), d)

    def add_up(first: int, last: int) -> None:
        for other in d_features[1:]:
            d_features[0][first:last] += other[first:last]

    run_parts(backward_part, parts)
    workers.spread(add_up, tokens, (parts - 1) * problem.features.size)
    return log_partition


def with_blas(
    workers: Workers, empty: Callable[..., Array], problem: Problem, gradients: SoftmaxGradients | None
) -> Array:
    """The whole vocabulary is one block."""
    features, weights, bias, skip, target_logits = problem
    tokens, words, stride = len(features), len(weights), round_up(len(weights), LANES)
    padded, (peaks, sums) = empty(tokens, stride), empty(2, 1, tokens)
    exponentials = np.matmul(features, weights.T, out=padded[:, :words])

    def exponentiate(top: int, bottom: int) -> None:
        exponentials[top:bottom] += bias
        logits = Matrix(flat(padded), top * stride, bottom - top, words, stride, 1)
        _exponentiate(logits, 0, skip[top:], peaks[0, top:], sums[0, top:])

    workers.spread(exponentiate, tokens, padded.size)
    log_partition, (factors,) = _combined(peaks, sums, target_logits)
    if gradients:
        gradients.features[...] = (exponentials @ weights) * factors[:, None]
        gradients.weights[...] += exponentials.T @ (features * factors[:, None])
        gradients.bias[...] += factors @ exponentials
    return log_partition
