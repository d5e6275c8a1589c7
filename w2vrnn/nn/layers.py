"""Layers over whole sequences. Each returns its output and a closure for the backward pass.

The closure takes the output's gradient, which it may overwrite, adds to the parameters' gradients, and returns the
input's. Shapes: T steps, B rows of a batch, H units, G gates, D features.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps, Unrolled, parts, rows
from w2vrnn.compute.formulas import Cell
from w2vrnn.nn.parameters import Parameters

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
        self.table = parameters.declare(name, words, width, spread=0.1, table=True)

    def __call__(self, ops: ArrayOps, ids: Array, scale: Array = None) -> tuple[Array, Callable[[Array], None]]:
        """(T, B) ids to (T, B, D), times `scale` (T, B, 1) if words are dropped."""
        vectors = ops.gather(self.table.value, ids)

        def backward(d_vectors: Array) -> None:
            with ops.aside():
                ops.scatter_add(
                    self.table.gradient, ids, d_vectors if scale is None else ops.multiply(d_vectors, scale)
                )

        return vectors if scale is None else ops.multiply(vectors, scale, vectors), backward


class Projection:
    def __init__(self, parameters: Parameters, name: str, inputs: int, outputs: int) -> None:
        self.weights = parameters.declare(name, inputs, outputs, spread=inputs**-0.5)

    def __call__(self, ops: ArrayOps, x: Array) -> tuple[Array, Backward]:
        weights = self.weights
        y = ops.empty(*x.shape[:-1], weights.shape[1])
        ops.matmul(rows(x), ops.pack(weights.value), rows(y))

        def backward(d_y: Array) -> Array:
            with ops.aside():
                ops.matmul(rows(x).T, ops.pack(rows(d_y)), weights.gradient, weights.gradient)
            return ops.matmul(rows(d_y), ops.pack(weights.value.T), rows(ops.empty(*x.shape))).reshape(x.shape)

        return y, backward


class Recurrent:
    """The weights of one recurrent layer."""

    def __init__(self, parameters: Parameters, name: str, cell: type[Cell], inputs: int, width: int) -> None:
        self.cell, self.width, gates = cell, width, len(cell.gates) * width
        self.input = parameters.declare(f"{name}.input", inputs, gates, spread=width**-0.5)
        self.recurrent = parameters.declare(f"{name}.recurrent", width, gates, spread=width**-0.5)
        self.bias = parameters.declare(f"{name}.bias", gates)
        self.own = parameters.declare(f"{name}.own", len(cell.own), width)


class _Pass:
    """One layer's trip over one (T, B, D) sequence, forwards and then back, a span of steps at a time."""

    def __init__(
        self, ops: ArrayOps, layer: Recurrent, x: Array, carry: Array, mask: Array, weight_mask: Array
    ) -> None:
        (steps, batch, _), cell, width = x.shape, layer.cell, layer.width
        self.ops, self.layer, self.x, self.mask, self.weight_mask = ops, layer, x, mask, weight_mask
        self.dropped = x if mask is None else ops.empty(*x.shape)
        self.recurrent = (
            layer.recurrent.value if weight_mask is None else ops.multiply(layer.recurrent.value, weight_mask)
        )
        self.packed = ops.pack(layer.input.value), ops.pack(self.recurrent, len(cell.gates))
        self.run = Unrolled(
            cell,
            layer.bias.value,
            layer.own.value,
            inputs=ops.empty(steps, batch, len(cell.gates) * width),
            carry=carry,
            states=ops.empty(len(cell.state), steps + 1, batch, width),
            outputs=ops.empty(steps, batch, width),
            saved=ops.empty(steps, batch, len(cell.saved) * width),
        )

    def _drop(self, source: Array, target: Array, span: slice) -> None:
        if self.mask is not None:
            self.ops.multiply(source[span], self.mask[span] if len(self.mask) > 1 else self.mask, target[span])

    def project(self, start: int, stop: int) -> None:
        span = slice(start, stop)
        self._drop(self.x, self.dropped, span)
        self.ops.matmul(rows(self.dropped[span]), self.packed[0], rows(self.run.inputs[span]))

    def recur(self, start: int, stop: int) -> None:
        self.ops.recur(self.run, self.packed[1], start, stop)

    def turn_back(self, d_outputs: Array) -> Array:
        """Readies the backward pass, and returns the array that will hold the input's gradient."""
        ops, run, (steps, batch, width) = self.ops, self.run, d_outputs.shape
        self.packed = ops.pack(self.layer.input.value.T), ops.pack(self.recurrent.T)
        run.d_outputs = d_outputs
        run.d_own = ops.empty(steps, batch, len(run.own) * width)
        run.d_recurrent = run.inputs if run.cell.sums_inputs else ops.empty(*run.inputs.shape)
        run.d_state = ops.cleared(
            len(run.states), batch, width
        )  # the truncation: nothing flows back from the next batch
        self.d_x = ops.empty(*self.x.shape)
        return self.d_x

    def recur_back(self, start: int, stop: int) -> None:
        self.ops.recur_back(self.run, self.packed[1], start, stop)
        if start == 0:
            with self.ops.aside():
                self._add_weight_gradients()

    def project_back(self, start: int, stop: int) -> None:
        span = slice(start, stop)
        self.ops.matmul(rows(self.run.inputs[span]), self.packed[0], rows(self.d_x[span]))
        self._drop(self.d_x, self.d_x, span)

    def _add_weight_gradients(self) -> None:
        ops, run, layer = self.ops, self.run, self.layer
        d_gates = ops.pack(rows(run.inputs))
        previous = rows(run.states[0, :-1])
        total = layer.recurrent.gradient
        ops.matmul(rows(self.dropped).T, d_gates, layer.input.gradient, layer.input.gradient)
        ops.add_column_sums(layer.bias.gradient, rows(run.inputs))
        if len(run.own):
            ops.add_column_sums(layer.own.gradient.ravel(), rows(run.d_own))
        d_gates = d_gates if run.cell.sums_inputs else ops.pack(rows(run.d_recurrent))
        if self.weight_mask is None:
            ops.matmul(previous.T, d_gates, total, total)
        else:
            d_dropped = ops.matmul(previous.T, d_gates, ops.empty(*total.shape))
            total += ops.multiply(d_dropped, self.weight_mask, d_dropped)


@dataclass(frozen=True)
class StackDropout:
    """Rates on the first layer's input, between layers, and on recurrent weights (Merity et al., 2017)."""

    inputs: float = 0
    between: float = 0
    weights: float = 0


class Stack:
    """Recurrent layers of one width, one above another."""

    def __init__(
        self, parameters: Parameters, name: str, cell: type[Cell], inputs: int, width: int, depth: int
    ) -> None:
        self.cell, self.width = cell, width
        self.layers = [Recurrent(parameters, f"{name}.{n}", cell, width if n else inputs, width) for n in range(depth)]

    def zero_state(self, ops: ArrayOps, batch: int) -> Array:
        return ops.cleared(len(self.layers), len(self.cell.state), batch, self.width)

    def __call__(
        self, ops: ArrayOps, x: Array, state: Array, carry: Array, dropout: Dropout, rates: StackDropout
    ) -> tuple[Array, Callable[..., Array]]:
        """(T, B, D) to (T, B, H). `state` is advanced in place; it is cleared after steps where `carry` (T, B) is 0."""
        passes: list[_Pass] = []
        for layer, start in zip(self.layers, state):
            mask = dropout.mask(x.shape, rates.between if passes else rates.inputs)
            passes.append(_Pass(ops, layer, x, carry, mask, dropout.mask(layer.recurrent.shape, rates.weights)))
            ops.copy(passes[-1].run.states[:, 0], start)
            x = passes[-1].run.outputs
        ops.pipeline([stage for each in passes for stage in (each.project, each.recur)], len(x))
        for each, end in zip(passes, state):
            ops.copy(end, each.run.states[:, -1])

        def backward(gradient: Array, d_start: Array = None) -> Array:
            """`d_start`, if given, receives the gradient of the state that the stack started from."""
            for each in reversed(passes):
                gradient = each.turn_back(gradient)
            stages = [stage for each in reversed(passes) for stage in (each.recur_back, each.project_back)]
            ops.pipeline(stages, len(x), backwards=True)
            for each, target in zip(passes, () if d_start is None else d_start):
                target[...] = each.run.d_state
            return gradient

        return x, backward


def open_forget_gates(weights: dict[str, np.ndarray], *stacks: Stack) -> dict[str, np.ndarray]:
    """A forget bias of 1 lets gradients through from the start (Jozefowicz et al., 2015)."""
    for layer in (layer for stack in stacks for layer in stack.layers):
        for gate, bias in zip(layer.cell.gates, parts(weights[layer.bias.name], len(layer.cell.gates))):
            bias[:] = gate == "forget"
    return weights
