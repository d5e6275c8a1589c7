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
    splat,
    split_float,
    store,
    store_lane_sums,
)
from w2vrnn.embeddings.tables import HIERARCHICAL, NEGATIVE_SAMPLING, SOFTMAX, Model
from w2vrnn.text.vocabulary import EOS

GROUP, SLOTS = 6, 8  # output rows that are handled together, and the room that one input's scores against them take
SIGNS = 2 * SLOTS
LINE = 16
LOOK_AHEAD = 2
u64 = np.uint64


class Workspace(NamedTuple):
    """One thread's own arrays."""

    kept: np.ndarray
    """The chunk after subsampling."""
    noise: np.ndarray
    ring: np.ndarray
    """The window's input vectors, then the same as they were on entering it. CBOW's mean takes one more place."""
    places: np.ndarray
    """Where in `ring` the current inputs are."""
    rows: np.ndarray
    """Where in the model's `outputs` the current output rows are."""
    signs: np.ndarray
    """For each group of rows, twice over: 1 for a right answer, -1 for a wrong one, 0 for an unused place."""
    errors: np.ndarray
    uses: np.ndarray
    """How often each hot row's copy has changed since it was merged."""
    due: np.ndarray
    private: int
    """Where this thread's part of `outputs` starts: a spare row, the hot rows' copies, and those as last merged."""


@inline
def _next(state: np.uint64) -> tuple[np.uint64, int, int]:
    """A linear congruential step: the new state, 32 random bits, and 24 more."""
    state = state * u64(6364136223846793005) + u64(1442695040888963407)
    return state, np.int64(state >> u64(32)), np.int64(state >> u64(8)) & 0xFFFFFF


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
def _add(array: np.ndarray, at: int, change: Vector) -> None:
    store(array, at, load(array, at) + change)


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
def _merge(outputs: np.ndarray, row: int, private: int, hot: int, width: int) -> None:
    """Adds what this thread's copy of a hot row has learned to the shared row, and takes up the others' changes."""
    copy = private + (1 + row) * width
    for d in range(0, width, LANES):
        merged = load(outputs, row * width + d) + (load(outputs, copy + d) - load(outputs, copy + hot * width + d))
        store(outputs, row * width + d, merged)
        store(outputs, copy + d, merged)
        store(outputs, copy + hot * width + d, merged)


@kernel
def merge_hot_rows(model: Model, private: int) -> None:
    for row in range(model.hot):
        _merge(model.outputs, row, private, model.hot, model.width)


@inline
def _fetch(array: np.ndarray, at: int, width: int) -> None:
    for d in range(0, width + LANES % LINE, LINE):
        prefetch(array, at + d)


@inline
def _mean(inputs: np.ndarray, members: np.ndarray, first: int, last: int, d: int) -> Vector:
    total = splat(0)
    for k in range(first, last):
        total += load(inputs, members[u64(k)] + d)
    return total * (np.float32(1) / np.float32(last - first))


@inline
def _enter(
    inputs: np.ndarray, members: np.ndarray, first: int, last: int, width: int, ring: np.ndarray, place: int
) -> None:
    """Puts the mean of some rows into the ring, with a copy from which to tell the change later."""
    for d in range(0, width, LANES):
        mean = _mean(inputs, members, first, last, d) if last - first > 1 else load(inputs, members[u64(first)] + d)
        store(ring, place + d, mean)
        store(ring, place + d + len(ring) // 2, mean)


@inline
def _leave(
    inputs: np.ndarray, members: np.ndarray, first: int, last: int, width: int, ring: np.ndarray, place: int
) -> None:
    """Gives each of the rows the undivided change of their mean."""
    for k in range(first, last):
        origin = members[u64(k)]
        for d in range(0, width, LANES):
            _add(inputs, origin + d, load(ring, place + d) - load(ring, place + d + len(ring) // 2))


@kernel
def train_chunk(
    ids: np.ndarray, model: Model, space: Workspace, rate: np.float32, state: np.uint64
) -> tuple[float, int]:
    """Trains on consecutive ids. Returns the summed loss, and the number of predictions."""
    inputs, outputs, starts, members, width, window = (
        model.inputs,
        model.outputs,
        model.member_starts,
        model.members,
        model.width,
        model.window,
    )
    kept, noise, ring, places, rows, signs, errors, uses, due, private = space
    negatives, hot = model.negatives, model.hot

    count = 0
    for word in ids:
        state, draw, _ = _next(state)
        kept[u64(count)] = word
        count += draw < model.keep[u64(word)]
    for n in range((count + LOOK_AHEAD) * negatives):
        state, draw, coin = _next(state)
        slot = draw * (len(model.alias) // 2) >> 32
        other = model.alias[u64(2 * slot + 1)]
        noise[n] = slot if coin < model.alias[u64(2 * slot)] else other

    mask = len(ring) // (2 * width) - 2
    mean = (mask + 1) * width
    loss, predictions, odds, bits = 0.0, 0, splat(1), splat(0)
    for at in range(-window, count + window + 1):
        # The window moves on by one word.
        word = kept[u64(at - window - 1)] if at > window else EOS
        if word != EOS:
            _leave(
                inputs, members, starts[u64(word)], starts[u64(word + 1)], width, ring, (at - window - 1 & mask) * width
            )
        if at + window + 3 * LOOK_AHEAD < count:
            prefetch(starts, kept[u64(at + window + 3 * LOOK_AHEAD)])
            prefetch(members, starts[u64(kept[u64(at + window + 2 * LOOK_AHEAD)])])
            word = kept[u64(at + window + LOOK_AHEAD)]
            for k in range(starts[u64(word)], starts[u64(word + 1)]):
                _fetch(inputs, members[u64(k)], width)
        word = kept[u64(at + window)] if at + window < count else EOS
        if word != EOS:
            _enter(inputs, members, starts[u64(word)], starts[u64(word + 1)], width, ring, (at + window & mask) * width)
        centre = kept[u64(at)] if 0 <= at < count else EOS
        if centre == EOS:
            continue

        # The context: up to a random radius on each side, within the line.
        state, draw, _ = _next(state)
        radius, context = 1 + (draw * window >> 32), 0
        for step in -1, 1:
            for near in range(at + step, min(max(at + step * (radius + 1), -1), count), step):
                if kept[u64(near)] == EOS:
                    break
                context += 1
                places[u64(context - 1 + model.cbow)] = (near & mask) * width
        if context == 0:
            continue
        size = 1 if model.cbow else context
        if model.cbow:
            places[0] = mean
            _enter(ring, places, 1, context + 1, width, ring, mean)

        # The output rows.
        coming = kept[u64(min(at + LOOK_AHEAD, count - 1))]
        first = model.path_starts[u64(centre)] if model.loss == HIERARCHICAL else 0
        total = 1 + negatives if model.loss == NEGATIVE_SAMPLING else len(model.keep)
        if model.loss == HIERARCHICAL:
            total = model.path_starts[u64(centre + 1)] - first
            for k in range(model.path_starts[u64(coming)] + GROUP, model.path_starts[u64(coming + 1)]):
                _fetch(outputs, (model.paths[u64(k)] >> 1) * width, width)
        groups, merges = (total + GROUP - 1) // GROUP, 0
        for group in range(groups):
            for slot in range(GROUP):
                k = group * GROUP + slot
                row, sign = k, 1
                if k >= total:
                    row, sign = -1, 0
                elif model.loss == NEGATIVE_SAMPLING:
                    row = centre if k == 0 else noise[u64(at * negatives + k - 1)]
                    sign = 1 if k == 0 else 0 if row == centre else -1
                    _fetch(
                        outputs,
                        (coming if k == 0 else noise[u64((at + LOOK_AHEAD) * negatives + k - 1)]) * width,
                        width,
                    )
                elif model.loss == HIERARCHICAL:
                    row, sign = model.paths[u64(first + k)] >> 1, (model.paths[u64(first + k)] & 1) * 2 - 1
                rows[u64(k)] = private + (1 + row) * width if row < hot else row * width
                signs[u64(group * SIGNS + slot)] = sign
                if LANES > SLOTS:
                    signs[u64(group * SIGNS + SLOTS + slot)] = sign
                if hot:
                    tally = u64(min(row, hot) + 1)
                    uses[tally] += 1
                    due[u64(merges)] = row
                    merges += (uses[tally] & model.merge_every - 1 == 0) & (row >= 0) & (row < hot)

        stride = (size + 1) // 2 * SIGNS
        for group in range(groups):
            _score(ring, places, size, outputs, rows, group * GROUP, width, errors, group * stride)
        if model.loss == SOFTMAX:
            loss += _softmax_errors(errors, stride, size, total, np.int64(centre), rate)
        else:
            for group in range(groups):
                odds, bits = _logistic_errors(errors, group * stride, size, signs, group * SIGNS, rate, odds, bits)
        for group in range(groups):
            _learn(ring, places, size, outputs, rows, group * GROUP, width, errors, group * stride)
        predictions += size
        if model.cbow:
            _leave(ring, places, 1, context + 1, width, ring, mean)
        for k in range(merges):
            _merge(outputs, due[u64(k)], private, hot, width)

    store(errors, 0, odds)
    for lane in range(LANES):
        loss += math.log(errors[lane])
    return loss + math.log(2) * lane_sum(bits), predictions


@kernel
def compose(model: Model, means: np.ndarray) -> None:
    for word in range(len(means)):
        first, last = model.member_starts[word], model.member_starts[word + 1]
        for d in range(0, model.width, LANES):
            store(means, word * model.width + d, _mean(model.inputs, model.members, first, last, d))
