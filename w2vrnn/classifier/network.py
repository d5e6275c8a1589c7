"""Networks that give one answer for a sequence. Shapes: S steps, B sequences, D features, H units, C classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps
from w2vrnn.nn.encoder import Encoder, EncoderConfig, Layout, joined, max_over_time
from w2vrnn.nn.layers import Dropout, Embedding, StackDropout, open_forget_gates
from w2vrnn.nn.losses import Softmax
from w2vrnn.nn.parameters import Parameters

Features = tuple[Array, Callable[[Array], object]]


class ClassifierConfig(EncoderConfig, frozen=True):
    arch: Literal["rnn", "bow"] = "rnn"


class SequenceBatch(Layout):
    ids: Array  # (S, B), or numbers (S, B, D)
    targets: Array  # (B,) classes, or (B, C) numbers


class BagBatch(TypedDict):
    """The N features of all B texts, in one list."""

    ids: Array  # (N,)
    owners: Array  # (N,): the text that each belongs to
    weights: Array  # (N, 1)
    targets: Array  # (B,)
    seeds: NotRequired[Array]  # of the dropout mask


class ClassifierNetwork(ABC):
    """Features (B, H) under a softmax over `classes`. With `squared`, that many numbers are fitted instead."""

    config: EncoderConfig
    parameters: Parameters

    def _add_head(self, width: int, classes: int, squared: bool = False) -> None:
        weights = self.parameters.declare("output", classes, width, bound=width**-0.5)
        self.head = Softmax(weights, self.parameters.declare("output_bias", classes))
        self.squared = squared

    @abstractmethod
    def features(self, ops: ArrayOps, inputs: Any) -> Features: ...

    def initial_weights(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self.parameters.random(rng)

    def outputs(self, ops: ArrayOps, inputs: SequenceBatch | BagBatch) -> Array:
        return self.head.logits(ops, self.features(ops, inputs)[0])

    def losses(self, ops: ArrayOps, inputs: SequenceBatch | BagBatch, learning: bool) -> Array:
        (features, backward), head = self.features(ops, inputs), self.head
        if self.squared:
            errors = head.logits(ops, features) - inputs["targets"]
            if learning:
                backward(head.logits_backward(ops, features, errors))
            return (errors * errors).sum(axis=1) / 2
        if not learning:
            return head.losses(ops, features, inputs["targets"])
        losses, d_features = head.backpropagate(ops, features, inputs["targets"])
        backward(d_features)
        return losses


class RecurrentNetwork(ClassifierNetwork):
    """Reads (S, B) ids, or with no `words` (S, B, D) numbers. Its features are each unit's last and highest output."""

    def __init__(self, config: EncoderConfig, words: int, classes: int, squared: bool = False) -> None:
        self.config, self.parameters, self.rate = config, Parameters(), config.dropout
        self.embedding = Embedding(self.parameters, "embedding", words, config.dim) if words else None
        self.encoder = Encoder(self.parameters, config)
        self._add_head(2 * self.encoder.width, classes, squared)

    def initial_weights(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return open_forget_gates(self.parameters.random(rng), *self.encoder.stacks)

    def features(self, ops: ArrayOps, inputs: SequenceBatch) -> Features:
        dropout = Dropout(ops, inputs.get("seeds"))
        rates = StackDropout(self.rate if self.embedding else 0, self.rate)
        x, embedding_back = self.embedding(ops, inputs["ids"]) if self.embedding else (inputs["ids"], lambda d: None)
        outputs, summary, encoder_back = self.encoder(ops, x, inputs, dropout, rates)
        peaks, peaks_back = max_over_time(ops, outputs, inputs["mask"])
        both, both_back = joined(ops, [peaks, summary])
        features, dropout_back = dropout(both, self.rate)

        def backward(d_features: Array) -> None:
            d_peaks, d_summary = both_back(dropout_back(d_features))
            embedding_back(encoder_back(peaks_back(d_peaks), d_summary))

        return features, backward


class BagNetwork(ClassifierNetwork):
    """A weighted sum of a row for each of the text's words and n-grams (Joulin et al., 2016)."""

    def __init__(self, config: EncoderConfig, words: int, classes: int) -> None:
        self.config, self.parameters, self.rate = config, Parameters(), config.dropout
        self.embedding = Embedding(self.parameters, "embedding", words, config.dim)
        self._add_head(config.dim, classes)

    def initial_weights(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        weights = self.parameters.random(rng)
        weights["embedding"][:] = 0  # so that a rare feature adds no noise
        return weights

    def features(self, ops: ArrayOps, inputs: BagBatch) -> Features:
        weights, _ = Dropout(ops, inputs.get("seeds"))(inputs["weights"], self.rate)
        vectors, embedding_back = self.embedding(ops, inputs["ids"], weights)
        sums = ops.cleared(len(inputs["targets"]), vectors.shape[1])
        ops.scatter_add(sums, inputs["owners"], vectors)
        return sums, lambda d_sums: embedding_back(ops.gather(d_sums, inputs["owners"]))
