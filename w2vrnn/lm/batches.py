"""Cutting text into batches."""

from functools import lru_cache

import numpy as np

from w2vrnn.compute.random_bits import random_bits
from w2vrnn.config import Config
from w2vrnn.lm.network import TextBatch
from w2vrnn.nn.layers import dropout_seeds
from w2vrnn.text.corpus import slices
from w2vrnn.text.vocabulary import EOS


class BatchConfig(Config, frozen=True):
    bptt: int
    batch_size: int
    independent_lines: bool = False
    reset_chance: float = 0
    word_dropout: float = 0


class Batches:
    """The text as a ring, around which B streams move at equal distances, each carrying its state along."""

    def __init__(self, ids: np.ndarray, config: BatchConfig, seed: int) -> None:
        self.ids, self.config, self.seed = ids, config, seed
        self.tokens = config.bptt * config.batch_size
        self.per_epoch = -(-len(ids) // self.tokens)
        self.window = np.arange(-1, config.bptt)[:, None] + np.arange(config.batch_size) * len(ids) // config.batch_size
        self._shuffled = lru_cache(1)(self._shuffle)

    def _shuffle(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Where each line ends in the epoch's order, and how far it has moved."""
        ends = np.concatenate(
            [np.flatnonzero(part == EOS) + n * len(next(slices(self.ids))) for n, part in enumerate(slices(self.ids))]
        )
        ends = np.union1d(ends + 1, [len(self.ids)])
        order = np.random.default_rng([self.seed, epoch]).permutation(len(ends))
        new_ends = np.cumsum(np.diff(ends, prepend=0)[order])
        return new_ends, ends[order] - new_ends

    def inputs(self, step: int, rng: np.random.Generator) -> TextBatch:
        config = self.config
        places = (self.window + step * config.bptt) % len(self.ids)
        if config.independent_lines:
            ends, moves = self._shuffled(step // self.per_epoch)
            places += moves[np.searchsorted(ends, places, side="right")]
        block = self.ids[places]
        ids, targets = block[:-1], block[1:]
        resets = (targets == EOS) & (
            rng.random(targets.shape) < (1 if config.independent_lines else config.reset_chance)
        )
        seeds = dropout_seeds(rng)
        inputs: TextBatch = {
            "ids": ids,
            "targets": targets,
            "carry": np.where(resets, 0, 1).astype(np.float32),
            "seeds": seeds,
        }
        if config.word_dropout:
            kept = random_bits(ids.astype(np.uint32), seeds[-1]) >= config.word_dropout * 2**32
            inputs["word_scale"] = np.where(kept, 1 / (1 - config.word_dropout), 0).astype(np.float32)[:, :, None]
        return inputs
