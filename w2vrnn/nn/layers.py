"""Layers over whole sequences. Each returns its output and a closure for the backward pass.

The closure takes the output's gradient, which it may overwrite, adds to the parameters' gradients, and returns the
input's. Shapes: T steps, B rows of a batch, H units, G gates, D features.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from w2vrnn.compute.arrays import Array, ArrayOps, StackBackward, parts, rows
from w2vrnn.compute.bptt import Layer
from w2vrnn.compute.formulas import Cell
from w2vrnn.config import Config
from w2vrnn.errors import W2vrnnError
from w2vrnn.nn.cells import DEFAULT_CELL
from w2vrnn.nn.parameters import Parameters
from w2vrnn.nn.settings import CELL_NAMES, MAX_LAYERS, MAX_WIDTH

Backward = Callable[[Array], Array]


def dropout_seeds(rng: np.random.Generator) -> np.ndarray:
    """Enough for the deepest model's masks."""
    return rng.integers(2**32, size=128, dtype=np.uint32)


class Dropout:
    """Draws a step's masks, one for each of `seeds`. With no seeds, as in evaluation, nothing is dropped.

    A `variational` mask is the same at every time step (Gal and Ghahramani, 2016).
    """

    def __init__(self, ops: ArrayOps, seeds: Array = None, variational: bool = False) -> None:
        self.ops, self.seeds, self.variational, self.drawn = ops, seeds, variational, 0

    def mask(self, shape: tuple[int, ...], rate: float) -> Array:
        if self.seeds is None or not rate:
            return None
        self.drawn += 1
        shape = (1, *shape[1:]) if self.variational and len(shape) == 3 else shape
        return self.ops.dropout_mask(shape, rate, self.seeds[self.drawn - 1 : self.drawn])

    def __call__(self, x: Array, rate: float) -> tuple[Array, Backward]:
        if (mask := self.mask(x.shape, rate)) is None:
            return x, lambda d_y: d_y
        return self.ops.multiply(x, mask), lambda d_y: self.ops.multiply(d_y, mask, d_y)


class Embedding:
    def __init__(self, parameters: Parameters, name: str, words: int, width: int) -> None:
        self.table = parameters.declare(name, words, width, bound=0.1, table=True)

    def __call__(self, ops: ArrayOps, ids: Array, scale: Array = None) -> tuple[Array, Callable[[Array], None]]:
        """(T, B) ids to (T, B, D), times `scale` (T, B, 1) if words are dropped."""
        vectors = ops.gather(self.table.value, ids)

        def backward(d_vectors: Array) -> None:
            if scale is not None:
                d_vectors = ops.multiply(d_vectors, scale)
            ops.accumulate_rows(self.table.gradient, ids, d_vectors)

        if scale is not None:
            ops.multiply(vectors, scale, out=vectors)
        return vectors, backward


class Linear:
    def __init__(self, parameters: Parameters, name: str, inputs: int, outputs: int) -> None:
        self.weights = parameters.declare(name, inputs, outputs, bound=inputs**-0.5)

    def __call__(self, ops: ArrayOps, x: Array) -> tuple[Array, Backward]:
        weights = self.weights

        def backward(d_y: Array) -> Array:
            ops.accumulate_product(weights.gradient, rows(x).T, rows(d_y))
            return ops.matmul(d_y, weights.value.T)

        return ops.matmul(x, weights.value), backward


def _recurrent_layer(parameters: Parameters, name: str, cell: type[Cell], inputs: int, width: int) -> Layer:
    gates = len(cell.gates) * width
    return Layer(
        cell,
        input=parameters.declare(f"{name}.input", inputs, gates, bound=width**-0.5),
        recurrent=parameters.declare(f"{name}.recurrent", width, gates, bound=width**-0.5),
        bias=parameters.declare(f"{name}.bias", gates),
        extra=parameters.declare(f"{name}.own", len(cell.extra), width),  # that name is part of the file format
    )


@dataclass(frozen=True)
class StackDropout:
    """Rates on the first layer's input, between layers, and on recurrent weights (Merity et al., 2017)."""

    inputs: float = 0
    between: float = 0
    weights: float = 0


class StackConfig(Config, frozen=True):
    dim: Annotated[int, Meta(ge=1, le=MAX_WIDTH)]
    hidden: Annotated[int, Meta(ge=1, le=MAX_WIDTH)]
    layers: Annotated[int, Meta(ge=1, le=MAX_LAYERS)] = 1
    cell: str = DEFAULT_CELL

    def __post_init__(self) -> None:
        if self.cell not in CELL_NAMES:
            raise W2vrnnError(f"This w2vrnn has no cell {self.cell!r}. Upgrade w2vrnn.")


class Stack:
    """Recurrent layers of one width, one above another. `compute/bptt.py` has what each computes."""

    def __init__(
        self, parameters: Parameters, name: str, cell: type[Cell], inputs: int, width: int, depth: int
    ) -> None:
        self.cell, self.width = cell, width
        self.layers = [
            _recurrent_layer(parameters, f"{name}.{n}", cell, width if n else inputs, width) for n in range(depth)
        ]

    def zero_state(self, ops: ArrayOps, batch: int) -> Array:
        return ops.cleared(len(self.layers), len(self.cell.state), batch, self.width)

    def __call__(
        self, ops: ArrayOps, x: Array, state: Array, carry: Array, dropout: Dropout, rates: StackDropout
    ) -> tuple[Array, StackBackward]:
        """(T, B, D) to (T, B, H). `state` is advanced in place; it is cleared after steps where `carry` (T, B) is 0."""
        layers, shape, rate = [], x.shape, rates.inputs
        for layer in self.layers:
            input_mask = dropout.mask(shape, rate)
            weight_mask = dropout.mask(layer.recurrent.value.shape, rates.weights)
            layers.append(layer._replace(input_mask=input_mask, weight_mask=weight_mask))
            shape, rate = (*x.shape[:2], self.width), rates.between
        return ops.recurrent_layers(layers, x, state, carry)


def open_forget_gates(weights: dict[str, np.ndarray], *stacks: Stack) -> dict[str, np.ndarray]:
    """A forget bias of 1 lets gradients through from the start (Jozefowicz et al., 2015)."""
    for layer in (layer for stack in stacks for layer in stack.layers):
        for gate, bias in zip(layer.cell.gates, parts(weights[layer.bias.name], len(layer.cell.gates))):
            if gate == "forget":
                bias[:] = 1
    return weights
