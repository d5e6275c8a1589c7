"""The softmax's logits, exponentials and gradients, fused in blocks of words that stay in cache.

Each block's exponentials are taken against the block's own peak, so memory sees them once on the way out and once
on the way back. Block b holds words b * width onwards, as an (N, width) matrix.
"""

import numpy as np

from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import kernel
from w2vrnn.compute.cpu.product import BLOCK_ROWS, Flat, multiply, pack, panel_count, panel_size
from w2vrnn.compute.cpu.simd import exp, lane_max, lane_sum, load, load_some, maximum, splat, store, store_some

ABSENT = -1e30
GRADIENT_ROWS = 256  # a whole number of packed vectors, in either precision

Shape = tuple[int, int, int, int]
"""Tokens, features, words, and words in a block."""


@kernel
def exponentiate(
    arrays: tuple[Flat, ...], skip: np.ndarray, shape: Shape, first: int, last: int, keep: bool, narrow: bool
) -> None:
    """Finds each block's peak and sum of exponentials. Without `keep`, `powers` need only hold BLOCK_ROWS rows."""
    features, weights, bias, powers, peaks, sums, packed, scratch = arrays
    tokens, depth, words, width = shape
    size = panel_size(depth, narrow)
    for block in range(first, last):
        word = block * width
        columns = min(width, words - word)
        padded = (columns + LANES - 1) // LANES * LANES
        pack(
            weights,
            (word * depth, 1, depth),
            depth,
            columns,
            1,
            0,
            panel_count(columns, 1),
            narrow,
            packed,
        )
        for top in range(0, tokens, BLOCK_ROWS):
            height = min(BLOCK_ROWS, tokens - top)
            at = (block * tokens + top) * width if keep else 0
            multiply(
                features,
                (top * depth, depth, 1),
                (height, depth, columns),
                packed,
                0,
                size,
                powers,
                (at, width),
                bias,
                (word, 0),
                narrow,
                scratch,
            )
            for token in range(top, top + height):
                for column in range(columns, padded):
                    powers[at + column] = ABSENT
                if 0 <= skip[token] - word < columns:
                    powers[at + skip[token] - word] = ABSENT
                highest, total = splat(ABSENT), splat(0)
                for column in range(at, at + padded, LANES):
                    highest = maximum(highest, load(powers, column))
                peak = lane_max(highest)
                for column in range(at, at + padded, LANES):
                    power = exp(load(powers, column) - peak)
                    store(powers, column, power)
                    total += power
                peaks[block * tokens + token] = peak
                sums[block * tokens + token] = lane_sum(total)
                at += width


@kernel
def spread_gradients(arrays: tuple[Flat, ...], shape: Shape, first: int, last: int, narrow: bool) -> None:
    """Turns `powers` into probabilities by their `factors`, and multiplies them out both ways."""
    packed_features, weights, powers, factors, d_features, d_weights, d_bias, packed, scratch = arrays
    tokens, depth, words, width = shape
    for block in range(first, last):
        word = block * width
        columns = min(width, words - word)
        pack(
            weights,
            (word * depth, depth, 1),
            columns,
            depth,
            1,
            0,
            panel_count(depth, 1),
            narrow,
            packed,
        )
        for top in range(0, tokens, GRADIENT_ROWS):
            height = min(GRADIENT_ROWS, tokens - top)
            at = (block * tokens + top) * width
            for row in range(height):
                factor = splat(factors[block * tokens + top + row])
                for column in range(0, columns, LANES):
                    chance = load(powers, at + row * width + column) * factor
                    store(powers, at + row * width + column, chance)
                    store_some(
                        d_bias,
                        word + column,
                        columns - column,
                        load_some(d_bias, word + column, columns - column) + chance,
                    )
            to = (top * depth, depth)
            so_far = (top * depth if block > first else -1, depth)
            multiply(
                powers,
                (at, width, 1),
                (height, columns, depth),
                packed,
                0,
                panel_size(columns, narrow),
                d_features,
                to,
                d_features,
                so_far,
                narrow,
                scratch,
            )
            to, right_at = (word * depth, depth), panel_size(top, narrow)
            multiply(
                powers,
                (at, 1, width),
                (columns, height, depth),
                packed_features,
                right_at,
                panel_size(tokens, narrow),
                d_weights,
                to,
                d_weights,
                to,
                narrow,
                scratch,
            )
