"""Labelled sequences and bags, and their batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from w2vrnn.classifier.network import BagBatch, SequenceBatch
from w2vrnn.compute.memory import round_up
from w2vrnn.embeddings import subwords
from w2vrnn.nn.encoder import layout
from w2vrnn.nn.examples import padded
from w2vrnn.nn.training import Batch
from w2vrnn.text.reading.blocks import whole_words
from w2vrnn.text.tokenizers import Tokenizer

BUCKET_BITS = 21
CHARACTER_LENGTHS = range(1, 5)
TEXTS_AT_ONCE, CHARACTERS_AT_ONCE = 5000, 200_000


@dataclass(frozen=True, eq=False)
class Sequences:
    """Arrays of ids, or of (time, features) numbers; and a target for each."""

    items: Sequence[np.ndarray]
    targets: np.ndarray

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array(list(map(len, self.items)))

    @property
    def size(self) -> int:
        return len(self.items)

    def batch(self, rows: np.ndarray, multiple: int) -> Batch:
        ids, lengths = padded([self.items[row] for row in rows], multiple)
        inputs: SequenceBatch = {"ids": ids, "targets": self.targets[rows], **layout(lengths, len(ids))}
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
        inputs: BagBatch = {
            "ids": np.concatenate([*bags, np.zeros(spare, np.int32)]),
            "owners": np.repeat(np.append(np.arange(len(rows)), 0).astype(np.int32), [*sizes, spare]),
            "weights": np.repeat(weights, [*sizes, spare])[:, None],
            "targets": self.targets[rows],
        }
        return Batch(inputs, len(rows))


def in_groups(texts: Sequence[str], most_texts: int, most_characters: int) -> Iterator[Sequence[str]]:
    """Runs of texts within both limits. A longer text comes by itself."""
    first = size = 0
    for place, text in enumerate(texts):
        size += len(text)
        if place > first and (size > most_characters or place - first == most_texts):
            yield texts[first:place]
            first, size = place, len(text)
    if len(texts):
        yield texts[first:]


def hashed_bags(texts: Sequence[str], tokenizer: Tokenizer) -> list[np.ndarray]:
    """The distinct hashes of each text's words, pairs of words, and runs of 1 to 4 characters."""
    bags = []
    for some in in_groups(texts, TEXTS_AT_ONCE, CHARACTERS_AT_ONCE):
        if len(some[0]) > CHARACTERS_AT_ONCE:
            bags.append(_long_bag(some[0], tokenizer))
        else:
            tokens = [tokenizer.tokens(" ".join(text.split())) for text in some]
            bags += _bags(tokens, [f"<{' '.join(each)}>" for each in tokens])
    return bags


def _bags(token_lists: list[list[str]], spelled: list[str]) -> list[np.ndarray]:
    """`spelled` has each text as the characters that its runs are taken from."""
    owners = np.repeat(np.arange(len(token_lists)), list(map(len, token_lists)))
    words = subwords.word_hashes([token for tokens in token_lists for token in tokens])
    inside = owners[1:] == owners[:-1]
    pairs = words[:-1][inside] * np.uint32(0x01000193) + words[1:][inside]
    run_owners, runs = subwords.run_hashes(spelled, CHARACTER_LENGTHS)
    buckets = (np.concatenate([words, pairs, runs]) * np.uint32(0x9E3779B1)) >> np.uint32(32 - BUCKET_BITS)
    keys = np.sort((np.concatenate([owners, owners[1:][inside], run_owners]) << BUCKET_BITS) | buckets)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    starts = np.searchsorted(keys, np.arange(1, len(token_lists)) << BUCKET_BITS)
    return np.split((keys & (2**BUCKET_BITS - 1)).astype(np.int32), starts)


def _long_bag(text: str, tokenizer: Tokenizer) -> np.ndarray:
    """A piece at a time, each with the end of the piece before it, so that memory stays small."""
    present = np.zeros(2**BUCKET_BITS, bool)
    last_token: list[str] = []
    spelled = "<"
    for piece in whole_words([text], CHARACTERS_AT_ONCE):
        if tokens := tokenizer.tokens(" ".join(piece.split())):
            spelled = spelled[-CHARACTER_LENGTHS[-1] :] + (" " if last_token else "") + " ".join(tokens)
            present[_bags([last_token + tokens], [spelled])[0]] = True
            last_token = tokens[-1:]
    present[_bags([[]], [spelled[-CHARACTER_LENGTHS[-1] :] + ">"])[0]] = True
    return np.flatnonzero(present).astype(np.int32)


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
