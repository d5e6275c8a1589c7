"""The operations that layers use, written as plain array code.

On NumPy in float64 this is the reference that finite differences check, and that checks the kernels. The CPU and GPU
back ends subclass it, and replace what has to be fast. Shapes: T steps, B rows of a batch, H units, N = T * B tokens,
D features, V words.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from w2vrnn.compute import bptt
from w2vrnn.compute.bptt import Array, Layer
from w2vrnn.compute.formulas import Hyperparameters, UpdateRule
from w2vrnn.compute.quantized import QuantizedMatrix
from w2vrnn.compute.random_bits import random_bits
from w2vrnn.compute.threads import per_thread

Inputs = Mapping[str, Array]
Step = Callable[[Any], Array]
"""A function of a batch, which is a dictionary of arrays."""
StackBackward = Callable[[Array], tuple[Array, list[Array]]]
"""From the gradient of the outputs, to those of the inputs and of each layer's first state."""


class SoftmaxGradients(NamedTuple):
    features: Array
    weights: Array
    bias: Array


class Trainable(NamedTuple):
    """Weights, and what an optimiser keeps for them. An `m` or `v` of None stands for zeros."""

    value: Array
    gradient: Array
    m: Array
    v: Array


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
    device, threads, precision = "cpu", 1, "float64"
    updates_rows_lazily = True
    step_multiple = 1
    """Padding batches to a multiple of this many steps leaves few shapes to record."""

    def __init__(self, dtype: type = np.float64, frozen: bool = False) -> None:
        self.dtype, self.frozen = dtype, frozen

    def like(self, frozen: bool) -> "ArrayOps":
        """The same back end, with working memory of its own."""
        return ArrayOps(self.dtype, frozen)

    @per_thread
    def workspace(self) -> Any:
        """A finished model computes on this, so that threads can share it."""
        return self.like(self.frozen)

    # Memory.

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, self.dtype)

    def empty(self, *shape: int) -> Array:
        """Inside `scratch`, it lasts only to the end of the block. Here it holds NaN, so that reading it shows."""
        return self.xp.full(shape, np.nan, self.dtype)

    def cleared(self, *shape: int) -> Array:
        """`empty`, filled with zeros."""
        array = self.empty(*shape)
        array.fill(0)
        return array

    def contiguous(self, array: Array) -> Array:
        """A copy made by `empty`."""
        copied = self.empty(*array.shape)
        copied[...] = array
        return copied

    def scratch(self) -> AbstractContextManager[None]:
        """A block whose arrays from `empty` may be used again by the next block."""
        return nullcontext()

    def to_host(self, array: Array) -> np.ndarray:
        """A copy in NumPy. A quantised matrix becomes floats."""
        if isinstance(array, QuantizedMatrix):
            return np.asarray(array)
        return array.copy() if isinstance(array, np.ndarray) else array.get()

    def assign(self, array: Array, values: np.ndarray) -> None:
        array[...] = values if isinstance(array, np.ndarray) else self.xp.asarray(values)

    # Repeated work.

    def replayed(self, step: Step) -> Step:
        """`step`, called with host arrays. Its result lasts until the next call.

        For given input shapes it must always do the same work, which a GPU records once.
        """

        def run(inputs: Inputs) -> Array:
            with self.scratch():
                return step(inputs)

        return run

    # Arithmetic.

    def matmul(self, left: Array, right: Array, bias: Array = None) -> Array:
        """(..., D) by a (D, H) matrix of weights."""
        if bias is None:
            return left @ right
        return left @ right + bias

    def batched(self, left: Array, right: Array) -> Array:
        """Many small products: (B, M, K) by (B, K, N)."""
        return left @ right

    def gather(self, table: Array, ids: Array) -> Array:
        return table.take(ids, axis=0)

    def scatter_add(self, table: Array, ids: Array, values: Array) -> None:
        self.xp.add.at(table, ids, values)

    def multiply(self, a: Array, b: Array, out: Array = None) -> Array:
        return self.xp.multiply(a, b, out=self.empty(*a.shape) if out is None else out)

    def row_dots(self, a: Array, b: Array) -> Array:
        return (a * b).sum(axis=-1)

    def dropout_mask(self, shape: tuple[int, ...], rate: float, seed: Array) -> Array:
        """0 with probability `rate`, else 1 / (1 - rate). `seed` holds one uint32."""
        bits = random_bits(self.xp.arange(math.prod(shape), dtype=np.uint32), seed)
        return self.xp.where(bits >= int(rate * 2**32), 1 / (1 - rate), 0).astype(self.dtype).reshape(shape)

    def recurrent_layers(
        self, layers: Sequence[Layer], x: Array, state: Array, carry: Array
    ) -> tuple[Array, StackBackward]:
        """`bptt.forward` for each layer, on the outputs of the one below."""
        backward_passes = []
        for layer, layer_state in zip(layers, state):
            x, layer_backward = bptt.forward(layer, x, layer_state, carry)
            backward_passes.append(layer_backward)

        def backward(gradient: Array) -> tuple[Array, list[Array]]:
            d_states: list[Array] = []
            for layer_backward in reversed(backward_passes):
                gradient, d_state = layer_backward(gradient)
                d_states.insert(0, d_state)
            return gradient, d_states

        return x, backward

    def log_partition(
        self,
        features: Array,
        weights: Array,
        bias: Array,
        skip: Array,
        target_logits: Array,
        gradients: SoftmaxGradients | None = None,
    ) -> Array:
        """The log of the softmax's denominator, for (N, D) features and (V, D) weights.

        Row n sums exp(logit) over its target and over all words but `skip[n]`, which may be -1. Of the `gradients` of
        the result's sum, that of the features is overwritten, and the others are accumulated.
        """
        logits = np.where(np.arange(len(weights)) == skip[:, None], -np.inf, features @ weights.T + bias)
        peak = np.maximum(logits.max(axis=1), target_logits)
        total = peak + np.log(np.exp(logits - peak[:, None]).sum(axis=1) + np.exp(target_logits - peak))
        if gradients:
            probabilities = np.exp(logits - total[:, None])
            gradients.features[...] = probabilities @ weights
            self.accumulate_product(gradients.weights, probabilities.T, features)
            self.accumulate_column_sums(gradients.bias, probabilities)
        return total

    # Adding to gradients of weights. Only the optimiser reads those, so a back end may finish the work later in the
    # step. The caller does not change the operands afterwards.

    def accumulate_product(self, gradient: Array, left: Array, right: Array) -> None:
        gradient += left @ right

    def accumulate_column_sums(self, gradient: Array, matrix: Array) -> None:
        gradient += matrix.sum(axis=0)

    def accumulate_rows(self, gradient: Array, ids: Array, values: Array) -> None:
        self.scatter_add(gradient, ids, values)

    # The optimiser. Arrays are matrices; `chosen` lists distinct rows, and None means all.

    def sum_of_squares(self, matrix: Array, chosen: Array) -> Array:
        return self.xp.square(matrix if chosen is None else matrix[chosen]).sum()

    def scale_rows(self, matrix: Array, chosen: Array, factors: Array) -> None:
        """`chosen` and `factors` are on the host."""
        matrix[self.xp.asarray(chosen)] *= self.xp.asarray(factors)[:, None]

    def update(self, rule: UpdateRule, arrays: Trainable, chosen: Array, hyperparameters: Array) -> None:
        """Applies the rule, and clears the gradient. `hyperparameters` is a `Hyperparameters` as an array."""
        where = slice(None) if chosen is None else chosen
        value, gradient, m, v = (0 if array is None else array[where] for array in arrays)
        value, m, v = rule(value, gradient, m, v, Hyperparameters(*hyperparameters))
        for array, result in zip(arrays, (value, 0, m, v)):
            if array is not None:
                array[where] = result
