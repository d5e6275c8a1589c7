"""`nn/decoding.draw` for kernels: the bans, the repetition penalty, temperature, top-k, top-p, and the draw."""

import math
from typing import NamedTuple

import numpy as np

from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import Signature, helper, inline, kernel
from w2vrnn.compute.cpu.product import NOTHING, Flat
from w2vrnn.compute.cpu.simd import exp, lane_max, lane_sum, load, maximum, splat, store, where_at_least

BLOCK = 4 * LANES  # rows of logits are padded to a multiple of this, with banned tokens
BANNED = -1e30
LEAST_WEIGHT = 1e-17  # `exp` gives no less than exp(-40), which stands for zero


class Choices(NamedTuple):
    """How tokens are drawn."""

    bans: Flat
    """For each token: 0, or BANNED."""
    factors: np.ndarray
    """(texts, tokens): the repetition penalty for those that were used, and else 1. Empty, if there is no penalty."""
    penalty: float
    unpenalized: int
    """The token that may be repeated."""
    temperature: float
    top_k: int
    """0 for all."""
    top_p: float


NO_CHOICES = Choices(NOTHING.data, np.zeros((0, 0), np.float32), 1.0, 0, 1.0, 0, 1.0)
DRAW = Signature(NOTHING.data, 0, NO_CHOICES, 0.0, NOTHING.data, np.zeros(0, np.int32))


@helper
def _highest(values: Flat) -> float:
    highest = splat(-3e38)
    for at in range(0, len(values), BLOCK):
        first = maximum(load(values, at), load(values, at + LANES))
        highest = maximum(highest, maximum(first, maximum(load(values, at + 2 * LANES), load(values, at + 3 * LANES))))
    return lane_max(highest)


@helper
def _measure(weights: Flat, first: int, last: int, least: float, by_count: bool) -> float:
    """The number or the sum of those weights that are at least `least`."""
    bound, one = splat(least), splat(1)
    a = b = c = d = splat(0)
    for at in range(first, last, BLOCK):
        w, x = load(weights, at), load(weights, at + LANES)
        y, z = load(weights, at + 2 * LANES), load(weights, at + 3 * LANES)
        a += where_at_least(w, bound, one if by_count else w)
        b += where_at_least(x, bound, one if by_count else x)
        c += where_at_least(y, bound, one if by_count else y)
        d += where_at_least(z, bound, one if by_count else z)
    return np.float64(lane_sum((a + b) + (c + d)))


@inline
def _as_float(bits: int) -> np.float32:
    return np.int32(bits).view(np.float32)


@helper
def _keep_heaviest(weights: Flat, goal: float, by_count: bool) -> None:
    """Clears all but the fewest weights whose number or sum reaches `goal`. Of equal ones, the first stay.

    Positive floats are ordered as their bits are, so bisecting those finds the least weight to keep without a sort.
    """
    low, high = np.int64(np.float32(LEAST_WEIGHT).view(np.int32)), np.int64(np.float32(2).view(np.int32))
    heavier = 0.0
    while high - low > 1:
        middle = (low + high) // 2
        measure = _measure(weights, 0, len(weights), np.float64(_as_float(middle)), by_count)
        if measure >= goal:
            low = middle
        else:
            high, heavier = middle, measure
    least = _as_float(low)
    for at in range(0, len(weights), LANES):
        kept = where_at_least(load(weights, at), splat(least), load(weights, at))
        store(weights, at, kept)
        if lane_max(where_at_least(splat(least), kept, kept)) > 0:
            for token in range(at, at + LANES):
                if weights[token] == least:
                    if heavier >= goal:
                        weights[token] = 0
                    heavier += 1 if by_count else least


@helper
def _pick(weights: Flat, uniform: float) -> int:
    """The token at which the running sum passes that share of the whole."""
    remaining = uniform * _measure(weights, 0, len(weights), 0.0, False)
    start = 0
    for first in range(0, len(weights), 4 * BLOCK):
        part = _measure(weights, first, min(first + 4 * BLOCK, len(weights)), 0.0, False)
        if part > 0:
            start = first
            if remaining < part:
                break
        remaining -= part
    else:
        remaining = math.inf  # rounding left a little over, which goes to the last token
    chosen = start
    for token in range(start, min(start + 4 * BLOCK, len(weights))):
        if weights[token] > 0:
            chosen = token
            remaining -= weights[token]
            if remaining < 0:
                break
    return chosen


@kernel
def draw(logits: Flat, text: int, choices: Choices, uniform: float, weights: Flat, tokens: np.ndarray) -> None:
    """Sets the next token of one text. `weights` is working memory."""
    size = len(weights)
    for at in range(0, size, LANES):
        store(weights, at, load(logits, at) + load(choices.bans, at))
    peak = _highest(weights)
    if len(choices.factors):
        total = splat(0)
        for at in range(0, size, LANES):
            total += exp(load(weights, at) - peak)
        log_partition = peak + math.log(lane_sum(total))
        for at in range(0, size, LANES):
            store(weights, at, (load(weights, at) - log_partition) * load(choices.factors, text * size + at))
        peak = _highest(weights)

    if choices.temperature < 1e-12:
        for at in range(0, size, LANES):
            store(weights, at, where_at_least(load(weights, at), splat(peak), splat(1)))
        uniform = 0.0  # the first of the likeliest
    else:
        coldness = splat(1 / choices.temperature)
        for at in range(0, size, LANES):
            weight = exp((load(weights, at) - peak) * coldness)
            store(weights, at, where_at_least(weight, splat(LEAST_WEIGHT), weight))
        if choices.top_k:
            _keep_heaviest(weights, np.float64(choices.top_k), True)
        if choices.top_p < 1:
            _keep_heaviest(weights, choices.top_p * _measure(weights, 0, size, 0.0, False), False)

    token = _pick(weights, uniform)
    if len(choices.factors) and token != choices.unpenalized:
        choices.factors[text, token] = choices.penalty
    tokens[text] = token
