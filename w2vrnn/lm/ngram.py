"""A back-off n-gram model, held as a trie in flat arrays."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from w2vrnn import storage
from w2vrnn.compute.jit import inline, kernel
from w2vrnn.compute.threads import per_thread, run_parts, share
from w2vrnn.drafts import FilePath
from w2vrnn.lm.model import LanguageModel
from w2vrnn.lm.settings import MAX_ORDER
from w2vrnn.storage import ModelFile
from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import SLICE
from w2vrnn.text.vocabulary import EOS, FIRST_WORD, UNK

KIND = "ngram"
MAX_NGRAMS = 2**31 - 2
TOKENS_PER_THREAD, TOKENS_AT_ONCE = 2000, 256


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
    count = 0
    for at in range(len(words)):
        active[count] = at
        count += sizes[at] > 1
    while count:
        remaining = 0
        for n in range(count):
            own = np.uint64(active[n])
            half = sizes[own] >> 1
            lows[own] += half * (last_words[np.uint64(lows[own] + half)] <= words[own])
            sizes[own] -= half
            active[remaining] = own
            remaining += sizes[own] > 1
        count = remaining


@kernel
def _walk(trie: Trie, ids: np.ndarray, contexts: np.ndarray, work: np.ndarray, losses: np.ndarray) -> None:
    """Scores `ids` after `contexts`, which holds the n-gram of each order that ends the text so far, or -1.

    It takes one order at a time over as many tokens as a row of `work` holds.
    """
    found, lows, sizes, active = work[0], work[1], work[2], work[3]
    for start in range(0, len(ids), len(found)):
        words, own = ids[start : start + len(found)], losses[start:]
        for at, word in enumerate(words):
            found[at], own[at] = word, -trie.log_probabilities[word]
        for order in range(len(contexts)):
            for at, word in enumerate(words):  # each n-gram becomes the next token's context
                context = contexts[order]
                contexts[order] = found[at] if order == 0 or word != EOS else -1
                lows[at] = sizes[at] = 0
                if context >= 0:
                    lows[at], sizes[at] = trie.children[context], trie.children[context + 1] - trie.children[context]
                    own[at] -= trie.backoffs[context]
            _search(trie.last_words, words, lows, sizes, active)
            for at, word in enumerate(words):
                found[at] = lows[at] if sizes[at] and trie.last_words[lows[at]] == word else -1
                if found[at] >= 0:
                    own[at] = -trie.log_probabilities[found[at]]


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


class NgramModel(LanguageModel):
    independent_lines = True

    def __init__(self, codec: Codec, trie: Trie, threads: int, details: dict[str, Any] | None = None) -> None:
        for array in trie:
            array.flags.writeable = False  # as when mapped from a file, so that one compiled kernel serves both
        self.codec = codec
        self.trie = trie
        self.threads = threads
        self.details = details or {}

    def __reduce__(self) -> tuple[Any, ...]:
        return NgramModel, (self.codec, self.trie, self.threads, self.details)

    @per_thread
    def _groups(self) -> dict[bytes, WordGroup]:
        """The last that was asked for, which remembers its sums."""
        return {}

    @classmethod
    def restore(cls, file: ModelFile, threads: int) -> "NgramModel":
        codec = Codec.restore(file)
        starts = file.tensor("order_starts", (None,), np.int64)
        if (
            not 2 <= len(starts) <= MAX_ORDER + 1
            or starts[:2].tolist() != [0, len(codec.vocabulary)]
            or (np.diff(starts) < 0).any()
        ):
            raise file.damaged("its orders do not fit its vocabulary")
        contexts, total = starts[-2:].tolist()
        trie = Trie(
            file.tensor("last_words", (total,), np.int32),
            file.weights("log_probabilities", (total,)),
            file.weights("backoffs", (contexts,)),
            file.tensor("children", (contexts + 1,), np.int32),
            starts,
        )
        if not trie.is_sound():
            raise file.damaged("its n-grams do not form a tree")
        return cls(codec, trie, threads, file.details())

    def save(self, path: FilePath, overwrite: bool = False) -> None:
        metadata, tensors = self.codec.stored()
        metadata |= {"order": self.trie.order, "ngrams": np.diff(self.trie.order_starts).tolist()}
        storage.save(path, KIND, metadata | self.details, tensors | self.trie._asdict(), overwrite)

    def frequencies(self) -> np.ndarray:
        """An ARPA file has no counts, so there the unigrams serve."""
        if self.codec.vocabulary.counts[FIRST_WORD:].any():
            return super().frequencies()
        return np.exp(self.trie.log_probabilities[: len(self.codec.vocabulary)], dtype=np.float64)

    def start(self, count: int) -> np.ndarray:
        return np.full((count, self.trie.order - 1), -1)

    def select(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return state[rows]

    def _feed(self, contexts: np.ndarray, ids: Sequence[int] | np.ndarray) -> np.ndarray:
        losses = np.empty(len(ids), np.float32)
        _walk(self.trie, np.ascontiguousarray(ids, np.int32), contexts, np.empty((4, TOKENS_AT_ONCE), np.int64), losses)
        return losses

    def advance(self, state: np.ndarray, ids: np.ndarray) -> np.ndarray:
        trie = self.trie
        logits = np.tile(trie.log_probabilities[: trie.order_starts[1]], (len(state), 1))
        for contexts, column, row in zip(state, ids.T, logits):
            self._feed(contexts, column)
            for context in contexts[contexts >= 0]:
                known = slice(*trie.children[context : context + 2])
                row += trie.backoffs[context]
                row[trie.last_words[known]] = trie.log_probabilities[known]
        return logits

    def _contexts_before(self, ids: np.ndarray, place: int) -> np.ndarray:
        contexts = self.start(1)[0]
        self._feed(contexts, [EOS, *ids[max(place - self.trie.order, 0) : place]])
        return contexts

    def _stretch_losses(self, ids: np.ndarray, first: int, last: int) -> np.ndarray:
        return self._feed(self._contexts_before(ids, first), ids[first:last])

    def losses(
        self, ids: np.ndarray, independent_lines: bool = False, as_unknown: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        if as_unknown is None:
            yield from self._losses(ids)
            return
        if (key := as_unknown.tobytes()) not in self._groups:
            self._groups.clear()
            self._groups[key] = WordGroup(self.trie, as_unknown)
        group, start = self._groups[key], 0
        for losses in self._losses(ids):
            for place in np.flatnonzero(ids[start : start + len(losses)] == UNK).tolist():
                contexts = self._contexts_before(ids, start + place)
                more = group.probability(tuple(contexts[contexts >= 0].tolist()))
                losses[place] = -np.logaddexp(-losses[place], math.log(max(more, 1e-300)))
            start += len(losses)
            yield losses

    def _losses(self, ids: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, len(ids), SLICE):
            size = min(SLICE, len(ids) - start)
            parts = min(self.threads, size // TOKENS_PER_THREAD + 1)
            spans = [[start + end for end in share(size, part, parts)] for part in range(parts)]
            yield from run_parts(lambda part, spans=spans: self._stretch_losses(ids, *spans[part]), parts)  # type: ignore[misc]
