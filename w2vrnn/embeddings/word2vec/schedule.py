"""The order in which the text's chunks are visited, with each one's learning rate; and what runs through them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from w2vrnn.embeddings.word2vec.weights import Weights
from w2vrnn.text.corpus import Corpus


class Plan(NamedTuple):
    """For each turn of an epoch."""

    starts: np.ndarray
    rates: np.ndarray
    seeds: np.ndarray


@dataclass(frozen=True)
class Schedule:
    """Chunks are visited in a new random order each epoch, which is worth two points of analogy accuracy."""

    corpus: Corpus
    chunk: int  # tokens
    epochs: int
    lr: float
    seed: int

    @property
    def chunks(self) -> int:
        return -(-len(self.corpus.ids) // self.chunk)

    def plan(self, epoch: int) -> Plan:
        rng = np.random.default_rng([self.seed, epoch])
        done = (epoch + np.arange(self.chunks) / self.chunks) / self.epochs
        return Plan(
            starts=rng.permutation(self.chunks) * self.chunk,
            rates=(min(self.lr, 1e30) * np.maximum(1 - done, 1e-4)).astype(np.float32),
            seeds=rng.integers(2**64, size=self.chunks, dtype=np.uint64),
        )


class Totals(NamedTuple):
    loss: float
    predictions: int
    chunks: int


class Runner(ABC):
    """A way to train: on threads, on ranks or on a GPU."""

    weights: Weights
    schedule: Schedule

    def start(self) -> None:  # noqa: B027
        """Called once the weights to start from are in place."""

    @abstractmethod
    def run(self, plan: Plan, turns: range, pause: Callable[[], bool], report: Callable[[int], None]) -> Totals:
        """Takes the `turns` in order, until `pause` says to stop. Now and then it `report`s the turn."""

    def collect(self) -> None:  # noqa: B027
        """Brings `weights` up to date, if training runs on another device."""
