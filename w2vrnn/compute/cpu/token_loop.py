"""A language model's whole loop over tokens as one kernel: embedding, layers, output layer and draw.

For a few texts, the time goes to reading the weights. So each thread always takes the same columns of every matrix,
which then stay in its own cache, and the threads meet at a barrier after each product.
Shapes: B texts, L layers, S parts of the state, G gates, H units, D features, V tokens.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from w2vrnn.compute.arrays import Array
from w2vrnn.compute.bptt import Layer
from w2vrnn.compute.cpu import barrier
from w2vrnn.compute.cpu.barrier import meet
from w2vrnn.compute.cpu.draw import BANNED, BLOCK, Choices, draw
from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import inline, kernel
from w2vrnn.compute.cpu.ops import CpuOps
from w2vrnn.compute.cpu.product import NOTHING, Flat, Matrix, Packed, Precision, from_column, multiply
from w2vrnn.compute.cpu.recurrence import Loop, run_forward
from w2vrnn.compute.cpu.simd import load_some, store_some
from w2vrnn.compute.cpu.tags import Tag, tag
from w2vrnn.compute.cpu.tile import PANEL
from w2vrnn.compute.cpu.workers import Share
from w2vrnn.compute.memory import aligned_zeros, round_up

PRODUCTS_PER_THREAD = 150_000  # for each token: the least work that is worth the barriers
NO_CHOICES = Choices(NOTHING.data, np.zeros((0, 0), np.float32), 1.0, 0, 1.0, 0, 1.0)
NO_UNIFORMS = np.zeros((0, 0))


class Weights(NamedTuple):
    embedding: np.ndarray  # (V, D)
    first_input: Packed
    later_inputs: Packed  # one layer after another
    recurrent: Packed  # likewise
    biases: np.ndarray  # (L, G * H)
    extras: np.ndarray  # (L, extra * H)
    projection: Packed  # empty if there is none
    output: Packed
    output_bias: Flat  # (V,)
    hidden: int
    reset_token: int  # which is read from a fresh state; or -1


class Shared(NamedTuple):
    """The arrays that the threads hand to each other."""

    states: np.ndarray  # (L, S * 2 * B * H): before a step, and after it
    gate_inputs: Flat  # (B * G * H,)
    outputs: Flat  # (B * H,)
    features: Flat  # (B * D,)
    logits: Flat  # (B * padded V,)
    saved: Flat  # for a backward pass that never comes
    ones: Flat  # (B,)
    counters: np.ndarray


class Private(NamedTuple):
    part: int
    parts: int
    scratch: Flat
    vectors: Flat  # (B * D,)
    sums: Flat  # (B * G * H,), padded
    weights: Flat  # (padded V,)


@inline
def _columns(count: int, mine: Private) -> tuple[int, int]:
    panels = (count + PANEL - 1) // PANEL
    first, last = panels * mine.part // mine.parts * PANEL, panels * (mine.part + 1) // mine.parts * PANEL
    return first, min(last, count)


@inline
def _product(
    precision: Precision, left: Matrix, right: Packed, out: Matrix, bias: Flat, shared: Shared, mine: Private
) -> None:
    """This thread's columns of left @ right + bias. Then it waits for the others'."""
    first, last = _columns(out.columns, mine)
    part = Matrix(out.data, first, out.rows, last - first, out.row_stride, 1)
    add = Matrix(bias, first, out.rows if len(bias) else 0, last - first, 0, 1)
    multiply(precision, left, from_column(right, first), part, add, mine.scratch)
    meet(shared.counters, 0, mine.parts)


@inline
def _of_layer(packed: Packed, layer: int, layers: int) -> Packed:
    return Packed(packed.words, layer * (len(packed.words) // layers), packed.panel_size)


@kernel
def _run(
    cell: Tag,
    precision: Precision,
    weights: Weights,
    shared: Shared,
    mine: Private,
    tokens: np.ndarray,
    choices: Choices,
    uniforms: np.ndarray,
) -> None:
    """Reads (steps, B) tokens, and leaves the logits of what follows. With `uniforms`, it first draws each token."""
    (steps, batch), (layers, gate_width) = tokens.shape, weights.biases.shape
    (words, dim), hidden, no_bias = weights.embedding.shape, weights.hidden, shared.ones[:0]
    first, last = _columns(hidden, mine)
    share, plane = Share(0, batch, first, last, 0, mine.parts), batch * hidden
    gate_inputs = Matrix(shared.gate_inputs, 0, batch, gate_width, gate_width, 1)
    outputs = Matrix(shared.outputs, 0, batch, hidden, hidden, 1)
    logits = Matrix(shared.logits, 0, batch, words, len(mine.weights), 1)
    for t in range(steps):
        if len(uniforms):
            for text in range(mine.part, batch, mine.parts):
                tokens[t, text] = draw(
                    shared.logits[text * len(mine.weights) :], text, choices, uniforms[t, text], mine.weights
                )
            meet(shared.counters, 0, mine.parts)

        for text in range(batch):
            for d in range(0, dim, LANES):
                vector = load_some(weights.embedding, tokens[t, text] * dim + d, dim - d)
                store_some(mine.vectors, text * dim + d, dim - d, vector)
        x, input_weights = Matrix(mine.vectors, 0, batch, dim, dim, 1), weights.first_input

        for layer in range(layers):
            states = shared.states[layer]
            for text in range(batch):  # the state after the last step becomes the state before this one
                carry = 0 if tokens[t, text] == weights.reset_token else 1
                for before in range(text * hidden, len(states), 2 * plane):
                    for unit in range(first, last, LANES):
                        after = load_some(states, before + plane + unit, last - unit)
                        store_some(states, before + unit, last - unit, after * carry)
            if layer > 0:
                x, input_weights = outputs, _of_layer(weights.later_inputs, layer - 1, layers - 1)
            _product(precision, x, input_weights, gate_inputs, no_bias, shared, mine)
            loop = Loop(
                weights=_of_layer(weights.recurrent, layer, layers),
                bias=weights.biases[layer],
                extra=weights.extras[layer],
                gate_inputs=shared.gate_inputs,
                carry=shared.ones,
                states=states,
                outputs=shared.outputs,
                saved=shared.saved,
                steps=1,
                batch=batch,
                width=hidden,
                start=0,
                stop=1,
                counters=shared.counters,
            )
            run_forward(cell, precision, loop, share, mine.scratch, mine.sums)

        if len(uniforms) or t == steps - 1:
            features = outputs
            if len(weights.projection.words):
                features = Matrix(shared.features, 0, batch, dim, dim, 1)
                _product(precision, outputs, weights.projection, features, no_bias, shared, mine)
            _product(precision, features, weights.output, logits, weights.output_bias, shared, mine)


class TokenLoop:
    """A network's packed weights. Nothing in it changes, so threads can share it."""

    def __init__(
        self,
        ops: CpuOps,
        embedding: Array,
        layers: Sequence[Layer],
        projection: Array,
        output: Array,
        output_bias: Array,
        reset_token: int,
    ) -> None:
        """`projection` (H, D) may be None, and `output` is (V, D) or (V, H)."""
        self.ops, self.cell = ops, layers[0].cell
        matrices = [layer.input.value for layer in layers], [layer.recurrent.value for layer in layers]
        self.weights = Weights(
            embedding=embedding,
            first_input=self._packed(matrices[0][:1]),
            later_inputs=self._packed(matrices[0][1:]),
            recurrent=self._packed(matrices[1], len(self.cell.gates)),
            biases=np.array([layer.bias.value for layer in layers]),
            extras=np.array([layer.extra.value.ravel() for layer in layers]),
            projection=self._packed([] if projection is None else [projection]),
            output=self._packed([output.T]),
            output_bias=output_bias,
            hidden=len(layers[0].recurrent.value),
            reset_token=reset_token,
        )
        self.products = output.size + sum(matrix.size for each in matrices for matrix in each)
        """For each token, roughly."""
        self.padded_words = round_up(len(output), BLOCK)

    def _packed(self, matrices: Sequence[Array], gates: int = 1) -> Packed:
        """Matrices of one shape, in one array."""
        if not matrices:
            return Packed(NOTHING.data, 0, 0)
        strategy, (depth, columns) = self.ops.tiled, matrices[0].shape
        words = aligned_zeros((len(matrices), strategy.packed_size(depth, columns, gates)))
        for matrix, room in zip(matrices, words):
            strategy.pack(self.ops.workers, matrix, lambda size, room=room: room, gates)  # type: ignore[misc]
        return Packed(words.ravel(), 0, strategy.panel_size(depth))

    def choices(
        self,
        texts: int,
        banned: Sequence[int],
        unpenalized: int,
        penalty: float,
        temperature: float,
        top_k: int,
        top_p: float,
    ) -> Choices:
        bans = np.zeros(self.padded_words, np.float32)
        bans[len(self.weights.embedding) :] = bans[banned] = BANNED
        factors = NO_CHOICES.factors if penalty == 1 else np.ones((texts, self.padded_words), np.float32)
        return Choices(bans, factors, penalty, unpenalized, temperature, top_k, top_p)

    def read(self, state: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Advances the (L, S, B, H) state by (steps, B) ids, and returns the (B, V) logits of what follows."""
        return self._call(state, None, np.array(ids, np.int32, order="C"), NO_CHOICES, NO_UNIFORMS)

    def write(self, state: np.ndarray, logits: np.ndarray, choices: Choices, uniforms: np.ndarray) -> np.ndarray:
        """Draws a token for each of (steps, B) uniform numbers. `state` and `logits` follow, in place."""
        tokens = np.zeros(uniforms.shape, np.int32)
        logits[...] = self._call(state, logits, tokens, choices, uniforms)
        return tokens

    def _call(
        self, state: np.ndarray, logits: np.ndarray | None, tokens: np.ndarray, choices: Choices, uniforms: np.ndarray
    ) -> np.ndarray:
        ops: CpuOps = self.ops.workspace  # type: ignore[assignment]
        (layers, parts_of_state, batch, hidden), (words, dim) = state.shape, self.weights.embedding.shape
        gates, workers = len(self.cell.gates), ops.workers
        work = batch * self.products
        parts = min(workers.count_for(work, PRODUCTS_PER_THREAD), workers.count_for(len(tokens) * work))
        with ops.scratch():
            states = ops.empty(layers, parts_of_state, 2, batch, hidden)
            states[:, :, 1] = state
            padded_logits = ops.cleared(batch, self.padded_words)
            shared = Shared(
                states=states.reshape(layers, -1),
                gate_inputs=ops.empty(batch * gates * hidden),
                outputs=ops.empty(batch * hidden),
                features=ops.empty(batch * dim),
                logits=padded_logits.ravel(),
                saved=ops.empty(batch * len(self.cell.saved) * hidden),
                ones=np.ones(batch, np.float32),
                counters=barrier.new_counters(1),
            )
            if logits is not None:
                padded_logits[:, :words] = logits
            calls = []
            for part in range(parts):
                sizes = batch * dim, batch * gates * round_up(hidden, PANEL), self.padded_words
                mine = Private(part, parts, workers.scratch[part], *map(ops.empty, sizes))
                calls.append(
                    (tag(self.cell), ops.tiled.precision, self.weights, shared, mine, tokens, choices, uniforms)
                )
            workers.call_each(_run, calls, lambda: barrier.release(shared.counters))
            state[...] = states[:, :, 1]
            return padded_logits[:, :words].copy()
