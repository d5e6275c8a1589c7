"""Labelled sequences and bags, and their batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from w2vrnn.classifier.network import BagBatch, SequenceBatch
from w2vrnn.compute.memory import round_up
from w2vrnn.nn.encoder import layout
from w2vrnn.nn.examples import padded
from w2vrnn.nn.training import Batch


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
