"""An n-gram language model in use: its file, its losses, and its next-token logits."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numba
import numpy as np

from w2vrnn.compute.threads import per_thread, run_parts, share, thread_count
from w2vrnn.ngram import columns
from w2vrnn.ngram.columns import take
from w2vrnn.ngram.settings import MAX_ORDER
from w2vrnn.ngram.trie import Trie, WordGroup
from w2vrnn.ngram.walk import NO_INDEX, Work, make_index, walk
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.settings import UseSettings
from w2vrnn.storage.model_file import QUANTIZED, ModelFile, Stored
from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import SLICE
from w2vrnn.text.vocabulary import EOS, FIRST_WORD, UNK

TOKENS_PER_THREAD = 2000
NGRAMS_PER_TOKEN = 200  # the index is made once a text has one token for so many n-grams, which soon repays it


class _Index:
    """The trie's hash index, which follows from it and is made on demand."""

    def __init__(self) -> None:
        self.table, self.tokens = NO_INDEX, 0

    def expect(self, trie: Trie, tokens: int) -> None:
        self.tokens += tokens
        if self.table is NO_INDEX and self.tokens > max(trie.order_starts[-1] // NGRAMS_PER_TOKEN, 100_000):
            self.table = make_index(trie)


class NgramModel(LanguageModel):
    kind = "ngram"
    independent_lines = True

    def __init__(self, codec: Codec, trie: Trie, threads: int, details: dict[str, Any] | None = None) -> None:
        for column in trie:  # read-only, as when mapped from a file, so that one compiled kernel serves both
            for array in column if isinstance(column, tuple) else [column]:
                if isinstance(array, np.ndarray):
                    array.flags.writeable = False
        self.codec = codec
        self.trie = trie
        self.threads = threads
        self.details = details or {}
        self._index = _Index()

    def __reduce__(self) -> tuple[Any, ...]:
        return NgramModel, (self.codec, self.trie, self.threads, self.details)

    @per_thread
    def _walk(self) -> Callable[[np.ndarray, np.ndarray, np.ndarray], None]:
        """Without the search for its arguments' types, which takes longer than a short line."""
        trie, index, work = self.trie, self._index, Work.new(self.trie)
        examples = trie, NO_INDEX, NO_INDEX, self.start(1)[0], work, np.zeros(0, np.float32)
        compiled = walk.compile(tuple(map(numba.typeof, examples)))
        return lambda ids, contexts, losses: compiled(trie, index.table, ids, contexts, work, losses)

    @cached_property
    def _line_start(self) -> np.ndarray:
        return self._contexts_before(NO_INDEX, 0)

    def line_loss(self, ids: list[int]) -> float:
        """-ln p of one line's ids, the last of which is its end. It is `losses` without the cost of starting."""
        return sum(self._feed(self._line_start.copy(), ids).tolist())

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
            columns.restore(file, "last_words", total, np.int32),
            columns.restore(file, "log_probabilities", total, np.float32),
            columns.restore(file, "backoffs", contexts, np.float32),
            columns.restore(file, "children", contexts + 1, np.int32),
            starts,
        )
        if not trie.is_sound():
            raise file.damaged("its n-grams do not form a tree")
        return cls(codec, trie, threads, file.details())

    def used_with(self, use: UseSettings) -> "NgramModel":
        if not use.threads:
            return self
        other = NgramModel(self.codec, self.trie, thread_count(use.threads), self.details)
        other._index = self._index
        return other

    def stored(self) -> Stored:
        metadata, tensors = self.codec.stored(packs_counts=QUANTIZED in self.details)
        metadata |= {"order": self.trie.order, "ngrams": np.diff(self.trie.order_starts).tolist()}
        for name, column in self.trie._asdict().items():
            tensors |= columns.store(name, column)
        return metadata | self.details, tensors

    def frequencies(self) -> np.ndarray:
        """An ARPA file has no counts, so there the unigrams serve."""
        if self.codec.vocabulary.counts[FIRST_WORD:].any():
            return super().frequencies()
        return np.exp(take(self.trie.log_probabilities, slice(len(self.codec.vocabulary))), dtype=np.float64)

    def start(self, count: int) -> np.ndarray:
        return np.full((count, self.trie.order - 1), -1)

    def select(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return state[rows]

    def _feed(self, contexts: np.ndarray, ids: Sequence[int] | np.ndarray) -> np.ndarray:
        losses = np.empty(len(ids), np.float32)
        self._walk(np.ascontiguousarray(ids, np.int32), contexts, losses)
        return losses

    def advance(self, state: np.ndarray, ids: np.ndarray) -> np.ndarray:
        trie = self.trie
        logits = np.tile(take(trie.log_probabilities, slice(trie.order_starts[1])), (len(state), 1))
        for contexts, column, row in zip(state, ids.T, logits):
            self._feed(contexts, column)
            for context in contexts[contexts >= 0]:
                known = trie.extensions(context)
                row += take(trie.backoffs, context)
                row[take(trie.last_words, known)] = take(trie.log_probabilities, known)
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
        self._index.expect(self.trie, len(ids))
        for start in range(0, len(ids), SLICE):
            size = min(SLICE, len(ids) - start)
            parts = min(self.threads, size // TOKENS_PER_THREAD + 1)
            spans = [[start + end for end in share(size, part, parts)] for part in range(parts)]
            yield from run_parts(lambda part, spans=spans: self._stretch_losses(ids, *spans[part]), parts)  # type: ignore[misc]
