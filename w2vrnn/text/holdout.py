"""What held-out data may share with training data. One rule serves running text and separate examples.

A line that is held out takes all its copies with it. A common line stays in training, since a model that never saw it
would be the worse for that. If it is short, as "Yes." is, new text has it too, and so it may also be in validation.
Data that a user gives for validation or testing is never altered, but a large overlap is reported.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from w2vrnn.progress import log
from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import SLICE, IdStore, slices
from w2vrnn.text.vocabulary import EOS

SHARE, SHARE_WITH_COPIES = 0.05, 0.12
MOST_TOKENS, LEAST_TOKENS = 100_000, 1000  # to hold out, and to hold any out of
MOST_EXAMPLES, LEAST_EXAMPLES = 3000, 100
LONGEST_BLOCK = 1000
COMMON = 4  # times as many copies as the typical line has
SHORT_BYTES = 24
LARGE_OVERLAP = 0.2

LONG_LINE, LEAST_PIECE, CUT_BITS, CUT_CONTEXT = 256, 32, 6, 8  # in tokens, but for the bits
HASH_BASE = 0x9E3779B97F4A7C15


def _typical(copies: np.ndarray) -> float:
    return max(float(np.median(copies)), 1)


def _is_common(copies: np.ndarray) -> np.ndarray:
    return copies >= COMMON * _typical(copies)


class Choice(NamedTuple):
    """For each candidate."""

    validates: np.ndarray
    takes_copies: np.ndarray


def choose(keys: np.ndarray, copies: np.ndarray, sizes: np.ndarray, short: np.ndarray, total: int) -> Choice:
    """Applies the rule to candidates in random order, out of data of size `total`. Equal ones have equal `keys`."""
    first = np.zeros(len(keys), bool)
    first[np.unique(keys, return_index=True)[1]] = True
    common = copies >= COMMON * _typical(copies[first])
    takes_copies = first & ~common
    room_left = np.cumsum(np.where(takes_copies, copies * sizes, 0)) <= SHARE_WITH_COPIES * total
    return Choice((takes_copies | (common & short)) & room_left, takes_copies & room_left)


def copied_share(copies: np.ndarray, sizes: np.ndarray, short: np.ndarray) -> float:
    """Of data whose lines have this many `copies` in the training data."""
    return float(sizes[(copies > 0) & ~(_is_common(copies) & short)].sum() / sizes.sum())


def report_overlap(share: float, role: str) -> None:
    if share >= LARGE_OVERLAP:
        log.warning(
            "%.0f%% of the %s data is also in the training data, so its figures will look better than new data's.",
            100 * share,
            role,
        )


def report_none(what: str) -> None:
    log.warning("There is too little different %s to hold any out, so there is no validation figure.", what)


# Separate examples.


def _key(text: str) -> str:
    """Texts are copies whatever their case, spacing and last punctuation."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip(" .!?~")


def _is_short(keys: Sequence[str]) -> np.ndarray:
    return np.array([len(key.encode(errors="replace")) <= SHORT_BYTES for key in keys], bool)


def example_count(total: int) -> int:
    return min(int(total * SHARE), MOST_EXAMPLES)


def split_examples(texts: Sequence[str], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows for training, and rows for validation, of which there may be none."""
    numbers: dict[str, int] = {}
    groups = np.array([numbers.setdefault(_key(text), len(numbers)) for text in texts])
    rows = np.arange(len(texts))
    if len(numbers) < LEAST_EXAMPLES:
        return rows, rows[:0]
    drawn = np.random.default_rng(seed).permutation(len(texts))[: example_count(len(texts))]
    short = _is_short([_key(texts[row]) for row in drawn])
    choice = choose(groups[drawn], np.bincount(groups)[groups[drawn]], np.ones(len(drawn)), short, len(texts))
    if not choice.takes_copies.any():
        return rows, rows[:0]
    valid = np.sort(drawn[choice.validates])
    return rows[~(np.isin(groups, groups[drawn[choice.takes_copies]]) | np.isin(rows, valid))], valid


def examples_overlap(train: Sequence[str], other: Sequence[str]) -> float:
    counts, keys = Counter(map(_key, train)), list(map(_key, other))
    return copied_share(np.array([counts[key] for key in keys]), np.ones(len(keys)), _is_short(keys))


# Running text.


class RunHashes:
    """A 64-bit polynomial hash of any run of the values, from their prefix sums."""

    def __init__(self, values: np.ndarray) -> None:
        powers, self.inverse_powers = (
            np.cumprod(np.full(len(values), base, np.uint64)) for base in (HASH_BASE, pow(HASH_BASE, -1, 2**64))
        )
        mixed = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(HASH_BASE)
        mixed ^= mixed >> np.uint64(29)
        self.sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed * powers)])

    def __call__(self, starts: np.ndarray | slice, stops: np.ndarray | slice) -> np.ndarray:
        return (self.sums[stops] - self.sums[starts]) * self.inverse_powers[starts]


def _piece_ends(ids: np.ndarray, hashes: RunHashes) -> np.ndarray:
    """After each line; and in a long line, wherever the last few tokens have a hash that starts with zeros."""
    bounds = np.concatenate([[0], np.flatnonzero(ids == EOS) + 1, [len(ids)]])
    if np.diff(bounds).max() <= LONG_LINE:
        return bounds[1:-1]
    contexts = hashes(slice(0, len(ids) - CUT_CONTEXT), slice(CUT_CONTEXT, len(ids)))
    cuts = CUT_CONTEXT + np.flatnonzero(contexts >> np.uint64(64 - CUT_BITS) == 0)
    line = np.searchsorted(bounds, cuts, side="right") - 1
    start, stop = bounds[line], bounds[line + 1]
    room = np.minimum(np.diff(cuts, prepend=0), np.minimum(cuts - start, stop - cuts))
    return np.union1d(bounds[1:-1], cuts[(stop - start > LONG_LINE) & (room >= LEAST_PIECE)])


class Pieces:
    """A text as its lines. Long lines are cut further, at places that follow from their words, so copies cut alike."""

    def __init__(self, ids: np.ndarray, codec: Codec) -> None:
        self.ids, self.codec = ids, codec
        bounds, keys, start = IdStore([np.zeros(2, np.int32)]), IdStore(), 0
        while start < len(ids):
            part = ids[start : start + SLICE]
            hashes = RunHashes(part)
            ends = _piece_ends(part, hashes)
            if not len(ends) or start + len(part) == len(ids):
                ends = np.union1d(ends, [len(part)])
            keys.append(hashes(np.concatenate([[0], ends[:-1]]), ends).view(np.int32))
            bounds.append((start + ends).astype(np.int64).view(np.int32))
            start += int(ends[-1])
        self.bounds, self.keys = bounds.array().view(np.int64), keys.array().view(np.int64)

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
        short = self.sizes(places) <= SHORT_BYTES + 1
        pieces = (self._piece(place).tolist() for place in places[short])
        short[short.copy()] = _is_short([gap.join(words[n] for n in piece if n != EOS) for piece in pieces])
        return short

    def _piece(self, place: int) -> np.ndarray:
        return self.ids[self.bounds[place] : self.bounds[place + 1]]

    def overlap(self, other: np.ndarray) -> float:
        """The share of the `other` text's start that is a copy of this one."""
        pieces = Pieces(other[:SLICE], self.codec)
        places = np.arange(len(pieces.keys))
        return copied_share(self.copies(pieces.keys), pieces.sizes(places), pieces.are_short(places))

    def split(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Training and validation ids. The latter are scattered blocks, and there may be none."""
        ids, count = self.ids, len(self.keys)
        if len(ids) < LEAST_TOKENS:
            return ids, ids[:0]
        wanted, mean_size = min(int(len(ids) * SHARE), MOST_TOKENS), len(ids) / count
        in_block = max(round(min(max(wanted / 20, 25), LONGEST_BLOCK) / mean_size), 1)
        blocks = max(round(wanted / (in_block * mean_size)), 1)
        firsts = in_block * np.random.default_rng(seed).choice(count // in_block, blocks, replace=False)
        drawn = (firsts[:, None] + np.arange(in_block)).ravel()
        keys, sizes = self.keys[drawn], self.sizes(drawn)
        copies = self.copies(keys)
        choice = choose(keys, copies, sizes, self.are_short(drawn), len(ids))
        if not choice.takes_copies.any() or len(ids) / _typical(copies[choice.takes_copies]) < LEAST_TOKENS:
            return ids, ids[:0]
        valid = np.sort(drawn[choice.validates])
        train = IdStore(self._without(valid, keys[choice.takes_copies])).array()
        return train, np.concatenate([self._piece(place) for place in valid])

    def _without(self, places: np.ndarray, keys: np.ndarray) -> Iterator[np.ndarray]:
        """The text less the pieces at `places`, and less all that have one of `keys`."""
        start = 0
        for first in range(0, len(self.keys), SLICE):
            some = self.keys[first : first + SLICE]
            inside = places[(first <= places) & (places < first + SLICE)]
            for place in np.union1d(first + np.flatnonzero(np.isin(some, keys)), inside).tolist():
                yield from slices(self.ids[start : self.bounds[place]])
                start = int(self.bounds[place + 1])
        yield from slices(self.ids[start:])
