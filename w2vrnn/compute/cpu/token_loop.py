"""A language model's whole loop over tokens as one kernel: embedding, layers, output layer and draw.

For a few texts, the time goes to reading the weights. So each thread always takes the same columns of every matrix,
which then stay in its own cache, and the threads meet at a barrier after each product.
Shapes: B texts, L layers, S parts of the state, G gates, H units, D features, V tokens.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from w2vrnn.compute.arrays import Array
from w2vrnn.compute.bptt import Layer
from w2vrnn.compute.cpu import barrier
from w2vrnn.compute.cpu.barrier import meet
from w2vrnn.compute.cpu.draw import BANNED, BLOCK, DRAW, NO_CHOICES, Choices, draw
from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import helper, inline, kernel
from w2vrnn.compute.cpu.ops import CpuOps
from w2vrnn.compute.cpu.product import NOTHING, Flat, Matrix, Packed, Precision, from_column, multiply
from w2vrnn.compute.cpu.recurrence import FORWARD, Loop, run_forward
from w2vrnn.compute.cpu.simd import load_some, store_some
from w2vrnn.compute.cpu.tags import tag
from w2vrnn.compute.cpu.tile import PANEL
from w2vrnn.compute.cpu.workers import Share
from w2vrnn.compute.memory import aligned_zeros, round_up
from w2vrnn.compute.quantized import QuantizedMatrix

PRODUCTS_PER_THREAD = 150_000  # for each token: the least work that is worth the barriers
LARGEST_TABLE = 1 << 20  # floats; a larger one would take longer to make than a short text takes
_call_draw, _call_forward = DRAW.call, FORWARD.call
NO_UNIFORMS = np.zeros((0, 0))


class Weights(NamedTuple):
    embedding: Flat  # (V * D,); or empty, if it is quantised
    codes: np.ndarray  # (V, D), in int8; of no rows, if it is not
    scales: Flat  # (V,)
    first_input: Packed
    input_table: Flat  # (V * G * H,): the first layer's input product for each token, if that is small; or empty
    later_inputs: Packed  # one layer after another
    recurrent: Packed  # likewise
    biases: np.ndarray  # (L, G * H)
    extras: np.ndarray  # (L, extra * H)
    projection: Packed  # empty if there is none
    output: Packed
    output_bias: Flat  # (V,)
    hidden: int


class Shared(NamedTuple):
    """The arrays that the threads hand to each other."""

    states: np.ndarray  # (L, S * 2 * B * H): before a step, and after it
    gate_inputs: Flat  # (B * G * H,)
    outputs: Flat  # (B * H,)
    features: Flat  # (B * D,)
    logits: Flat  # (B * padded V,)
    ones: Flat  # (B,)
    counters: np.ndarray


class Work(NamedTuple):
    tokens: np.ndarray  # (steps, B)
    reset_token: int  # which is read from a fresh state; or -1
    uniforms: np.ndarray  # (steps, B), to draw the tokens by; or empty, if they are given
    choices: Choices
    draw: int  # the address of that kernel
    features: Flat  # (steps * B * D,), to keep each step's in place of the logits; or empty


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


@helper
def _product(
    precision: Precision, left: Matrix, right: Packed, out: Matrix, bias: Flat, shared: Shared, mine: Private
) -> None:
    """This thread's columns of left @ right + bias. Then it waits for the others'."""
    first, last = _columns(out.columns, mine)
    part = Matrix(out.data, first, out.rows, last - first, out.row_stride, 1)
    add = Matrix(bias, first, out.rows if len(bias) else 0, last - first, 0, 1)
    multiply(precision, left, from_column(right, first), part, add, mine.scratch)
    meet(shared.counters, 0, mine.parts)


@helper
def _copy(source: Flat, start: int, target: Flat, at: int, count: int) -> None:
    for d in range(0, count, LANES):
        store_some(target, at + d, count - d, load_some(source, start + d, count - d))


@inline
def _of_layer(packed: Packed, layer: int, layers: int) -> Packed:
    return Packed(packed.words, layer * (len(packed.words) // layers), packed.panel_size)


@kernel
def _run(
    forward: int,
    precision: Precision,
    weights: Weights,
    shared: Shared,
    mine: Private,
    work: Work,
) -> None:
    """Reads the tokens, and leaves the logits of what follows. `forward` is the address of the cell's `run_forward`."""
    tokens, uniforms = work.tokens, work.uniforms
    (steps, batch), (layers, gate_width) = tokens.shape, weights.biases.shape
    words, dim, hidden, nothing = len(weights.output_bias), weights.codes.shape[1], weights.hidden, shared.ones[:0]
    first, last = _columns(hidden, mine)
    share, plane = Share(0, batch, first, last, 0, mine.parts), batch * hidden
    gate_inputs = Matrix(shared.gate_inputs, 0, batch, gate_width, gate_width, 1)
    outputs = Matrix(shared.outputs, 0, batch, hidden, hidden, 1)
    feature_width = dim if len(weights.projection.words) else hidden
    logits = Matrix(shared.logits, 0, batch, words, len(mine.weights), 1)
    for t in range(steps):
        if len(uniforms):
            for text in range(mine.part, batch, mine.parts):
                row = shared.logits[text * len(mine.weights) :]
                _call_draw(work.draw, (row, text, work.choices, uniforms[t, text], mine.weights, tokens[t]))
            meet(shared.counters, 0, mine.parts)

        for layer in range(layers):
            states = shared.states[layer]
            for text in range(batch):  # the state after the last step becomes the state before this one
                carry = 0 if tokens[t, text] == work.reset_token else 1
                for before in range(text * hidden, len(states), 2 * plane):
                    for unit in range(first, last, LANES):
                        after = load_some(states, before + plane + unit, last - unit)
                        store_some(states, before + unit, last - unit, after * carry)
            if layer == 0 and len(weights.input_table):
                begin, end = _columns(gate_width, mine)
                for text in range(batch):
                    at = tokens[t, text] * gate_width
                    _copy(weights.input_table, at + begin, shared.gate_inputs, text * gate_width + begin, end - begin)
                meet(shared.counters, 0, mine.parts)
            else:
                if layer == 0:
                    for text in range(batch):
                        token = tokens[t, text]
                        if len(weights.embedding):
                            _copy(weights.embedding, token * dim, mine.vectors, text * dim, dim)
                        else:
                            for d in range(dim):
                                mine.vectors[text * dim + d] = weights.codes[token, d] * weights.scales[token]
                    x, input_weights = Matrix(mine.vectors, 0, batch, dim, dim, 1), weights.first_input
                else:
                    x, input_weights = outputs, _of_layer(weights.later_inputs, layer - 1, layers - 1)
                _product(precision, x, input_weights, gate_inputs, nothing, shared, mine)
            loop = Loop(
                weights=_of_layer(weights.recurrent, layer, layers),
                bias=weights.biases[layer],
                extra=weights.extras[layer],
                gate_inputs=shared.gate_inputs,
                carry=shared.ones,
                states=states,
                outputs=shared.outputs,
                saved=nothing,
                steps=1,
                batch=batch,
                width=hidden,
                start=0,
                stop=1,
                counters=shared.counters,
            )
            _call_forward(forward, (None, precision, loop, share, mine.scratch, mine.sums))

        if len(uniforms) or len(work.features) or t == steps - 1:
            features = outputs
            if len(weights.projection.words):
                features = Matrix(shared.features, 0, batch, dim, dim, 1)
                _product(precision, outputs, weights.projection, features, nothing, shared, mine)
            if not len(work.features):
                _product(precision, features, weights.output, logits, weights.output_bias, shared, mine)
            elif mine.part == 0:
                _copy(features.data, 0, work.features, t * batch * feature_width, batch * feature_width)


class TokenLoop:
    """A network's packed weights. Nothing in it changes, so threads can share it."""

    def __init__(
        self, ops: CpuOps, embedding: Array, layers: Sequence[Layer], projection: Array, output: Array, bias: Array
    ) -> None:
        """`projection` (H, D) may be None, and `output` is (V, D) or (V, H)."""
        self.cell, self.padded_words = layers[0].cell, round_up(len(output), BLOCK)
        self.feature_width = output.shape[1]
        inputs, recurrent = [layer.input.value for layer in layers], [layer.recurrent.value for layer in layers]
        self.products = sum(matrix.size for matrix in (*inputs, *recurrent, output))
        """For each token, roughly."""
        first_input, input_table = _stacked(ops, inputs[:1]), NOTHING.data
        if len(embedding) * inputs[0].shape[1] <= LARGEST_TABLE:
            table = aligned_zeros((len(embedding), inputs[0].shape[1]))
            ops.tiled.multiply(ops.workers, np.asarray(embedding), first_input, table, None)
            input_table = table.ravel()
        if isinstance(embedding, QuantizedMatrix):
            vectors = NOTHING.data, embedding.codes, embedding.scales.reshape(len(embedding))
        else:
            vectors = embedding.ravel(), np.zeros((0, embedding.shape[1]), np.int8), NOTHING.data
        self.weights = Weights(
            *vectors,
            first_input=first_input,
            input_table=input_table,
            later_inputs=_stacked(ops, inputs[1:]),
            recurrent=_stacked(ops, recurrent, len(self.cell.gates)),
            biases=np.array([layer.bias.value for layer in layers]),
            extras=np.array([layer.extra.value.ravel() for layer in layers]),
            projection=_stacked(ops, [] if projection is None else [projection]),
            output=ops.pack(output.T) if ops.products is ops.tiled else _stacked(ops, [output.T]),  # as the softmax's
            output_bias=bias,
            hidden=len(recurrent[0]),
        )
        self.forward = FORWARD.address(run_forward, tag(self.cell))

    def choices(self, texts: int, banned: Sequence[int], **shaping: Any) -> Choices:
        """`shaping` has the other fields of `Choices`."""
        bans = np.zeros(self.padded_words, np.float32)
        bans[len(self.weights.output_bias) :] = bans[banned] = BANNED
        factors = NO_CHOICES.factors if shaping["penalty"] == 1 else np.ones((texts, self.padded_words), np.float32)
        return Choices(bans, factors, **shaping)

    def logits(self, ops: CpuOps, state: np.ndarray, ids: np.ndarray, reset_token: int) -> np.ndarray:
        """Advances the (L, S, B, H) state by (steps, B) ids, and returns the (B, V) logits of what follows."""
        logits = np.zeros((ids.shape[1], len(self.weights.output_bias)), np.float32)
        self._call(ops, state, logits, Work(_tokens(ids), reset_token, NO_UNIFORMS, NO_CHOICES, 0, NOTHING.data))
        return logits

    def features(self, ops: CpuOps, state: np.ndarray, ids: np.ndarray, reset_token: int) -> np.ndarray:
        """Advances the state, and returns what the softmax sees after each id, as (steps * B, D)."""
        features = ops.empty(ids.size, self.feature_width)
        self._call(ops, state, None, Work(_tokens(ids), reset_token, NO_UNIFORMS, NO_CHOICES, 0, features.ravel()))
        return features

    def write(
        self,
        ops: CpuOps,
        state: np.ndarray,
        logits: np.ndarray,
        reset_token: int,
        choices: Choices,
        uniforms: np.ndarray,
    ) -> np.ndarray:
        """Draws a token for each of (steps, B) uniform numbers. `state` and `logits` follow, in place."""
        tokens = np.zeros(uniforms.shape, np.int32)
        self._call(ops, state, logits, Work(tokens, reset_token, uniforms, choices, DRAW.address(draw), NOTHING.data))
        return tokens

    def _call(self, ops: CpuOps, state: np.ndarray, logits: np.ndarray | None, work: Work) -> None:
        layers, parts_of_state, batch, hidden = state.shape
        words, dim = len(self.weights.output_bias), self.weights.codes.shape[1]
        gates, workers, products = len(self.cell.gates), ops.workers, batch * self.products
        parts = min(workers.count_for(products, PRODUCTS_PER_THREAD), workers.count_for(len(work.tokens) * products))
        with ops.scratch():
            states = ops.empty(layers, parts_of_state, 2, batch, hidden)
            states[:, :, 1] = state
            padded_logits = ops.cleared(0 if logits is None else batch, self.padded_words)
            if logits is not None:
                padded_logits[:, :words] = logits
            shared = Shared(
                states=states.reshape(layers, -1),
                gate_inputs=ops.empty(batch * gates * hidden),
                outputs=ops.empty(batch * hidden),
                features=ops.empty(batch * dim),
                logits=padded_logits.ravel(),
                ones=np.ones(batch, np.float32),
                counters=barrier.new_counters(1),
            )
            sizes = batch * dim, batch * gates * round_up(hidden, PANEL), self.padded_words
            private = [Private(part, parts, workers.scratch[part], *map(ops.empty, sizes)) for part in range(parts)]
            calls = [(self.forward, ops.tiled.precision, self.weights, shared, mine, work) for mine in private]
            workers.call_each(_run, calls, lambda: barrier.release(shared.counters))
            state[...] = states[:, :, 1]
            if logits is not None:
                logits[...] = padded_logits[:, :words]


def compile_ahead() -> None:
    """The kernels that are the same for every cell and precision."""
    floats, matrix, packed = NOTHING.data, NO_CHOICES.factors, Packed(NOTHING.data, 0, 0)
    codes = np.zeros((0, 1), np.int8)
    weights = Weights(floats, codes, floats, packed, floats, packed, packed, matrix, matrix, packed, packed, floats, 1)
    shared = Shared(matrix, floats, floats, floats, floats, floats, barrier.new_counters(1))
    no_work = Work(np.zeros((0, 0), np.int32), -1, NO_UNIFORMS, NO_CHOICES, 0, floats)
    _run(0, Precision(0, 0, 0, 0), weights, shared, Private(0, 1, floats, floats, floats, floats), no_work)
    DRAW.address(draw)


def _tokens(ids: np.ndarray) -> np.ndarray:
    """A copy, so that one compiled kernel serves every layout."""
    return np.array(ids, np.int32, order="C")


def _stacked(ops: CpuOps, matrices: Sequence[Array], gates: int = 1) -> Packed:
    """Matrices of one shape, packed into one array."""
    if not matrices:
        return Packed(NOTHING.data, 0, 0)
    depth, columns = matrices[0].shape
    words = aligned_zeros((len(matrices), ops.tiled.packed_size(depth, columns, gates)))
    rooms = iter(words)
    for matrix in matrices:
        ops.tiled.pack(ops.workers, matrix, lambda size: next(rooms), gates)
    return Packed(words.ravel(), 0, ops.tiled.panel_size(depth))
