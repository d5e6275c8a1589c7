"""Training on separate examples, in batches of like length."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps, Inputs
from w2vrnn.compute.backends import backend
from w2vrnn.compute.memory import require_memory, round_up
from w2vrnn.nn.cells import DEFAULT_CELL
from w2vrnn.nn.layers import dropout_seeds
from w2vrnn.nn.parameters import Parameters
from w2vrnn.nn.settings import EncoderSettings, OptimizerSettings, for_optimizer
from w2vrnn.nn.training import Batch, Job
from w2vrnn.progress import log
from w2vrnn.settings import RunSettings, fill

LENGTH_JITTER = 0.1
LEAST_STEPS = 500
# Of the width, the epochs and the dropout.
PRESET_FACTORS = {"fast": (2 / 3, 0.5, 0.5), "default": (1, 1, 1), "long": (1, 2, 1.3), "large": (2, 3, 1.6)}
MOST_STEPS = 16_384  # in a batch, padding included: long examples come in smaller batches


class Examples(Protocol):
    @property
    def lengths(self) -> np.ndarray: ...

    @property
    def size(self) -> int:
        """The sum of its batches' `tokens`."""

    def batch(self, rows: np.ndarray, multiple: int) -> Batch:
        """Those examples, padded to a `multiple` of steps."""


class ExampleNetwork(Protocol):
    parameters: Parameters

    def losses(self, ops: ArrayOps, inputs: Any, learning: bool) -> Array:
        """With `learning`, it drops units out, and adds the summed losses' gradient to the parameters'."""


def padded(sequences: Sequence[np.ndarray], multiple: int) -> tuple[np.ndarray, np.ndarray]:
    """(steps, sequences, ...) with zeros after each one's end, and their lengths."""
    lengths = np.array(list(map(len, sequences)))
    out = np.zeros(
        (len(sequences), round_up(int(lengths.max()), multiple), *sequences[0].shape[1:]), sequences[0].dtype
    )
    out[np.arange(out.shape[1]) < lengths[:, None]] = np.concatenate(sequences)
    return np.ascontiguousarray(out.swapaxes(0, 1)), lengths


def by_length(lengths: np.ndarray, size: int, keys: np.ndarray | None = None) -> list[np.ndarray]:
    """Batches of rows in the order of `keys`, by default the lengths. Their sizes depend only on the lengths."""
    if not len(lengths):
        return []
    ordered, cuts = np.sort(lengths), [0]
    while cuts[-1] < len(lengths):
        longest = ordered[min(cuts[-1] + size, len(lengths)) - 1]
        cuts.append(cuts[-1] + min(max(MOST_STEPS // int(longest), 1), size))
    return np.split(np.argsort(lengths if keys is None else keys, kind="stable"), cuts[1:-1])


def complete(
    settings: EncoderSettings, optimization: OptimizerSettings, defaults: dict[str, Any], count: int
) -> dict[str, Any]:
    """All settings. Those left open are a model's `defaults`, as the preset scales them for `count` examples."""
    width, epochs, dropout = PRESET_FACTORS[settings.preset]
    values = {"cell": DEFAULT_CELL, "layers": 1, **defaults, "dropout": min(defaults["dropout"] * dropout, 0.5)}
    values["hidden"] = round(values["hidden"] * width) or 1
    values["batch_size"] = settings.batch_size or min(values["batch_size"], max(count // 20, 4))
    values["epochs"] = max(values["epochs"] * epochs, LEAST_STEPS // math.ceil(count / values["batch_size"]))
    lr = values["lr"] * (0.3 if settings.cell == "rnn" else 1) / max(width, 1)
    values |= for_optimizer(optimization.optimizer, lr, values["weight_decay"])
    return vars(fill(settings, values)) | vars(fill(optimization, values))


class ExampleJob(Job):
    def __init__(
        self,
        network: ExampleNetwork,
        train: Examples,
        valid: Examples,
        batch_size: int,
        precision: str,
        run: RunSettings,
    ) -> None:
        require_memory(4 * 6 * network.parameters.count, "This model", "Lower `hidden`, `dim` or `max_vocab`.")
        self.network, self.train, self.valid, self.batch_size, self.seed = network, train, valid, batch_size, run.seed
        self.ops = backend(run, precision)
        self.exact_ops = backend(run)
        self.parameters = network.parameters
        self.parameters.allocate(self.ops, trainable=True)
        self.carried: dict[str, Any] = {}
        self._epoch = lru_cache(1)(self._shuffle)
        self.steps_per_epoch = len(self._epoch(0))
        self.tokens_per_step = self.batch(0, 0).tokens
        self.valid_size = valid.size
        self._valid_losses = self.exact_ops.replayed(lambda inputs: network.losses(self.exact_ops, inputs, False))

    def _shuffle(self, epoch: int) -> list[np.ndarray]:
        rng, lengths = np.random.default_rng([self.seed, epoch]), self.train.lengths
        batches = by_length(lengths, self.batch_size, lengths * rng.uniform(1, 1 + LENGTH_JITTER, len(lengths)))
        return [batches[n] for n in rng.permutation(len(batches))]

    def batch(self, step: int, done: float) -> Batch:
        epoch, turn = divmod(step, self.steps_per_epoch) if step else (0, 0)
        batch = self.train.batch(self._epoch(epoch)[turn], self.ops.step_multiple)
        seeds = dropout_seeds(np.random.default_rng([self.seed, 1, step]))
        return dataclasses.replace(batch, inputs={**batch.inputs, "seeds": seeds})

    def backpropagate(self, inputs: Inputs) -> Array:
        return self.network.losses(self.ops, inputs, True)

    def validate(self) -> Iterator[tuple[float, int]]:
        batches = by_length(self.valid.lengths, self.batch_size)
        for place in np.random.default_rng(0).permutation(len(batches)):
            batch = self.valid.batch(batches[place], self.ops.step_multiple)
            yield float(self._valid_losses(batch.inputs).sum()), batch.tokens

    def report(self, entry: dict[str, float]) -> None:
        validation = f", validation loss {entry['valid_loss']:.4f}" if self.holds_out else ""
        log.info("Epoch %.3g: training loss %.4f%s", entry["epoch"], entry["train_loss"], validation)
