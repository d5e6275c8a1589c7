"""Layers over sequences of unequal length, padded at their ends. Padding never changes a result.

Shapes: S source steps, T target steps, B sequences, D features, H units.
"""

from collections.abc import Callable
from typing import NotRequired, TypedDict

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps, parts, rows
from w2vrnn.nn.cells import CELLS
from w2vrnn.nn.layers import Backward, Dropout, Linear, Stack, StackConfig, StackDropout
from w2vrnn.nn.parameters import Parameters

FAR_BELOW = -1e9


class EncoderConfig(StackConfig, frozen=True):
    two_way: bool = True
    dropout: float = 0


class Layout(TypedDict):
    """What the layers need to know of the padding. `flip` and `last` index the S * B rows."""

    mask: Array  # (S, B): 0 in the padding
    flip: Array  # (S, B): each sequence from its end
    last: Array  # (B,): each sequence's last step
    seeds: NotRequired[Array]  # of the dropout masks


def layout(lengths: np.ndarray, steps: int) -> Layout:
    times, columns = np.arange(steps)[:, None], np.arange(len(lengths))
    flipped = np.where(times < lengths, lengths - 1 - times, times)
    return {
        "mask": (times < lengths).astype(np.float32),
        "flip": (flipped * len(lengths) + columns).astype(np.int32),
        "last": ((lengths - 1) * len(lengths) + columns).astype(np.int32),
    }


def joined(ops: ArrayOps, arrays: list[Array]) -> tuple[Array, Callable[[Array], list[Array]]]:
    """Side by side on the last axis. The first has the result's other axes, and the rest may be repeated over time."""
    if len(arrays) == 1:
        return arrays[0], lambda gradient: [gradient]
    ends = np.cumsum([array.shape[-1] for array in arrays]).tolist()
    out = ops.empty(*arrays[0].shape[:-1], ends[-1])
    spans = [slice(a, b) for a, b in zip([0, *ends], ends)]
    for array, span in zip(arrays, spans):
        out[..., span] = array

    def backward(gradient: Array) -> list[Array]:
        pieces = ((gradient[..., span], array.ndim < out.ndim) for array, span in zip(arrays, spans))
        return [ops.contiguous(piece.sum(axis=0) if repeated else piece) for piece, repeated in pieces]

    return out, backward


class Encoder:
    """A stack that reads forwards and, if `two_way`, another that reads backwards. Each has `hidden` units."""

    def __init__(self, parameters: Parameters, config: EncoderConfig) -> None:
        names = ["layers", "backwards"] if config.two_way else ["layers"]
        cell = CELLS[config.cell]
        self.stacks = [Stack(parameters, name, cell, config.dim, config.hidden, config.layers) for name in names]
        self.width = config.hidden * len(self.stacks)

    def __call__(
        self, ops: ArrayOps, x: Array, inputs: Layout, dropout: Dropout, rates: StackDropout
    ) -> tuple[Array, Array, Callable[[Array, Array], Array]]:
        """(S, B, D) to outputs (S, B, H) and each direction's last output (B, H). Either gradient may be None."""

        def facing(direction: int, array: Array) -> Array:
            return ops.gather(rows(array), inputs["flip"]) if direction else array

        runs = [
            stack(ops, facing(direction, x), stack.zero_state(ops, x.shape[1]), inputs["mask"], dropout, rates)
            for direction, stack in enumerate(self.stacks)
        ]
        outputs, _ = joined(ops, [facing(direction, each) for direction, (each, _) in enumerate(runs)])
        summary, _ = joined(ops, [ops.gather(rows(each), inputs["last"]) for each, _ in runs])

        def backward(d_outputs: Array, d_summary: Array) -> Array:
            d_x, count = [], len(runs)
            for direction, (each, back) in enumerate(runs):
                if d_outputs is None:
                    gradient = ops.cleared(*each.shape)
                else:
                    gradient = facing(direction, ops.contiguous(parts(d_outputs, count)[direction]))
                if d_summary is not None:
                    ops.scatter_add(rows(gradient), inputs["last"], ops.contiguous(parts(d_summary, count)[direction]))
                d_x.append(facing(direction, back(gradient)[0]))
            return sum(d_x[1:], d_x[0])

        return outputs, summary, backward


def max_over_time(ops: ArrayOps, x: Array, mask: Array) -> tuple[Array, Backward]:
    """(S, B, H) to (B, H)."""
    masked = x + ((1 - mask) * FAR_BELOW)[:, :, None]
    peaks = masked.max(axis=0)

    def backward(d_peaks: Array) -> Array:
        winners = (masked == peaks).astype(x.dtype)
        return ops.multiply(winners, d_peaks / winners.sum(axis=0))

    return peaks, backward


class Attention:
    """Weighs the source's outputs for every target step at once: by dot products (Luong et al., 2015), or additively
    (Bahdanau et al., 2015). Inside, arrays are batch-first."""

    def __init__(self, parameters: Parameters, width: int, additive: bool) -> None:
        self.additive = additive
        if additive:
            inner = max(width // 4, 2)
            self.query, self.key = (Linear(parameters, f"attention.{name}", width, inner) for name in ("query", "key"))
            self.score = Linear(parameters, "attention.score", inner, 1)

    def _scores(
        self, ops: ArrayOps, queries: Array, memory: Array
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
        if not self.additive:
            return ops.batched(queries, memory.swapaxes(1, 2)), lambda d: (
                ops.batched(d, memory),
                ops.batched(d.swapaxes(1, 2), queries),
            )
        q, query_back = self.query(ops, ops.contiguous(queries))
        k, key_back = self.key(ops, ops.contiguous(memory))
        hidden = ops.xp.tanh(q[:, :, None] + k[:, None], out=ops.empty(*q.shape[:2], *k.shape[1:]))
        scores, score_back = self.score(ops, hidden)

        def backward(d_scores: Array) -> tuple[Array, Array]:
            d_sum = score_back(ops.contiguous(d_scores[..., None])) * (1 - hidden * hidden)
            return query_back(ops.contiguous(d_sum.sum(axis=2))), key_back(ops.contiguous(d_sum.sum(axis=1)))

        return scores[..., 0], backward

    def __call__(
        self, ops: ArrayOps, queries: Array, memory: Array, mask: Array
    ) -> tuple[Array, Array, Callable[[Array], tuple[Array, Array]]]:
        """(T, B, H) queries and (S, B, H) memory give contexts (T, B, H) and weights (B, T, S)."""
        queries, memory = queries.swapaxes(0, 1), memory.swapaxes(0, 1)
        scores, scores_back = self._scores(ops, queries, memory)
        scores = scores + ((1 - mask.T) * FAR_BELOW)[:, None]
        weights = ops.xp.exp(scores - scores.max(axis=2, keepdims=True))
        weights /= weights.sum(axis=2, keepdims=True)
        weights = ops.xp.where(weights > 1e-20, weights, 0)  # denormals are slow

        def backward(d_contexts: Array) -> tuple[Array, Array]:
            d_contexts = d_contexts.swapaxes(0, 1)
            d_scores = weights * ops.batched(d_contexts, memory.swapaxes(1, 2))
            d_scores -= weights * d_scores.sum(axis=2, keepdims=True)
            d_queries, d_memory = scores_back(d_scores)
            return d_queries.swapaxes(0, 1), (d_memory + ops.batched(weights.swapaxes(1, 2), d_contexts)).swapaxes(0, 1)

        return ops.batched(weights, memory).swapaxes(0, 1), weights, backward
