"""An encoder and a decoder. Shapes: S source steps, T target steps, B sequences, H the decoder's units."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps, rows
from w2vrnn.nn.cells import CELLS
from w2vrnn.nn.encoder import Attention, Encoder, EncoderConfig, Layout, joined
from w2vrnn.nn.layers import Dropout, Embedding, Linear, Stack, StackDropout, open_forget_gates
from w2vrnn.nn.losses import Softmax
from w2vrnn.nn.parameters import Parameters


class Seq2seqConfig(EncoderConfig, frozen=True):
    attention: Literal["none", "dot", "additive"] = "dot"
    reverse: bool = False
    peeky: bool = False
    tie: bool = False


class SourceBatch(Layout):
    source: Array  # (S, B) ids


class PairBatch(SourceBatch):
    targets: Array  # (T, B)
    previous: Array  # (T, B): the targets, one step later
    padding: Array  # (T * B,): 1 after a target's end


class Memory(NamedTuple):
    """What the decoder knows of the source."""

    outputs: Array
    """(S, B, H)"""
    summary: Array
    """(B, H): the encoder's last output, which the decoder starts from."""
    mask: Array


class EncoderDecoder:
    """The decoder is as wide as the encoder's directions together."""

    def __init__(self, config: Seq2seqConfig, source_words: int, target_words: int) -> None:
        self.config, self.parameters = config, Parameters()
        cell, dim, parameters = CELLS[config.cell], config.dim, self.parameters
        self.source_embedding = Embedding(parameters, "source_embedding", source_words, dim)
        self.encoder = Encoder(parameters, config)
        width = self.encoder.width
        peek_width = width if config.peeky else 0
        self.rates = StackDropout(config.dropout, config.dropout)
        self.embedding = Embedding(parameters, "embedding", target_words, dim)
        self.decoder = Stack(parameters, "decoder", cell, dim + peek_width, width, config.layers)
        self.attention = (
            None if config.attention == "none" else Attention(parameters, width, config.attention == "additive")
        )
        context_width = width if self.attention else 0
        seen = width + context_width + peek_width
        self.projection = Linear(parameters, "projection", seen, dim) if config.tie else None
        output = (
            self.embedding.table if config.tie else parameters.declare("output", target_words, seen, bound=seen**-0.5)
        )
        self.softmax = Softmax(output, parameters.declare("output_bias", target_words))

    def initial_weights(self, rng: np.random.Generator, counts: np.ndarray) -> dict[str, np.ndarray]:
        weights = open_forget_gates(self.parameters.random(rng), self.decoder, *self.encoder.stacks)
        return weights | {"output_bias": Softmax.frequency_bias(counts)}

    def encode(
        self, ops: ArrayOps, inputs: SourceBatch, dropout: Dropout
    ) -> tuple[Memory, Array, Callable[[Array, Array], None]]:
        """Also returns the decoder's first state."""
        vectors, embedding_back = self.source_embedding(ops, inputs["source"])
        outputs, summary, encoder_back = self.encoder(ops, vectors, inputs, dropout, self.rates)
        state = self.decoder.zero_state(ops, len(summary))
        state[:, 0] = summary
        return (
            Memory(outputs, summary, inputs["mask"]),
            state,
            lambda *gradients: embedding_back(encoder_back(*gradients)),
        )

    def decode(
        self, ops: ArrayOps, ids: Array, state: Array, memory: Memory, dropout: Dropout
    ) -> tuple[Array, Array, Callable[[Array], tuple[Array, Array]]]:
        """From (T, B) ids: the softmax's features, and the attention's weights (B, T, S) if any. Advances `state`."""
        peek = [memory.summary] if self.config.peeky else []
        carry = ops.cleared(*ids.shape)
        carry += 1
        vectors, embedding_back = self.embedding(ops, ids)
        x, x_back = joined(ops, [vectors, *peek])
        outputs, decoder_back = self.decoder(ops, x, state, carry, dropout, self.rates)
        if self.attention:
            contexts, weights, attention_back = self.attention(ops, outputs, memory.outputs, memory.mask)
            seen, seen_back = joined(ops, [outputs, contexts, *peek])
        else:
            weights = None
            seen, seen_back = joined(ops, [outputs, *peek])
        dropped, dropout_back = dropout(seen, self.config.dropout)
        features, projection_back = self.projection(ops, dropped) if self.projection else (dropped, lambda d: d)

        def backward(d_features: Array) -> tuple[Array, Array]:
            """Returns the gradients of the memory's outputs and summary."""
            d_outputs, *d_others = seen_back(dropout_back(projection_back(d_features.reshape(features.shape))))
            d_memory = None
            if self.attention:
                d_queries, d_memory = attention_back(d_others.pop(0))
                d_outputs += d_queries
            d_x, d_states = decoder_back(d_outputs)
            d_vectors, *d_peeks = x_back(d_x)
            embedding_back(d_vectors)
            return d_memory, sum([*(d_state[0] for d_state in d_states), *d_others, *d_peeks])

        return rows(features), weights, backward

    def losses(self, ops: ArrayOps, inputs: PairBatch, learning: bool) -> Array:
        """Teacher forcing: the decoder is given the right previous token at every step."""
        dropout = Dropout(ops, inputs.get("seeds"))
        targets = inputs["targets"].ravel()
        memory, state, encode_back = self.encode(ops, inputs, dropout)
        features, _, decode_back = self.decode(ops, inputs["previous"], state, memory, dropout)
        if not learning:
            return self.softmax.losses(ops, features, targets) * (1 - inputs["padding"])
        losses, d_features = self.softmax.backpropagate(ops, features, targets, padding=inputs["padding"])
        encode_back(*decode_back(d_features))
        return losses
