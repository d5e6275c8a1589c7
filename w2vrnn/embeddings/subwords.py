"""Hashed character n-grams (Bojanowski et al., 2017), over jamo for Hangul."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from w2vrnn.embeddings.product_codes import ProductCodes

MOST_NGRAMS = 2_000_000
SYLLABLES = re.compile("[가-힣]+")


def ngram_hashes(words: Sequence[str], lengths: range) -> tuple[np.ndarray, np.ndarray]:
    """For each run of characters in a `<word>`, with Hangul as jamo: the word's place, and the run's FNV-1a hash."""
    text = "".join(f"<{word}>\n" for word in words)
    text = SYLLABLES.sub(lambda run: unicodedata.normalize("NFD", run[0]), text)
    points = np.frombuffer(text.encode("utf-32-le", "replace"), "<u4")
    ends = points == ord("\n")
    owners = (ends.cumsum(dtype=np.int32) - ends).astype(np.int32)
    starts = np.arange(len(points), dtype=np.int32)
    hashes = np.full(len(points), 2166136261, np.uint32)
    found = []
    for length in range(1, lengths.stop):
        inside = ~ends[starts + length - 1]
        starts = starts[inside]
        hashes = (hashes[inside] ^ points[starts + length - 1]) * np.uint32(16777619)
        if length in lengths:
            found.append((owners[starts], hashes))
    return np.concatenate([pair[0] for pair in found]), np.concatenate([pair[1] for pair in found])


def look_up(known: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of `hashes` are among the sorted `known`, and where those are."""
    places = np.searchsorted(known, hashes)
    present = places < len(known)
    present[present] = known[places[present]] == hashes[present]
    return present, places[present]


def index_ngrams(words: Sequence[str], lengths: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted hashes that get a row (those shared by most words); and each use of one, as a word and a row."""
    owners, hashes = ngram_hashes(words, lengths)
    known, rows, uses = np.unique(hashes, return_inverse=True, return_counts=True)
    kept = np.zeros(len(known), bool)
    kept[np.argsort(-uses, kind="stable")[:MOST_NGRAMS]] = True
    return known[kept], owners[kept[rows]], (kept.cumsum() - 1)[rows[kept[rows]]]


@dataclass(frozen=True, eq=False)
class Subwords:
    lengths: range
    hashes: np.ndarray
    vectors: np.ndarray | ProductCodes

    def compose(self, word: str) -> np.ndarray | None:
        """The mean over the word's n-grams that training saw, if there are any."""
        _, rows = look_up(self.hashes, ngram_hashes([word], self.lengths)[1])
        return self.vectors[rows].mean(axis=0) if len(rows) else None
