"""The back end's interface, written as plain array code.

On NumPy in float64 it is the reference that finite differences check, and that checks the kernels. The CPU and GPU
back ends subclass it, and replace what has to be fast. Shapes: T steps, B rows of a batch, H units, G gates,
N = T * B tokens, D features, V words.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from w2vrnn.compute import formulas
from w2vrnn.compute.threads import per_thread

Array = Any  # NumPy's or CuPy's
Packed = Any  # a matrix in the form that its back end multiplies fastest
Stage = Callable[[int, int], None]
Inputs = Mapping[str, Array]


@dataclass
class Unrolled:
    """The arrays of one cell running over a sequence."""

    cell: Any
    """A subclass of `Cell`."""
    bias: Array
    """(G * H,): it belongs to the input's contribution, and is added in the time loop."""
    own: Array
    """(len(cell.own), H)"""
    inputs: Array
    """(T, B, G * H): the input's contribution to the gates; after the backward pass, its gradient.

    The gradients of the gates are only for `matmul`, `pack` and `add_column_sums`: a back end may keep them narrow.
    """
    carry: Array
    """(T, B): 1 where a step's state passes to the next step, and 0 where that starts afresh."""
    states: Array
    """(len(cell.state), T + 1, B, H): the state that enters each step."""
    outputs: Array
    """(T, B, H)"""
    saved: Array
    """(T, B, len(cell.saved) * H)"""
    d_outputs: Array = None
    d_recurrent: Array = None
    """(T, B, G * H): the gradient of the previous output's contribution."""
    d_own: Array = None
    """(T, B, len(cell.own) * H)"""
    d_state: Array = None
    """(len(cell.state), B, H): the gradient of the state, as far back as the pass has come."""
    private: dict[str, Any] = field(default_factory=dict)
    """For the back end's own use."""


def parts(array: Array, count: int) -> tuple[Array, ...]:
    """The last axis as `count` equal views."""
    width = array.shape[-1] // max(count, 1)
    return tuple(array[..., part * width : (part + 1) * width] for part in range(count))


def rows(array: Array) -> Array:
    """A view with all leading axes merged."""
    return array.reshape(-1, array.shape[-1])


class ArrayOps:
    """With `frozen`, the caller promises that weights no longer change, so that each is packed only once."""

    xp: Any = np
    device, threads, narrow = "cpu", 1, False
    updates_rows_lazily = True
    step_multiple = 1
    """Padding batches to a multiple of this many steps leaves few shapes to record."""

    def __init__(self, dtype: type = np.float64, frozen: bool = False) -> None:
        self.dtype, self.frozen = dtype, frozen
        self._blocks: list[Array] = []
        self._used: int | None = None
        self._packs: dict[Any, tuple[Array, Packed]] = {}

    @property
    def precision(self) -> str:
        return "bfloat16" if self.narrow else "float32"

    def like(self, frozen: bool) -> "ArrayOps":
        """The same back end, with working memory of its own."""
        return ArrayOps(self.dtype, frozen)

    @per_thread
    def workspace(self) -> "ArrayOps":
        """A finished model computes on this, so that threads can share it. Packed weights are common to all."""
        other = self.like(self.frozen)
        other._packs = self._packs
        return other

    # Memory.

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, self.dtype)

    def empty(self, *shape: int) -> Array:
        """Inside `scratch`, an array that lasts to the end of the block."""
        if self._used is None:
            return self.zeros(*shape)
        size = math.prod(shape)
        if self._used == len(self._blocks):
            self._blocks.append(self.zeros(size))
        elif len(self._blocks[self._used]) < size:
            self._blocks[self._used] = self.zeros(size)
        self._used += 1
        return self._blocks[self._used - 1][:size].reshape(shape)

    def cleared(self, *shape: int) -> Array:
        """`empty`, filled with zeros."""
        array = self.empty(*shape)
        array.fill(0)
        return array

    def contiguous(self, array: Array) -> Array:
        """A copy made by `empty`, which work put aside may use."""
        copied = self.empty(*array.shape)
        copied[...] = array
        return copied

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """Each step asks for the same arrays in the same order, and so gets the previous step's memory."""
        before, self._used = self._used, self._used or 0
        try:
            yield
        finally:
            self._used = before

    def to_host(self, array: Array) -> np.ndarray:
        return array.copy() if isinstance(array, np.ndarray) else array.get()

    def assign(self, array: Array, values: np.ndarray) -> None:
        array[...] = values if isinstance(array, np.ndarray) else self.xp.asarray(values)

    # Order of work.

    def replayed(
        self, step: Callable[[Inputs], Array], plain: bool = False
    ) -> Callable[[Mapping[str, np.ndarray]], Array]:
        """`step`, called with host arrays. For given input shapes it must always do the same work, which a GPU
        records once. Its result lasts until the next call.

        A `plain` step calls only `gather`, `copy`, `matmul` and `recur`, so that a frozen CPU can record it too.
        """

        def run(inputs: Mapping[str, np.ndarray]) -> Array:
            with self.scratch():
                return step(inputs)

        return run

    def pipeline(self, stages: Sequence[Stage], steps: int, backwards: bool = False) -> None:
        """Runs stages over time. A stage needs only the same steps of the one before, so a GPU overlaps them."""
        for stage in stages:
            stage(0, steps)

    def aside(self) -> AbstractContextManager[None]:
        """Work, done in its own order, whose results nothing else touches until `join`."""
        return nullcontext()

    def join(self) -> None:
        """Waits for the work put aside."""

    # Products.

    def pack(self, matrix: Array, gates: int = 1) -> Packed:
        """Prepares a right operand that several products use. `gates` marks one for `recur`."""
        if not self.frozen:
            return self._pack(matrix, gates)
        key = self._address(matrix), matrix.shape, matrix.strides, gates
        if key not in self._packs:
            used, self._used = self._used, None
            self._packs.setdefault(key, (matrix, self._pack(matrix, gates)))  # another thread may be as quick
            self._used = used
        return self._packs[key][1]

    def _address(self, array: Array) -> int:
        return int(array.__array_interface__["data"][0])

    def _pack(self, matrix: Array, gates: int) -> Packed:
        return matrix

    def matmul(self, left: Array, right: Packed, out: Array, add: Array = None) -> Array:
        """out = left @ right + add, where `add` is None, a row, or `out` itself. `left` may be transposed."""
        out[...] = left @ right if add is None else left @ right + add
        return out

    def batched(self, left: Array, right: Array) -> Array:
        """Many small products: (B, M, K) by (B, K, N)."""
        return left @ right

    # Rows.

    def gather(self, table: Array, ids: Array) -> Array:
        return table.take(ids, axis=0)

    def copy(self, target: Array, source: Array) -> None:
        target[...] = source

    def scatter_add(self, table: Array, ids: Array, values: Array) -> None:
        self.xp.add.at(table, ids, values)

    def add_column_sums(self, total: Array, matrix: Array) -> None:
        total += matrix.sum(axis=0)

    def multiply(self, a: Array, b: Array, out: Array = None) -> Array:
        return self.xp.multiply(a, b, out=self.empty(*a.shape) if out is None else out)

    def row_dots(self, a: Array, b: Array) -> Array:
        return (a * b).sum(axis=-1)

    def dropout_mask(self, shape: tuple[int, ...], rate: float, seed: Array) -> Array:
        """0 with probability `rate`, else 1 / (1 - rate). `seed` holds one uint32."""
        bits = formulas.random_bits(self.xp.arange(math.prod(shape), dtype=np.uint32), seed)
        return ((bits >= int(rate * 2**32)) / (1 - rate)).astype(self.dtype).reshape(shape)

    # The time loop.

    def recur(self, run: Unrolled, weights: Packed, start: int, stop: int) -> None:
        """Steps `start` to `stop` forwards. `weights` is the packed (H, G * H) recurrent matrix."""
        cell, gates = run.cell, len(run.cell.gates)
        for t in range(start, stop):
            state = tuple(run.states[:, t])
            new, saved = cell.forward(
                parts(run.inputs[t] + run.bias, gates), parts(state[0] @ weights, gates), state, tuple(run.own)
            )
            run.outputs[t], run.saved[t] = new[0], self.xp.hstack(saved)
            run.states[:, t + 1] = self.xp.stack(new) * run.carry[t, :, None]

    def recur_back(self, run: Unrolled, transposed: Packed, start: int, stop: int) -> None:
        """Backpropagation through time, over the same steps. `transposed` is the recurrent matrix's transpose."""
        cell = run.cell
        for t in reversed(range(start, stop)):
            d_new = run.d_state * run.carry[t, :, None]
            d_new[0] += run.d_outputs[t]
            saved = parts(run.saved[t], len(cell.saved))
            d_x, d_r, d_state, d_own = cell.backward(tuple(d_new), saved, tuple(run.states[:, t]), tuple(run.own))
            run.inputs[t] = self.xp.hstack(d_x)  # the inputs have served, and their gradient takes their place
            run.d_recurrent[t] = self.xp.hstack(d_r)
            if d_own:
                run.d_own[t] = self.xp.hstack(d_own)
            run.d_state[...] = self.xp.stack(d_state)
            run.d_state[0] += run.d_recurrent[t] @ transposed

    # The softmax.

    def log_partition(
        self, features: Array, weights: Array, bias: Array, skip: Array, own: Array, gradients: Sequence[Array] = ()
    ) -> Array:
        """log(exp(own) + the sum of exp(logit) over a row's rivals), for (N, D) features and (V, D) weights.

        Row n's rivals are all words but `skip[n]`, which may be -1. `gradients`, if given, are those of the result's
        sum by features, weights and bias; the first is overwritten, and the others are added to, aside.
        """
        xp = self.xp
        logits = xp.where(xp.arange(len(weights)) == skip[:, None], -np.inf, features @ weights.T + bias)
        peak = xp.maximum(logits.max(axis=1), own)
        total = peak + xp.log(xp.exp(logits - peak[:, None]).sum(axis=1) + xp.exp(own - peak))
        if gradients:
            d_features, d_weights, d_bias = gradients
            chances = xp.exp(logits - total[:, None])
            d_features[...] = chances @ weights
            d_weights += chances.T @ features
            d_bias += chances.sum(axis=0)
        return total

    # The optimiser. Arrays are matrices; `chosen` lists distinct rows, and None means all.

    def sum_of_squares(self, matrix: Array, chosen: Array) -> Array:
        return self.xp.square(matrix if chosen is None else matrix[chosen]).sum()

    def scale_rows(self, matrix: Array, chosen: Array, factors: Array) -> None:
        """`chosen` and `factors` are on the host."""
        matrix[self.xp.asarray(chosen)] *= self.xp.asarray(factors)[:, None]

    def descend(
        self, value: Array, gradient: Array, mean: Array, square: Array, chosen: Array, settings: Array
    ) -> None:
        """Applies `formulas.descend` and clears the gradient. A `mean` or `square` of None stands for zeros."""
        where = slice(None) if chosen is None else chosen
        moments = [0 if moment is None else moment[where] for moment in (mean, square)]
        results = formulas.descend(value[where], gradient[where], moments[0], moments[1], tuple(settings))
        for array, result in zip((value, mean, square, gradient), (*results, 0)):
            if array is not None:
                array[where] = result
