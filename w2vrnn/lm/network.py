"""The recurrent language model's network: embeddings, a stack of cells, and a softmax that may share them.

Shapes: T steps, B streams, H units, D features.
"""

from typing import NotRequired

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps, rows
from w2vrnn.config import Config
from w2vrnn.nn.cells import CELLS
from w2vrnn.nn.layers import Dropout, Embedding, Linear, Stack, StackConfig, StackDropout, open_forget_gates
from w2vrnn.nn.losses import NoiseSample, Softmax
from w2vrnn.nn.parameters import Parameters


class LanguageConfig(StackConfig, frozen=True):
    tie: bool = True
    independent_lines: bool = False


class Regularization(Config, frozen=True):
    dropout: float = 0
    input_dropout: float = 0
    layer_dropout: float = 0
    weight_dropout: float = 0
    variational: bool = False
    activation_penalty: float = 0


class TextBatch(NoiseSample):
    ids: Array  # (T, B)
    targets: Array  # (T, B): the next ids
    carry: Array  # (T, B): 0 where the state is cleared after a step, and else 1
    seeds: NotRequired[Array]  # of the dropout masks
    word_scale: NotRequired[Array]  # (T, B, 1): the mask of word dropout


class LanguageNetwork:
    def __init__(self, config: LanguageConfig, words: int) -> None:
        dim, hidden = config.dim, config.hidden
        self.config, self.parameters = config, Parameters()
        declare = self.parameters.declare
        self.embedding = Embedding(self.parameters, "embedding", words, dim)
        self.stack = Stack(self.parameters, "layers", CELLS[config.cell], dim, hidden, config.layers)
        projects = config.tie and dim != hidden
        self.projection = Linear(self.parameters, "projection", hidden, dim) if projects else None
        output = self.embedding.table if config.tie else declare("output", words, hidden, bound=0.1, table=True)
        self.softmax = Softmax(output, declare("output_bias", words, table=True))

    def initial_weights(self, rng: np.random.Generator, counts: np.ndarray) -> dict[str, np.ndarray]:
        """Random weights that already predict each word's frequency."""
        weights = open_forget_gates(self.parameters.random(rng), self.stack)
        return weights | {"output_bias": Softmax.frequency_bias(counts)}

    def features(self, ops: ArrayOps, ids: Array, carry: Array, state: Array) -> Array:
        """What the softmax sees after each of the (T, B) ids, as (T * B, D). Advances `state`."""
        outputs, _ = self.stack(ops, self.embedding(ops, ids)[0], state, carry, Dropout(ops), StackDropout())
        return rows(self.projection(ops, outputs)[0] if self.projection else outputs)

    def backpropagate(
        self, ops: ArrayOps, inputs: TextBatch, state: Array, regularization: Regularization
    ) -> tuple[Array, Array]:
        """One stretch of truncated backpropagation through time. Returns losses and features, and advances `state`."""
        dropout = Dropout(ops, inputs.get("seeds"), regularization.variational)
        rates = StackDropout(regularization.input_dropout, regularization.layer_dropout, regularization.weight_dropout)

        vectors, embedding_back = self.embedding(ops, inputs["ids"], inputs.get("word_scale"))
        outputs, stack_back = self.stack(ops, vectors, state, inputs["carry"], dropout, rates)
        dropped, dropout_back = dropout(outputs, regularization.dropout)
        features, projection_back = self.projection(ops, dropped) if self.projection else (dropped, lambda d: d)
        noise = inputs if "noise" in inputs else None
        losses, d_features = self.softmax.backpropagate(ops, rows(features), inputs["targets"].ravel(), noise)

        d_dropped = projection_back(d_features.reshape(features.shape))
        if not regularization.activation_penalty:
            embedding_back(stack_back(dropout_back(d_dropped))[0])
            return losses, rows(features)
        # Merity et al. (2017): per token, 2 * mean(dropped**2) + mean((output - previous output)**2).
        weight = 2 * regularization.activation_penalty / outputs.shape[-1]
        d_dropped += 2 * weight * dropped
        d_outputs = dropout_back(d_dropped)
        change = weight * (outputs[1:] - outputs[:-1])
        d_outputs[1:] += change
        d_outputs[:-1] -= change
        embedding_back(stack_back(d_outputs)[0])
        return losses, rows(features)
