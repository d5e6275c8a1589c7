"""A text of ids as its lines or its sentences, each with a hash by which its copies are found."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import SLICE, IdStore, slices
from w2vrnn.text.vocabulary import EOS, UNK, Vocabulary

SHORT_BYTES = 24
LONG_PIECE, LEAST_PIECE, CUT_CONTEXT = 256, 32, 8  # tokens
CUT_BITS = 6
SENTENCE_ENDS = tuple(".!?…。！？")
HASH_BASE = 0x9E3779B97F4A7C15
IGNORED = -1


def is_short(texts: Sequence[str]) -> np.ndarray:
    return np.array([len(text.encode(errors="replace")) <= SHORT_BYTES for text in texts], bool)


def _powers(base: int, count: int) -> np.ndarray:
    return np.cumprod(np.full(count, base, np.uint64))


class RunHashes:
    """A 64-bit polynomial hash of any run of the values, from their prefix sums."""

    def __init__(self, values: np.ndarray) -> None:
        mixed = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(HASH_BASE)
        mixed ^= mixed >> np.uint64(29)
        self.sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed * _powers(HASH_BASE, len(values)))])
        self.inverse_powers = _powers(pow(HASH_BASE, -1, 2**64), len(values) + 1)

    def __call__(self, starts: np.ndarray | slice, stops: np.ndarray | slice) -> np.ndarray:
        return (self.sums[stops] - self.sums[starts]) * self.inverse_powers[starts]


@lru_cache(1)
def _token_kinds(vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    """For each id: a number that ignores case, or IGNORED for spaces and punctuation; and if it ends a sentence."""
    numbers: dict[str, int] = {}
    folded = np.array([numbers.setdefault(word.casefold(), len(numbers)) for word in vocabulary.words], np.int32)
    for place, word in enumerate(vocabulary.words):
        if not word.isalnum() and all(each.isspace() or unicodedata.category(each)[0] == "P" for each in word):
            folded[place] = IGNORED
    folded[[EOS, UNK]] = IGNORED, len(numbers)
    return folded, np.array([word.endswith(SENTENCE_ENDS) for word in vocabulary.words])


def _further_cuts(bounds: np.ndarray, hashes: RunHashes) -> np.ndarray:
    """Inside long pieces, wherever the last few tokens have a hash that starts with zeros. So copies are cut alike."""
    if np.diff(bounds).max() <= LONG_PIECE:
        return bounds[:0]
    contexts = hashes(slice(0, bounds[-1] - CUT_CONTEXT), slice(CUT_CONTEXT, bounds[-1]))
    cuts = CUT_CONTEXT + np.flatnonzero((contexts >> np.uint64(64 - CUT_BITS)) == 0)
    piece = np.searchsorted(bounds, cuts, side="right") - 1
    start, stop = bounds[piece], bounds[piece + 1]
    room = np.minimum(np.diff(cuts, prepend=0), np.minimum(cuts - start, stop - cuts))
    return cuts[(stop - start > LONG_PIECE) & (room >= LEAST_PIECE)]


class Pieces:
    """Piece i is ids[bounds[i]:bounds[i + 1]]. Copies have equal `keys`, whatever their case and punctuation."""

    def __init__(self, ids: np.ndarray, codec: Codec, by_sentence: bool) -> None:
        self.ids, self.codec, self.by_sentence = ids, codec, by_sentence
        # An IdStore moves to disk as it grows. It holds 32-bit numbers, so each of these takes two.
        bounds, keys, start = IdStore([np.zeros(2, np.int32)]), IdStore(), 0
        while start < len(ids):
            ends, hashes = self._cut(ids[start : start + SLICE], is_last=start + SLICE >= len(ids))
            keys.append(hashes.view(np.int32))
            bounds.append((start + ends).astype(np.int64).view(np.int32))
            start += int(ends[-1])
        self.bounds, self.keys = bounds.array().view(np.int64), keys.array().view(np.int64)

    def _cut(self, ids: np.ndarray, is_last: bool) -> tuple[np.ndarray, np.ndarray]:
        """Where each whole piece of a part of the text ends, and its hash."""
        folded, ends_sentence = _token_kinds(self.codec.vocabulary)
        numbers = folded.take(ids)
        places = np.append(np.flatnonzero(numbers != IGNORED), len(ids))  # of the words, which alone are hashed
        hashes = RunHashes(numbers[places[:-1]])
        if self.by_sentence:  # each ends where the next word starts
            ends = places[np.searchsorted(places, np.flatnonzero(ends_sentence.take(ids)) + 1)]
        else:
            ends = np.flatnonzero(ids == EOS) + 1
        word_bounds = np.concatenate([[0], np.searchsorted(places, ends), [len(places) - 1]])
        ends = np.union1d(ends, places[_further_cuts(word_bounds, hashes)])
        if is_last or not len(ends):
            ends = np.union1d(ends, [len(ids)])
        word_ends = np.searchsorted(places, ends)
        return ends, hashes(np.concatenate([[0], word_ends[:-1]]), word_ends)

    def __getitem__(self, place: int) -> np.ndarray:
        return self.ids[self.bounds[place] : self.bounds[place + 1]]

    def copies(self, keys: np.ndarray) -> np.ndarray:
        """How often each of these pieces occurs."""
        distinct, places = np.unique(keys, return_inverse=True)
        counts = np.zeros(len(distinct), np.int64)
        for part in slices(self.keys):
            counts += np.bincount(np.searchsorted(distinct, part[np.isin(part, distinct)]), minlength=len(distinct))
        return counts[places]

    def sizes(self, places: np.ndarray) -> np.ndarray:
        return self.bounds[places + 1] - self.bounds[places]

    def are_short(self, places: np.ndarray) -> np.ndarray:
        words, gap = self.codec.vocabulary.words, "" if self.codec.tokenizer.name == "char" else " "
        short = np.zeros(len(places), bool)
        few_tokens = self.sizes(places) <= SHORT_BYTES + 1
        pieces = (self[place].tolist() for place in places[few_tokens])
        short[few_tokens] = is_short([gap.join(words[n] for n in piece if n != EOS) for piece in pieces])
        return short

    def without(self, places: np.ndarray, keys: np.ndarray) -> Iterator[np.ndarray]:
        """The text less the pieces at `places`, and less all that have one of `keys`."""
        start = 0
        for first in range(0, len(self.keys), SLICE):
            some = self.keys[first : first + SLICE]
            inside = places[(first <= places) & (places < first + SLICE)]
            for place in np.union1d(first + np.flatnonzero(np.isin(some, keys)), inside).tolist():
                yield from slices(self.ids[start : self.bounds[place]])
                start = int(self.bounds[place + 1])
        yield from slices(self.ids[start:])
