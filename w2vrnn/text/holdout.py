"""What held-out data may share with training data. One rule serves running text and separate examples.

Every different line is equally likely to be held out, and takes all its copies with it. But a common line stays in
training, since a model that never saw it would be the worse for that. If it is a short part of running text, as "Yes."
is, new text has it too, and so it also stays in validation.
Data that a user gives for validation or testing is never altered, but a large overlap is reported.
"""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from w2vrnn.progress import log
from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import SLICE, IdStore
from w2vrnn.text.pieces import Pieces, is_short

SHARE, SHARE_WITH_COPIES = 0.05, 0.12
MOST_TOKENS, LEAST_TOKENS = 100_000, 1000  # to hold out, and to hold any out of
MOST_EXAMPLES, LEAST_EXAMPLES = 3000, 100
LONGEST_BLOCK = 1000
COMMON, ORDINARY_SHARE = 4, 0.98
LARGE_OVERLAP = 0.2


def _is_common(copies: np.ndarray) -> np.ndarray:
    """Of lines that were drawn at random: whether each has COMMON times the copies that nearly all others stay within.

    So in a text that was repeated, or a class that was oversampled, no line is common.
    """
    counts = np.sort(np.maximum(copies, 1))
    different = np.cumsum(1 / counts)  # a line with n copies is drawn n times as often
    return copies >= COMMON * counts[np.searchsorted(different, ORDINARY_SHARE * different[-1])]


class Choice(NamedTuple):
    """For each line that was drawn."""

    validates: np.ndarray
    takes_copies: np.ndarray


def choose(keys: np.ndarray, copies: np.ndarray, sizes: np.ndarray, may_share: np.ndarray, total: int) -> Choice:
    """Applies the rule to lines that were drawn from data of size `total`. Copies have equal `keys`."""
    common = _is_common(copies)
    thinned = np.diff(np.ceil(np.cumsum(np.where(common, 0, 1 / copies)) - 1e-9), prepend=0) > 0  # one in n copies
    takes_copies = np.zeros(len(keys), bool)
    takes_copies[np.flatnonzero(thinned)[np.unique(keys[thinned], return_index=True)[1]]] = True
    costs, room = copies * sizes, SHARE_WITH_COPIES * total
    takes_copies &= costs <= room
    fits = np.cumsum(np.where(takes_copies, costs, 0)) <= room
    return Choice((takes_copies | (common & may_share)) & fits, takes_copies & fits)


def _copied_share(copies: np.ndarray, sizes: np.ndarray, short: np.ndarray) -> float:
    """Of data whose lines have this many `copies` in the training data. Common short lines do not count."""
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
    copies = np.bincount(groups)[groups[drawn]]
    choice = choose(groups[drawn], copies, np.ones(len(drawn)), np.zeros(len(drawn), bool), len(texts))
    valid = np.sort(drawn[choice.validates])
    return rows[~np.isin(groups, groups[valid])], valid


def examples_overlap(train: Sequence[str], other: Sequence[str]) -> float:
    counts, keys = Counter(map(_key, train)), list(map(_key, other))
    return _copied_share(np.array([counts[key] for key in keys]), np.ones(len(keys)), is_short(keys))


# Running text.


def text_overlap(train: np.ndarray, other: np.ndarray, codec: Codec) -> float:
    """The share of the `other` text's start that `train` has too, as lines or as sentences."""
    return max(_overlap(train, other, codec, by_sentence) for by_sentence in (False, True))


def _overlap(train: np.ndarray, other: np.ndarray, codec: Codec, by_sentence: bool) -> float:
    pieces = Pieces(other[:SLICE], codec, by_sentence)
    places = np.arange(len(pieces.keys))
    copies = Pieces(train, codec, by_sentence).copies(pieces.keys)
    return _copied_share(copies, pieces.sizes(places), pieces.are_short(places))


def split_text(ids: np.ndarray, codec: Codec, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation ids. The latter are scattered blocks, and there may be none.

    They are whole lines, unless the text repeats its sentences in lines that differ.
    """
    if len(ids) < LEAST_TOKENS:
        return ids, ids[:0]
    train, valid = _split(Pieces(ids, codec, by_sentence=False), seed)
    if len(valid) and _overlap(train, valid, codec, by_sentence=True) >= LARGE_OVERLAP:
        return _split(Pieces(ids, codec, by_sentence=True), seed)
    return train, valid


def _split(pieces: Pieces, seed: int) -> tuple[np.ndarray, np.ndarray]:
    ids, count = pieces.ids, len(pieces.keys)
    wanted, mean_size = min(int(len(ids) * SHARE), MOST_TOKENS), len(ids) / count
    in_block = max(round(min(max(wanted / 20, 25), LONGEST_BLOCK) / mean_size), 1)
    blocks = max(round(wanted / (in_block * mean_size)), 1)
    firsts = in_block * np.random.default_rng(seed).choice(count // in_block, blocks, replace=False)
    drawn = (firsts[:, None] + np.arange(in_block)).ravel()
    keys, sizes = pieces.keys[drawn], pieces.sizes(drawn)
    copies = pieces.copies(keys)
    choice = choose(keys, copies, sizes, pieces.are_short(drawn), len(ids))
    different_tokens = len(ids) * np.average(1 / copies, weights=sizes)
    if not choice.takes_copies.any() or different_tokens < LEAST_TOKENS:
        return ids, ids[:0]
    valid = np.sort(drawn[choice.validates])
    train = IdStore(pieces.without(valid, keys[choice.takes_copies])).array()
    return train, np.concatenate([pieces[place] for place in valid])
