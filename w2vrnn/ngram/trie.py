"""N-grams as a trie in flat arrays, and the probabilities that backing off gives."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from w2vrnn.compute.cpu.jit import inline, kernel
from w2vrnn.text.vocabulary import EOS

MAX_NGRAMS = 2**31 - 2


class Trie(NamedTuple):
    """N-grams by order, then by context, then by last word; unigram i is word i. Logarithms are natural.

    EOS has two roles: predicted, it is `</s>`, and as a context it is `<s>`. The top order, last in the arrays, is
    no one's context, and so has neither back-offs nor children.
    """

    last_words: np.ndarray
    log_probabilities: np.ndarray
    backoffs: np.ndarray
    children: np.ndarray
    """N-gram i extends to those from children[i] to children[i + 1]."""
    order_starts: np.ndarray

    @property
    def order(self) -> int:
        return len(self.order_starts) - 1

    def is_sound(self) -> bool:
        """Whether every word is in the vocabulary, and each order's children are the next order."""
        return bool(
            self.last_words.view(np.uint32).max() < self.order_starts[1]
            and (self.children[self.order_starts[:-1]] == self.order_starts[1:]).all()
            and (self.children[:-1] <= self.children[1:]).all()
        )


@inline
def _search(last_words: np.ndarray, words: np.ndarray, lows: np.ndarray, sizes: np.ndarray, active: np.ndarray) -> None:
    """Narrows each word's range to one place, by binary searches in step, which so wait for memory together."""
    # Comparisons count as numbers here, since no CPU could predict these branches.
    count = 0
    for at in range(len(words)):
        active[count] = at
        count += sizes[at] > 1
    while count:
        remaining = 0
        for n in range(count):
            query = np.uint64(active[n])
            half = sizes[query] >> 1
            lows[query] += half * (last_words[np.uint64(lows[query] + half)] <= words[query])
            sizes[query] -= half
            active[remaining] = query
            remaining += sizes[query] > 1
        count = remaining


@kernel
def walk(trie: Trie, ids: np.ndarray, contexts: np.ndarray, work: np.ndarray, losses: np.ndarray) -> None:
    """Scores `ids` after `contexts`, which holds the n-gram of each order that ends the text so far, or -1.

    It takes one order at a time over as many tokens as a row of `work` holds.
    """
    found, lows, sizes, active = work[0], work[1], work[2], work[3]
    for start in range(0, len(ids), len(found)):
        words, part_losses = ids[start : start + len(found)], losses[start:]
        for at, word in enumerate(words):
            found[at], part_losses[at] = word, -trie.log_probabilities[word]
        for order in range(len(contexts)):
            for at, word in enumerate(words):  # each n-gram becomes the next token's context
                context = contexts[order]
                contexts[order] = found[at] if order == 0 or word != EOS else -1
                lows[at] = sizes[at] = 0
                if context >= 0:
                    lows[at], sizes[at] = trie.children[context], trie.children[context + 1] - trie.children[context]
                    part_losses[at] -= trie.backoffs[context]
            _search(trie.last_words, words, lows, sizes, active)
            for at, word in enumerate(words):
                found[at] = lows[at] if sizes[at] and trie.last_words[lows[at]] == word else -1
                if found[at] >= 0:
                    part_losses[at] = -trie.log_probabilities[found[at]]


class WordGroup:
    """The probability that the next token is any of some `words`, without going through the whole vocabulary."""

    def __init__(self, trie: Trie, words: np.ndarray) -> None:
        self.trie, self.words = trie, words
        self.is_member = np.zeros(trie.order_starts[1], bool)
        self.is_member[words] = True
        self.probability = lru_cache(1 << 16)(self._probability)

    def _probability(self, contexts: tuple[int, ...]) -> float:
        """`contexts` are the n-grams that end the text, shortest first. Unlisted members share the back-off."""
        trie = self.trie
        if not contexts:
            return float(np.exp(trie.log_probabilities[self.words], dtype=np.float64).sum())
        shorter, context = contexts[:-1], contexts[-1]
        first, last = trie.children[context : context + 2]
        listed = first + np.flatnonzero(self.is_member[trie.last_words[first:last]])
        unlisted = self.probability(shorter)
        if len(listed):
            unlisted -= np.exp(self._log_probabilities(shorter, trie.last_words[listed])).sum()
        here = np.exp(trie.log_probabilities[listed], dtype=np.float64).sum()
        return float(here + math.exp(trie.backoffs[context]) * max(unlisted, 0))

    def _log_probabilities(self, contexts: tuple[int, ...], words: np.ndarray) -> np.ndarray:
        trie = self.trie
        result = trie.log_probabilities[words].astype(np.float64)
        for context in contexts:
            first, last = trie.children[context : context + 2]
            result += trie.backoffs[context]
            if first < last:
                places = np.minimum(first + np.searchsorted(trie.last_words[first:last], words), last - 1)
                result = np.where(trie.last_words[places] == words, trie.log_probabilities[places], result)
        return result
