"""An n-gram language model in use: its file, its losses, and its next-token logits."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from w2vrnn.compute.threads import per_thread, run_parts, share, thread_count
from w2vrnn.ngram.settings import MAX_ORDER
from w2vrnn.ngram.trie import Trie, WordGroup, walk
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.settings import UseSettings
from w2vrnn.storage.model_file import ModelFile, Stored
from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import SLICE
from w2vrnn.text.vocabulary import EOS, FIRST_WORD, UNK

TOKENS_PER_THREAD, TOKENS_AT_ONCE = 2000, 256


class NgramModel(LanguageModel):
    kind = "ngram"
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

    def used_with(self, use: UseSettings) -> "NgramModel":
        return NgramModel(self.codec, self.trie, thread_count(use.threads), self.details) if use.threads else self

    def stored(self) -> Stored:
        metadata, tensors = self.codec.stored()
        metadata |= {"order": self.trie.order, "ngrams": np.diff(self.trie.order_starts).tolist()}
        return metadata | self.details, tensors | self.trie._asdict()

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
        walk(self.trie, np.ascontiguousarray(ids, np.int32), contexts, np.empty((4, TOKENS_AT_ONCE), np.int64), losses)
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
