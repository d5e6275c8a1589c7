"""word2vec's inner loop: a window moves over a chunk of text, and `update` is applied at each position.

Read `reference.py` first: it does the same in plain NumPy.
Matrices are flat, with rows of `width`, a multiple of LANES. Threads share weights, without locks.
"""

import math
from typing import NamedTuple

import numpy as np

from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import inline, kernel
from w2vrnn.compute.cpu.simd import (
    lane_sum,
    load,
    prefetch,
    prefetch_to_read,
    splat,
    store,
)
from w2vrnn.embeddings.word2vec.sampling import GROUP, SIGNS, SLOTS, u64
from w2vrnn.embeddings.word2vec.tables import Tables
from w2vrnn.embeddings.word2vec.update import LINE, add_to, learn, learn_one, logistic_errors, score, softmax_errors
from w2vrnn.text.vocabulary import EOS

WORDS_AHEAD = 2  # how early input rows are prefetched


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
        low = load(source, members[u64(first)] + d)
        high = load(source, members[u64(first)] + e)
        for k in range(first + 1, last):
            low = low + load(source, members[u64(k)] + d)
            high = high + load(source, members[u64(k)] + e)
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
        add_to(target, origin + d, change)
        store(ring, before + d, change)
    for k in range(first + 1, last):
        origin = members[u64(k)]
        for d in range(0, width, LANES):
            add_to(target, origin + d, load(ring, before + d))


@kernel
def train_chunk(model: Tables, space: Workspace, count: int, rate: np.float32) -> tuple[float, int]:
    """Trains on the `count` sampled positions. Returns the summed loss, and the number of predictions."""
    inputs, outputs, starts, width, window = model.inputs, model.outputs, model.member_starts, model.width, model.window
    kept, radii, group_starts, rows, signs, _, ring, places, errors, members, private_inputs, private = space
    half = len(ring) // 2
    mean, mask = half - width, half // width - 2
    loss, predictions, odds, bits = 0.0, 0, splat(1), splat(0)
    first_place = 1 if model.cbow else 0  # CBOW's mean comes before the context
    for at in range(-window, count + window + 1):
        merging = (at & (model.merge_every - 1)) == 0

        # The window moves on: one word's change goes back to its rows, and another's vector enters the ring.
        word = kept[u64(at - window - 1)] if at > window else EOS
        place = ((at - window - 1) & mask) * width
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
        word = kept[u64(at + window)] if at + window < count else EOS
        place = ((at + window) & mask) * width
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
                places[u64(first_place + context)] = (near & mask) * width
                context += 1
        if context == 0:
            continue
        size = 1 if model.cbow else context
        if model.cbow:
            places[0] = mean
            _mean(ring, places, 1, context + 1, width, ring, mean, mean + half)

        first = group_starts[u64(at)]
        groups = group_starts[u64(at + 1)] - group_starts[u64(at)]
        stride = (size + 1) // 2 * 2 * SLOTS
        for group in range(groups):
            score(ring, places, size, outputs, rows, (first + group) * GROUP, width, errors, group * stride)
        if model.softmax:
            loss += softmax_errors(errors, stride, size, len(starts) - 1, np.int64(kept[u64(at)]), rate)
        else:
            for group in range(groups):
                odds, bits = logistic_errors(
                    errors, group * stride, size, signs, (first + group) * SIGNS, rate, odds, bits
                )
        for group in range(groups):
            if size == 1:
                learn_one(ring, places[0], outputs, rows, (first + group) * GROUP, width, errors, group * stride)
            else:
                learn(ring, places, size, outputs, rows, (first + group) * GROUP, width, errors, group * stride)
        predictions += size
        if model.cbow:
            _spread(ring, places, 1, context + 1, width, ring, mean, mean + half)
        if merging:
            for k in range(first * GROUP, (first + groups) * GROUP):
                if rows[u64(k)] > private:
                    _merge(outputs, rows[u64(k)], private, model.hot, width)

    store(errors, 0, odds)
    for lane in range(LANES):
        loss += math.log(errors[lane])
    return loss + math.log(2) * lane_sum(bits), predictions


@kernel
def compose(model: Tables, means: np.ndarray) -> None:
    for word in range(len(means)):
        first, last = model.member_starts[word], model.member_starts[word + 1]
        _mean(model.inputs, model.members, first, last, model.width, means, word * model.width, word * model.width)
