"""N-grams as a trie in flat arrays, and the probabilities that backing off gives."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from w2vrnn.ngram.columns import Column, pieces, plain, take

MAX_NGRAMS = 2**31 - 2


class Trie(NamedTuple):
    """N-grams by order, then by context, then by last word; unigram i is word i. Logarithms are natural.

    EOS has two roles: predicted, it is `</s>`, and as a context it is `<s>`. The top order, last in the arrays, is
    no one's context, and so has neither back-offs nor children.
    """

    last_words: Column
    log_probabilities: Column
    backoffs: Column
    children: Column
    """N-gram i extends to those from children[i] to children[i + 1]."""
    order_starts: np.ndarray

    @property
    def order(self) -> int:
        return len(self.order_starts) - 1

    def is_sound(self) -> bool:
        """Whether every word is in the vocabulary, and each order's children are the next order."""
        return bool(
            all(piece.view(np.uint32).max() < self.order_starts[1] for piece in pieces(self.last_words))
            and (take(self.children, self.order_starts[:-1]) == self.order_starts[1:]).all()
            and all((piece[:-1] <= piece[1:]).all() for piece in pieces(self.children, overlap=1))
        )

    def unpacked(self) -> "Trie":
        return Trie(*map(plain, self))

    def extensions(self, context: int) -> slice:
        """Where the n-grams are that add one word to this one."""
        return slice(*take(self.children, slice(context, context + 2)).tolist())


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
            return float(np.exp(take(trie.log_probabilities, self.words), dtype=np.float64).sum())
        shorter, context = contexts[:-1], contexts[-1]
        span = trie.extensions(context)
        words = take(trie.last_words, span)
        listed = np.flatnonzero(self.is_member[words])
        unlisted = self.probability(shorter)
        if len(listed):
            unlisted -= np.exp(self._log_probabilities(shorter, words[listed])).sum()
        here = np.exp(take(trie.log_probabilities, span.start + listed), dtype=np.float64).sum()
        return float(here + math.exp(take(trie.backoffs, context)) * max(unlisted, 0))

    def _log_probabilities(self, contexts: tuple[int, ...], words: np.ndarray) -> np.ndarray:
        trie = self.trie
        result = take(trie.log_probabilities, words).astype(np.float64)
        for context in contexts:
            span = trie.extensions(context)
            result += take(trie.backoffs, context)
            if len(listed := take(trie.last_words, span)):
                places = np.minimum(np.searchsorted(listed, words), len(listed) - 1)
                result = np.where(listed[places] == words, take(trie.log_probabilities, span.start + places), result)
        return result
