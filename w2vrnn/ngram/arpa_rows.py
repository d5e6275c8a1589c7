"""An ARPA file's rows of n-grams as bytes, written by a kernel."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from w2vrnn.compute.cpu.jit import helper, kernel
from w2vrnn.compute.threads import run_parts
from w2vrnn.ngram.trie import Trie
from w2vrnn.text.vocabulary import EOS

LN_10 = math.log(10)
BYTES_AT_ONCE, LONGEST_NUMBER = 1 << 23, 32
TAB, LF, SPACE, MINUS, POINT, ZERO = b"\t\n -.0"
u64 = np.uint64  # an unsigned index spares Numba's test for a negative one


class Names(NamedTuple):
    """Word i is text[starts[i] : starts[i + 1]]. After the vocabulary comes `<s>`."""

    text: np.ndarray
    starts: np.ndarray


@helper
def _put_number(value: float, out: np.ndarray, at: int) -> int:
    """To eight digits, which is all that a float32 holds. Returns where it ends."""
    size, decimals = abs(value) * 1e7, 7
    while 0 < size < 1e7 and decimals < 15:
        size *= 10
        decimals += 1
    digits = u64(size + 0.5)
    while decimals > 0 and digits % u64(10) == 0:
        digits //= u64(10)
        decimals -= 1
    if value < 0 and digits > 0:
        out[u64(at)] = MINUS
        at += 1
    count, bound = 1, u64(10)
    while count <= decimals or bound <= digits:
        count += 1
        bound *= u64(10)
    end = at + count + (1 if decimals else 0)
    for place in range(end - 1, at - 1, -1):
        if decimals and place == end - 1 - decimals:
            out[u64(place)] = POINT
        else:
            out[u64(place)] = u64(ZERO) + digits % u64(10)
            digits //= u64(10)
    return end


@kernel
def _put_rows(trie: Trie, names: Names, path: np.ndarray, stop: int, out: np.ndarray) -> int:
    """Writes the n-grams from path[-1] up to `stop`, and returns the length. `path` holds the first one's prefixes."""
    order, at = len(path), 0
    for ngram in range(path[order - 1], stop):
        path[order - 1] = ngram
        for level in range(order - 2, -1, -1):
            while trie.children[path[level] + 1] <= path[level + 1]:
                path[level] += 1
        at = _put_number(trie.log_probabilities[ngram] / LN_10, out, at)
        for level in range(order):
            word = np.int64(trie.last_words[path[level]])
            if word == EOS and level < order - 1:
                word = len(names.starts) - 2
            out[u64(at)] = SPACE if level else TAB
            at += 1
            for letter in range(names.starts[u64(word)], names.starts[u64(word + 1)]):
                out[u64(at)] = names.text[u64(letter)]
                at += 1
        if ngram < len(trie.backoffs):
            out[u64(at)] = TAB
            at = _put_number(0.0 if trie.last_words[ngram] == EOS else trie.backoffs[ngram] / LN_10, out, at + 1)
        out[u64(at)] = LF
        at += 1
    return at


class Rows:
    def __init__(self, trie: Trie, words: Sequence[str], threads: int) -> None:
        """`words` start with `</s>`."""
        spellings = [word.encode() for word in (*words, "<s>")]
        lengths = np.array([0, *map(len, spellings)])
        self.trie, self.names = trie, Names(np.frombuffer(b"".join(spellings), np.uint8), lengths.cumsum())
        longest_row = trie.order * (int(lengths.max()) + 1) + 2 * LONGEST_NUMBER
        self.at_once = BYTES_AT_ONCE // longest_row + 1
        self.buffers = np.empty((threads, self.at_once * longest_row), np.uint8)

    def of_order(self, order: int) -> Iterator[memoryview]:
        """Each piece lasts until the next is asked for."""
        first, last = self.trie.order_starts[order - 1 : order + 1].tolist()
        for start in range(first, last, self.at_once * len(self.buffers)):
            starts = range(start, last, self.at_once)[: len(self.buffers)]
            yield from run_parts(partial(self._piece, order, starts, last), len(starts))

    def _piece(self, order: int, starts: range, last: int, part: int) -> memoryview:
        path = np.full(order, starts[part], np.int64)
        for level in range(order - 2, -1, -1):
            path[level] = np.searchsorted(self.trie.children, np.int32(path[level + 1]), side="right") - 1
        length = _put_rows(self.trie, self.names, path, min(starts[part] + self.at_once, last), self.buffers[part])
        return self.buffers[part, :length].data
