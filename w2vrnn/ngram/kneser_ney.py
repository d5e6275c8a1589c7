"""Estimating an interpolated modified Kneser-Ney model (Chen and Goodman, 1998), as KenLM does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from w2vrnn import progress
from w2vrnn.compute.cpu.jit import kernel
from w2vrnn.compute.threads import run_parts, share
from w2vrnn.errors import W2vrnnError
from w2vrnn.ngram.trie import MAX_NGRAMS, Trie
from w2vrnn.text.vocabulary import EOS

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)


@dataclass
class Level:
    """The n-grams of one order, by context and then by last word. Indices count within an order."""

    last_words: np.ndarray
    counts: np.ndarray
    suffixes: np.ndarray
    """The n-gram without its first word."""
    context_starts: np.ndarray
    """Where each n-gram of the order below has its extensions."""


@kernel
def _sort_by_key(
    keys: np.ndarray, places: np.ndarray, cursors: np.ndarray, out: np.ndarray, low: int, high: int
) -> None:
    """A stable counting sort of the places whose key is from `low` to `high`."""
    for at in range(len(keys)):
        if low <= keys[at] < high:
            out[cursors[keys[at]]] = places[at]
            cursors[keys[at]] += 1


@kernel
def _tally(keys: np.ndarray, counts: np.ndarray) -> None:
    for key in keys:
        if key >= 0:
            counts[key] += 1


@kernel
def _number_runs(
    places: np.ndarray, words: np.ndarray, starts: np.ndarray, ending: np.ndarray, level: tuple[np.ndarray, ...]
) -> int:
    """Makes an n-gram of each run of one word after one context. `ending` moves from the order below to this one."""
    last_words, counts, suffixes = level
    size = first = 0
    for context in range(len(starts) - 1):
        last, starts[context] = starts[context + 1], size
        for at in range(first, last):
            if at == first or words[at] != words[at - 1]:
                last_words[size] = words[at]
                counts[size] = 0
                suffixes[size] = ending[places[at]]
                size += 1
            counts[size - 1] += 1
            ending[places[at]] = size - 1
        first = last
    starts[-1] = size
    return size


def _sorted_places(keys: np.ndarray, places: np.ndarray, size: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """`places` in order of their keys, less those with key -1; and where each key's places start."""
    starts = np.zeros(size + 1, np.int32)
    _tally(keys, starts[1:])
    np.cumsum(starts, out=starts)
    out, cursors = np.empty(starts[-1], np.int32), starts.copy()
    even = np.array([share(len(out), part, threads)[0] for part in range(threads)], np.int32)
    cuts = [*np.searchsorted(starts, even).tolist(), size]
    run_parts(lambda part: _sort_by_key(keys, places, cursors, out, cuts[part], cuts[part + 1]), threads)
    return out, starts


def _taken(array: np.ndarray, places: np.ndarray) -> np.ndarray:
    """array[places], without the 64-bit copy of `places` that NumPy would make."""
    out = np.empty(len(places), array.dtype)
    _take(array, places, out)
    return out


@kernel
def _take(array: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(places)):
        out[at] = array[places[at]]


def count_ngrams(ids: np.ndarray, words: int, order: int, threads: int) -> Iterator[Level]:
    """Places in the text are sorted by word once; sorting those stably by context then gives each order's n-grams."""
    by_word, starts = _sorted_places(ids, np.arange(len(ids), dtype=np.int32), words, threads)
    level = Level(
        np.arange(words, dtype=np.int32), np.diff(starts), np.zeros(words, np.int32), np.array([0, words], np.int32)
    )
    yield level
    ending = ids.copy()  # the n-gram that ends at each place
    for n in range(2, order + 1):
        contexts = np.roll(ending, 1)  # the text ends with a line end, which so comes to stand before it too
        if n > 2:
            contexts[np.roll(ids == EOS, 1)] = -1
        ending[contexts < 0] = -1
        keys = _taken(contexts, by_word)
        del contexts
        places, starts = _sorted_places(keys, by_word, len(level.counts), threads)
        del keys
        arrays = tuple(np.empty(len(places), np.int32) for _ in range(3))
        size = _number_runs(places, _taken(ids, places), starts, ending, arrays)
        level = Level(arrays[0][:size], arrays[1][:size], arrays[2][:size], starts)
        yield level


def discounts(counts: np.ndarray) -> tuple[float, ...] | None:
    """For counts of 1, 2, and 3 or more; None if the text is too small or too regular to estimate them."""
    n = [0, *(int(np.count_nonzero(counts == k)) for k in range(1, 5))]
    if not all(n[1:4]):
        return None
    y = n[1] / (n[1] + 2 * n[2])
    estimates = tuple(k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3))
    return estimates if all(0 < discount <= k for k, discount in enumerate(estimates, 1)) else None


@kernel
def _interpolate(
    starts: np.ndarray,
    counts: np.ndarray,
    suffixes: np.ndarray,
    cuts: np.ndarray,
    lower: np.ndarray,
    out: np.ndarray,
    spared: np.ndarray,
) -> None:
    """p(w | c) = (count - discount) / total + spared(c) * p(w | c without its first word)."""
    for context in range(len(starts) - 1):
        total = discounted = 0.0
        for at in range(starts[context], starts[context + 1]):
            total = total + counts[at]
            discounted = discounted + cuts[min(counts[at], 3)]
        spared[context] = discounted / total if total else 1
        for at in range(starts[context], starts[context + 1]):
            out[at] = (counts[at] - cuts[min(counts[at], 3)]) / total + discounted / total * lower[suffixes[at]]


def estimate(ids: np.ndarray, words: int, order: int, threads: int) -> Trie:
    """Each order is finished, and its working arrays freed, as soon as the next has been counted."""
    columns: list[list[np.ndarray]] = [[], [np.array([1 / words], np.float32)], [], []]
    last_words, probabilities, backoffs, children = columns
    starts = [0]
    levels = count_ngrams(ids, words, order, threads)
    fallen_back = []
    level: Level | None = next(levels)
    with progress.task("Counting", order, "orders") as task:
        while level:
            above = next(levels, None)
            if above:
                # Below the top, a count is the number of different words seen before; at a line's start there are none.
                continuations = np.zeros(len(level.counts), np.int32)
                _tally(above.suffixes, continuations)
                np.copyto(level.counts, continuations, where=continuations > 0)
                del continuations
            if (cuts := discounts(level.counts)) is None:
                fallen_back.append(len(starts))
            probabilities.append(np.empty(len(level.counts), np.float32))
            backoffs.append(np.empty(len(level.context_starts) - 1, np.float32))
            arrays = level.context_starts, level.counts, level.suffixes, np.array([0, *(cuts or FALLBACK_DISCOUNTS)])
            _interpolate(*arrays, probabilities[-2], probabilities[-1], backoffs[-1])
            if starts[-1] + len(level.counts) > MAX_NGRAMS:
                raise W2vrnnError(f"A model holds at most {MAX_NGRAMS:,} n-grams. Lower `order`, or set `max_vocab`.")
            level.context_starts += starts[-1]
            last_words.append(level.last_words)
            children.append(level.context_starts[:-1])
            starts.append(starts[-1] + len(level.counts))
            level = above
            del arrays
            task.advance(1)
    if fallen_back:
        progress.log.info(
            "Order %s took fixed discounts: the text is too small or regular to estimate them.",
            ", ".join(map(str, fallen_back)),
        )
    del probabilities[0], backoffs[0], children[0]  # those of the empty context
    backoffs.append(np.zeros(0, np.float32))
    children.append(np.array(starts[-1:], np.int32))
    joined = []
    while columns:
        joined.append(np.concatenate(columns[0]))
        columns.pop(0).clear()
    return Trie(
        joined[0], np.log(joined[1], out=joined[1]), np.log(joined[2], out=joined[2]), joined[3], np.array(starts)
    )
