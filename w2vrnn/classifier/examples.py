"""Labelled sequences and bags, and their batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from w2vrnn.compute.memory import round_up
from w2vrnn.embeddings import subwords
from w2vrnn.nn.encoder import layout
from w2vrnn.nn.examples import padded
from w2vrnn.nn.training import Batch
from w2vrnn.text.tokenizers import Tokenizer

BUCKET_BITS = 21
CHARACTER_LENGTHS = range(1, 5)
TEXTS_AT_ONCE = 5000


@dataclass(frozen=True, eq=False)
class Sequences:
    """Arrays of ids, or of (time, features) numbers; and a target for each."""

    items: Sequence[np.ndarray]
    targets: np.ndarray

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array(list(map(len, self.items)))

    def batch(self, rows: np.ndarray, multiple: int) -> Batch:
        ids, lengths = padded([self.items[row] for row in rows], multiple)
        inputs = {"ids": ids, "targets": self.targets[rows], **layout(lengths, len(ids))}
        return Batch(inputs, len(rows), ids.ravel() if ids.ndim == 2 else None)


class Bags(Sequences):
    """Arrays of feature ids, which need no padding and so are batched at random."""

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.ones(len(self.items), int)

    def batch(self, rows: np.ndarray, multiple: int) -> Batch:
        bags = [self.items[row] for row in rows]
        sizes = np.array(list(map(len, bags)))
        total = max(int(sizes.sum()), 1)
        spare = round_up(total, 1 << max(total.bit_length() - 3, 0) if multiple > 1 else 1) - sizes.sum()
        weights = np.append(np.maximum(sizes, 1) ** -0.5, 0).astype(np.float32)
        inputs = {
            "ids": np.concatenate([*bags, np.zeros(spare, np.int32)]),
            "owners": np.repeat(np.append(np.arange(len(rows)), 0).astype(np.int32), [*sizes, spare]),
            "weights": np.repeat(weights, [*sizes, spare])[:, None],
            "targets": self.targets[rows],
        }
        return Batch(inputs, len(rows))


def hashed_bags(texts: Sequence[str], tokenizer: Tokenizer) -> list[np.ndarray]:
    """The distinct hashes of each text's words, pairs of words, and runs of 1 to 4 characters."""
    bags = []
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        some = [tokenizer.tokens(" ".join(text.split())) for text in texts[start : start + TEXTS_AT_ONCE]]
        tokens = [token for each in some for token in each]
        owners = np.repeat(np.arange(len(some)), list(map(len, some)))
        words = subwords.word_hashes(tokens)
        inside = owners[1:] == owners[:-1]
        pairs = words[:-1][inside] * np.uint32(0x01000193) + words[1:][inside]
        run_owners, runs = subwords.ngram_hashes(list(map(" ".join, some)), CHARACTER_LENGTHS, jamo=False)
        buckets = np.concatenate([words, pairs, runs]) * np.uint32(0x9E3779B1) >> np.uint32(32 - BUCKET_BITS)
        keys = np.sort(np.concatenate([owners, owners[1:][inside], run_owners]) << BUCKET_BITS | buckets)
        keys = keys[np.diff(keys, prepend=-1) > 0]
        bags += np.split(
            (keys & 2**BUCKET_BITS - 1).astype(np.int32), np.searchsorted(keys, np.arange(1, len(some)) << BUCKET_BITS)
        )
    return bags


def frequent_buckets(bags: Sequence[np.ndarray], min_count: int) -> np.ndarray:
    counts = np.zeros(2**BUCKET_BITS, np.int64)
    for start in range(0, len(bags), 10 * TEXTS_AT_ONCE):
        counts += np.bincount(np.concatenate(bags[start : start + 10 * TEXTS_AT_ONCE]), minlength=len(counts))
    return np.flatnonzero(counts >= min(min_count, counts.max())).astype(np.int32)


def bucket_rows(buckets: np.ndarray) -> np.ndarray:
    """For each bucket its row, or -1."""
    rows = np.full(2**BUCKET_BITS, -1, np.int32)
    rows[buckets] = np.arange(len(buckets))
    return rows


def known_features(bags: Sequence[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
    return [found[found >= 0] for found in map(rows.take, bags)]
