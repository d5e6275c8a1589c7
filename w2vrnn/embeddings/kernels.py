"""word2vec's inner loop (Mikolov et al., 2013).

At each position a few input vectors (the context words, or for CBOW their mean) are scored against a few output rows:
the centre word and its negatives, or the nodes on its path. Sharing those rows across the window (Ji et al., 2016)
lets six of them stay in registers while the window passes by.

Matrices are flat, with rows of `width`, a multiple of LANES. Threads share weights, without locks.
"""

import math
from typing import NamedTuple

import numpy as np

from w2vrnn.compute.host import LANES
from w2vrnn.compute.jit import helper, inline, kernel
from w2vrnn.compute.simd import (
    Vector,
    exp,
    lane_sum,
    load,
    load_some,
    load_splat,
    prefetch,
    prefetch_to_read,
    splat,
    split_float,
    store,
    store_lane_sums,
)
from w2vrnn.embeddings.sampling import GROUP, SIGNS, SLOTS, u64
from w2vrnn.embeddings.tables import Model
from w2vrnn.text.vocabulary import EOS

LINE = 16  # floats in a cache line
WORDS_AHEAD, GROUPS_AHEAD = 2, 2  # how early rows are prefetched


class Workspace(NamedTuple):
    """One thread's own arrays. `sampling` fills the first six for each chunk."""

    kept: np.ndarray
    """The words that survive subsampling."""
    radii: np.ndarray
    group_starts: np.ndarray
    """Position p has the groups from group_starts[p] to group_starts[p + 1]."""
    rows: np.ndarray
    """For each group, where its rows are in the model's `outputs`."""
    signs: np.ndarray
    """For each row: 1 for a right answer, -1 for a wrong one, 0 for an unused place."""
    pool: np.ndarray
    """Recent noise words."""
    ring: np.ndarray
    """The window's input vectors, then the same as they were on entering it. CBOW's mean takes one more place."""
    places: np.ndarray
    """Where in `ring` the current inputs are."""
    errors: np.ndarray
    members: np.ndarray
    """The model's, but with this thread's copies in place of hot words' rows."""
    private_inputs: int
    private: int
    """Where this thread's parts of `inputs` and `outputs` start: a spare row, the copies, and those as last merged."""


@inline
def _score(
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
            s0, s1, s2 = s0 + v * load(w, r0 + d), s1 + v * load(w, r1 + d), s2 + v * load(w, r2 + d)
            s3, s4, s5 = s3 + v * load(w, r3 + d), s4 + v * load(w, r4 + d), s5 + v * load(w, r5 + d)
        store_lane_sums(out, at + j * SLOTS, (s0, s1, s2, s3, s4, s5))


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
def _add(array: np.ndarray, at: int, change: Vector) -> Vector:
    """Returns what was there before."""
    before = load(array, at)
    store(array, at, before + change)
    return before


@inline
def _learn(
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
        _add(w, r0 + d, c0), _add(w, r1 + d, c1), _add(w, r2 + d, c2)
        _add(w, r3 + d, c3), _add(w, r4 + d, c4), _add(w, r5 + d, c5)


@inline
def _learn_one(
    x: np.ndarray, place: int, w: np.ndarray, rows: np.ndarray, first: int, width: int, errors: np.ndarray, at: int
) -> None:
    """The same update for a single input, where it is the errors that stay in registers."""
    r0, r1, r2, r3, r4, r5 = _six(rows, first)
    e0, e1, e2 = load_splat(errors, at), load_splat(errors, at + 1), load_splat(errors, at + 2)
    e3, e4, e5 = load_splat(errors, at + 3), load_splat(errors, at + 4), load_splat(errors, at + 5)
    for d in range(0, width, LANES):
        _fetch_ahead(w, rows, first, d)
        v = load(x, place + d)
        even = v + e0 * _add(w, r0 + d, e0 * v) + e2 * _add(w, r2 + d, e2 * v) + e4 * _add(w, r4 + d, e4 * v)
        store(
            x,
            place + d,
            even + (e1 * _add(w, r1 + d, e1 * v) + e3 * _add(w, r3 + d, e3 * v) + e5 * _add(w, r5 + d, e5 * v)),
        )


@inline
def _fetch_ahead(w: np.ndarray, rows: np.ndarray, first: int, d: int) -> None:
    """Asks for a later group's rows a few lines at a time: a burst would stall until they came."""
    if d % LINE == 0:
        for k in range(GROUP):
            prefetch(w, rows[u64(first + GROUPS_AHEAD * GROUP + k)] + d)


@inline
def _both(
    error: Vector, input_: Vector, output: Vector, output_change: Vector, new_input: Vector
) -> tuple[Vector, Vector]:
    return output_change + error * input_, new_input + error * output


@inline
def _logistic_errors(
    errors: np.ndarray, at: int, size: int, signs: np.ndarray, signs_at: int, rate: float, odds: Vector, bits: Vector
) -> tuple[Vector, Vector]:
    """Turns scores into rate * (label - sigmoid(score)).

    The loss is the log of the product of 1 / sigmoid(sign * score), which is kept as `odds` * 2**`bits`.
    """
    for e in range(0, size * SLOTS, LANES):
        sign = load_some(signs, signs_at + (e & SLOTS - 1), size * SLOTS - e if LANES > SLOTS else LANES)
        against = sign * sign * exp(0 - sign * load(errors, at + e))
        store(errors, at + e, rate * sign * against / (1 + against))
        odds, more = split_float(odds * (1 + against))
        bits += more
    return odds, bits


@helper
def _softmax_errors(errors: np.ndarray, stride: int, size: int, classes: int, target: int, rate: float) -> float:
    """Turns scores into rate * (label - softmax), and returns the loss."""
    loss = 0.0
    for j in range(size):
        peak, total = errors[j * SLOTS], 0.0
        for k in range(classes):
            peak = max(peak, errors[k // GROUP * stride + j * SLOTS + k % GROUP])
        for k in range(classes):
            at = k // GROUP * stride + j * SLOTS + k % GROUP
            loss += (peak - errors[at]) * (k == target)
            errors[at] = math.exp(errors[at] - peak)
            total += errors[at]
        for k in range((classes + GROUP - 1) // GROUP * GROUP):
            at = k // GROUP * stride + j * SLOTS + k % GROUP
            errors[at] = rate * ((k == target) - errors[at] / total) if k < classes else 0
        loss += math.log(total)
    return loss


@inline
def _merge(weights: np.ndarray, copy: int, private: int, hot: int, width: int) -> None:
    """Adds what this thread's copy of a hot row has learned to the shared row, and takes up the others' changes."""
    shared, last = copy - private - width, copy + hot * width
    for d in range(0, width, LANES):
        merged = load(weights, shared + d) + (load(weights, copy + d) - load(weights, last + d))
        store(weights, shared + d, merged)
        store(weights, copy + d, merged)
        store(weights, last + d, merged)


@kernel
def merge_hot_rows(weights: np.ndarray, private: int, hot: int, width: int) -> None:
    for row in range(hot):
        _merge(weights, private + (1 + row) * width, private, hot, width)


@inline
def _mean(
    source: np.ndarray, members: np.ndarray, first: int, last: int, width: int, out: np.ndarray, at: int, again: int
) -> None:
    """Stores the mean of some rows at two places."""
    share = splat(np.float32(1) / np.float32(last - first))
    for d in range(0, width, 2 * LANES):  # two vectors at a time, which are one and the same at an odd end
        e = min(d + LANES, width - LANES)
        low, high = load(source, members[u64(first)] + d), load(source, members[u64(first)] + e)
        for k in range(first + 1, last):
            low, high = low + load(source, members[u64(k)] + d), high + load(source, members[u64(k)] + e)
        for place in at, again:
            store(out, place + d, low * share)
            store(out, place + e, high * share)


@inline
def _spread(
    target: np.ndarray, members: np.ndarray, first: int, last: int, width: int, ring: np.ndarray, at: int, before: int
) -> None:
    """Gives each of the rows the undivided change of their mean."""
    origin = members[u64(first)]
    for d in range(0, width, LANES):
        change = load(ring, at + d) - load(ring, before + d)
        _add(target, origin + d, change)
        store(ring, before + d, change)
    for k in range(first + 1, last):
        origin = members[u64(k)]
        for d in range(0, width, LANES):
            _add(target, origin + d, load(ring, before + d))


@kernel
def train_chunk(model: Model, space: Workspace, count: int, rate: np.float32) -> tuple[float, int]:
    """Trains on the `count` sampled positions. Returns the summed loss, and the number of predictions."""
    inputs, outputs, starts, width, window = model.inputs, model.outputs, model.member_starts, model.width, model.window
    kept, radii, group_starts, rows, signs, _, ring, places, errors, members, private_inputs, private = space
    half = len(ring) // 2
    mean, mask = half - width, half // width - 2
    loss, predictions, odds, bits = 0.0, 0, splat(1), splat(0)
    for at in range(-window, count + window + 1):
        merging = at & model.merge_every - 1 == 0

        # The window moves on: one word's change goes back to its rows, and another's vector enters the ring.
        word, place = kept[u64(at - window - 1)] if at > window else EOS, (at - window - 1 & mask) * width
        if word != EOS:
            _spread(inputs, members, starts[u64(word)], starts[u64(word + 1)], width, ring, place, place + half)
            if merging and word < model.hot:
                _merge(inputs, members[starts[word]], private_inputs, model.hot, width)
        if at + window + 3 * WORDS_AHEAD < count:
            prefetch_to_read(starts, kept[u64(at + window + 3 * WORDS_AHEAD)])
            prefetch_to_read(members, starts[u64(kept[u64(at + window + 2 * WORDS_AHEAD)])])
            word = kept[u64(at + window + WORDS_AHEAD)]
            for k in range(starts[u64(word)], starts[u64(word + 1)]):
                for d in range(0, width, LINE):
                    prefetch(inputs, members[u64(k)] + d)
        word, place = kept[u64(at + window)] if at + window < count else EOS, (at + window & mask) * width
        if word != EOS:
            _mean(inputs, members, starts[u64(word)], starts[u64(word + 1)], width, ring, place, place + half)
        if not 0 <= at < count or kept[u64(at)] == EOS:
            continue

        # The context reaches to the radius on each side, within the line.
        context = 0
        for step in -1, 1:
            for near in range(at + step, min(max(at + step * (radii[u64(at)] + 1), -1), count), step):
                if kept[u64(near)] == EOS:
                    break
                places[u64(context + model.cbow)] = (near & mask) * width
                context += 1
        if context == 0:
            continue
        size = 1 if model.cbow else context
        if model.cbow:
            places[0] = mean
            _mean(ring, places, 1, context + 1, width, ring, mean, mean + half)

        first, groups = group_starts[u64(at)], group_starts[u64(at + 1)] - group_starts[u64(at)]
        stride = (size + 1) // 2 * 2 * SLOTS
        for group in range(groups):
            _score(ring, places, size, outputs, rows, (first + group) * GROUP, width, errors, group * stride)
        if model.softmax:
            loss += _softmax_errors(errors, stride, size, len(starts) - 1, np.int64(kept[u64(at)]), rate)
        else:
            for group in range(groups):
                odds, bits = _logistic_errors(
                    errors, group * stride, size, signs, (first + group) * SIGNS, rate, odds, bits
                )
        for group in range(groups):
            if size == 1:
                _learn_one(ring, places[0], outputs, rows, (first + group) * GROUP, width, errors, group * stride)
            else:
                _learn(ring, places, size, outputs, rows, (first + group) * GROUP, width, errors, group * stride)
        predictions += size
        if model.cbow:
            _spread(ring, places, 1, context + 1, width, ring, mean, mean + half)
        for k in range(first * GROUP, (first + groups) * GROUP if merging else 0):
            if rows[u64(k)] > private:
                _merge(outputs, rows[u64(k)], private, model.hot, width)

    store(errors, 0, odds)
    for lane in range(LANES):
        loss += math.log(errors[lane])
    return loss + math.log(2) * lane_sum(bits), predictions


@kernel
def compose(model: Model, means: np.ndarray) -> None:
    for word in range(len(means)):
        first, last = model.member_starts[word], model.member_starts[word + 1]
        _mean(model.inputs, model.members, first, last, model.width, means, word * model.width, word * model.width)
