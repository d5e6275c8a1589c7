"""`reference.update` in vector registers. Its three steps are:

    logits = x @ w.T                                # `score`
    errors = rate * (labels - sigmoid(logits))      # `logistic_errors`
    x, w = x + errors @ w, w + errors.T @ x         # `learn`

Sharing the output rows across the window (Ji et al., 2016) lets six of them stay in registers, so each step below is
written out for six.

`x` and `w` are the flat matrices of inputs and outputs, with rows of `width`, a multiple of LANES. The first `size` of
`places` say where the inputs start, and the six `rows` from `first` where the outputs do.
"""

import math

import numpy as np

from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import helper, inline
from w2vrnn.compute.cpu.simd import (
    Vector,
    exp,
    load,
    load_some,
    load_splat,
    prefetch,
    splat,
    split_float,
    store,
    store_lane_sums,
)
from w2vrnn.embeddings.word2vec.sampling import GROUP, SLOTS, u64

LINE = 16  # floats in a cache line
GROUPS_AHEAD = 2  # how early output rows are prefetched


@inline
def score(
    x: np.ndarray,
    places: np.ndarray,
    size: int,
    w: np.ndarray,
    rows: np.ndarray,
    first: int,
    width: int,
    out: np.ndarray,
    at: int,
) -> None:
    """The dot product of each input with each of six output rows."""
    r0, r1, r2, r3, r4, r5 = _six(rows, first)
    for j in range(size):
        s0 = s1 = s2 = s3 = s4 = s5 = splat(0)
        place = places[u64(j)]
        for d in range(0, width, LANES):
            v = load(x, place + d)
            s0 = s0 + v * load(w, r0 + d)
            s1 = s1 + v * load(w, r1 + d)
            s2 = s2 + v * load(w, r2 + d)
            s3 = s3 + v * load(w, r3 + d)
            s4 = s4 + v * load(w, r4 + d)
            s5 = s5 + v * load(w, r5 + d)
        store_lane_sums(out, at + j * SLOTS, (s0, s1, s2, s3, s4, s5))


@inline
def logistic_errors(
    errors: np.ndarray, at: int, size: int, signs: np.ndarray, signs_at: int, rate: float, odds: Vector, bits: Vector
) -> tuple[Vector, Vector]:
    """Turns scores into rate * (label - sigmoid(score)).

    The loss is the log of the product of 1 / sigmoid(sign * score), which is kept as `odds` * 2**`bits`.
    """
    for e in range(0, size * SLOTS, LANES):
        sign = load_some(signs, signs_at + (e & (SLOTS - 1)), size * SLOTS - e if LANES > SLOTS else LANES)
        against = sign * sign * exp(-sign * load(errors, at + e))  # 0 in an unused place
        sigmoid = against / (1 + against)  # of -sign * score: the probability of the wrong label
        store(errors, at + e, rate * sign * sigmoid)
        odds, more = split_float(odds * (1 + against))
        bits += more
    return odds, bits


@inline
def learn(
    x: np.ndarray,
    places: np.ndarray,
    size: int,
    w: np.ndarray,
    rows: np.ndarray,
    first: int,
    width: int,
    errors: np.ndarray,
    at: int,
) -> None:
    """The update: for each pair, input += error * output and output += error * input."""
    r0, r1, r2, r3, r4, r5 = _six(rows, first)
    for d in range(0, width, LANES):
        w0, w1, w2, w3, w4, w5 = (
            load(w, r0 + d),
            load(w, r1 + d),
            load(w, r2 + d),
            load(w, r3 + d),
            load(w, r4 + d),
            load(w, r5 + d),
        )
        c0 = c1 = c2 = c3 = c4 = c5 = splat(0)
        _fetch_ahead(w, rows, first, d)
        for j in range(size):
            place, e = places[u64(j)] + d, at + j * SLOTS
            v = new = load(x, place)
            c0, new = _both(load_splat(errors, e), v, w0, c0, new)
            c1, new = _both(load_splat(errors, e + 1), v, w1, c1, new)
            c2, new = _both(load_splat(errors, e + 2), v, w2, c2, new)
            c3, new = _both(load_splat(errors, e + 3), v, w3, c3, new)
            c4, new = _both(load_splat(errors, e + 4), v, w4, c4, new)
            c5, new = _both(load_splat(errors, e + 5), v, w5, c5, new)
            store(x, place, new)
        # Added to what is there now, so that a row drawn twice, or changed by another thread, loses nothing.
        add_to(w, r0 + d, c0), add_to(w, r1 + d, c1), add_to(w, r2 + d, c2)
        add_to(w, r3 + d, c3), add_to(w, r4 + d, c4), add_to(w, r5 + d, c5)


@inline
def learn_one(
    x: np.ndarray, place: int, w: np.ndarray, rows: np.ndarray, first: int, width: int, errors: np.ndarray, at: int
) -> None:
    """The same update for a single input, where it is the errors that stay in registers."""
    r0, r1, r2, r3, r4, r5 = _six(rows, first)
    e0 = load_splat(errors, at)
    e1 = load_splat(errors, at + 1)
    e2 = load_splat(errors, at + 2)
    e3 = load_splat(errors, at + 3)
    e4 = load_splat(errors, at + 4)
    e5 = load_splat(errors, at + 5)
    for d in range(0, width, LANES):
        _fetch_ahead(w, rows, first, d)
        v = load(x, place + d)
        even = v + e0 * add_to(w, r0 + d, e0 * v) + e2 * add_to(w, r2 + d, e2 * v) + e4 * add_to(w, r4 + d, e4 * v)
        store(
            x,
            place + d,
            even + (e1 * add_to(w, r1 + d, e1 * v) + e3 * add_to(w, r3 + d, e3 * v) + e5 * add_to(w, r5 + d, e5 * v)),
        )


@helper
def softmax_errors(errors: np.ndarray, stride: int, size: int, classes: int, target: int, rate: float) -> float:
    """Turns scores into rate * (label - softmax), and returns the loss."""
    loss = 0.0
    for j in range(size):
        peak, total = errors[j * SLOTS], 0.0
        for k in range(classes):
            peak = max(peak, errors[k // GROUP * stride + j * SLOTS + k % GROUP])
        for k in range(classes):
            at = k // GROUP * stride + j * SLOTS + k % GROUP
            if k == target:
                loss += peak - errors[at]
            errors[at] = math.exp(errors[at] - peak)
            total += errors[at]
        for k in range((classes + GROUP - 1) // GROUP * GROUP):
            at = k // GROUP * stride + j * SLOTS + k % GROUP
            label = 1 if k == target else 0
            errors[at] = rate * (label - errors[at] / total) if k < classes else 0
        loss += math.log(total)
    return loss


@inline
def _both(
    error: Vector, input_: Vector, output: Vector, output_change: Vector, new_input: Vector
) -> tuple[Vector, Vector]:
    return output_change + error * input_, new_input + error * output


@inline
def add_to(array: np.ndarray, at: int, change: Vector) -> Vector:
    """Returns what was there before."""
    before = load(array, at)
    store(array, at, before + change)
    return before


@inline
def _six(rows: np.ndarray, first: int) -> tuple[int, ...]:
    return (
        rows[u64(first)],
        rows[u64(first + 1)],
        rows[u64(first + 2)],
        rows[u64(first + 3)],
        rows[u64(first + 4)],
        rows[u64(first + 5)],
    )


@inline
def _fetch_ahead(w: np.ndarray, rows: np.ndarray, first: int, d: int) -> None:
    """Asks for a later group's rows a few lines at a time: a burst would stall until they came."""
    if d % LINE == 0:
        for k in range(GROUP):
            prefetch(w, rows[u64(first + GROUPS_AHEAD * GROUP + k)] + d)
