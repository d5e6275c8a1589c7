"""What the CPU and the GPU share: packed products, and the fast form of `bptt.py`.

Only the recurrent product has to wait for the previous step. All other products, the weights' gradients among them,
are taken over many steps at once. Shapes: T steps, B rows of a batch, D inputs, H units, G gates.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from w2vrnn.compute.arrays import Array, ArrayOps, StackBackward, rows
from w2vrnn.compute.bptt import Layer
from w2vrnn.compute.quantized import QuantizedMatrix
from w2vrnn.compute.threads import per_thread

Packed = Any  # a matrix in the form that its back end multiplies fastest
Stage = Callable[[int, int], None]
"""Work on the steps from one number up to another."""


class FastOps(ArrayOps, ABC):
    keeps_saved = True
    """Whether the time loop stores what a backward pass needs."""

    def __init__(self, dtype: type, frozen: bool) -> None:
        super().__init__(dtype, frozen)
        self._packed_weights: dict[Any, Any] = {}

    @per_thread
    def workspace(self) -> Any:
        """Packed weights are common to all threads."""
        other: Any = self.like(self.frozen)
        other._packed_weights = self._packed_weights
        return other

    def pack(self, matrix: Array, gates: int = 0) -> Packed:
        """Prepares a right operand that several products use. With `gates`, it is for the time loop."""
        if not self.frozen:
            return self._pack(matrix, gates, lasting=False)
        held = matrix.codes if isinstance(matrix, QuantizedMatrix) else matrix
        key = self._address(held), held.shape, held.strides, gates
        return self.made_once(key, lambda: (matrix, self._pack(matrix, gates, lasting=True)))[1]

    def made_once[Made](self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Something that follows from frozen weights, which all threads then share."""
        if key not in self._packed_weights:
            self._packed_weights.setdefault(key, make())  # another thread may have been as quick
        return self._packed_weights[key]

    @abstractmethod
    def _address(self, array: Array) -> int: ...

    @abstractmethod
    def _pack(self, matrix: Array, gates: int, lasting: bool) -> Packed:
        """A result that is not `lasting` may be made by `empty`."""

    @abstractmethod
    def multiply_packed(self, left: Array, right: Packed, out: Array, add: Array = None) -> None:
        """out = left @ right + add, where `add` is None, a row, or `out` itself. `left` may be transposed."""

    @abstractmethod
    def recur(self, run: "Unrolled", start: int, stop: int) -> None:
        """The forward loop of `bptt.forward`, from `run.gate_inputs` and with `run.packed_recurrent`."""

    @abstractmethod
    def recur_back(self, run: "Unrolled", start: int, stop: int) -> None:
        """The backward loop, less the gradients of the weights and of the inputs."""

    def pipeline(self, stages: Sequence[Stage], steps: int, backwards: bool = False) -> None:
        """Runs stages over time. A stage needs only the same steps of the one before, so a GPU overlaps them."""
        for stage in stages:
            stage(0, steps)

    def accumulating(self) -> AbstractContextManager[None]:
        """A block that only adds to gradients of weights, which a GPU runs beside the other work."""
        return nullcontext()

    def matmul(self, left: Array, right: Array, bias: Array = None) -> Array:
        out = self.empty(*left.shape[:-1], right.shape[1])
        self.multiply_packed(rows(left), self.pack(right), rows(out), bias)
        return out

    def accumulate_product(self, gradient: Array, left: Array, right: Array) -> None:
        with self.accumulating():
            self.multiply_packed(left, self.pack(right), gradient, gradient)

    def recurrent_layers(
        self, layers: Sequence[Layer], x: Array, state: Array, carry: Array
    ) -> tuple[Array, StackBackward]:
        runs: list[Unrolled] = []
        for layer, first_state in zip(layers, state):
            runs.append(Unrolled(self, layer, x, carry))
            runs[-1].states[:, 0] = first_state
            x = runs[-1].outputs
        self.pipeline([stage for run in runs for stage in (run.project, run.recur)], len(x))
        for run, last_state in zip(runs, state):
            last_state[...] = run.states[:, -1]

        def backward(gradient: Array) -> tuple[Array, list[Array]]:
            for run in reversed(runs):
                gradient = run.prepare_backward(gradient)
            stages = [stage for run in reversed(runs) for stage in (run.recur_back, run.project_back)]
            self.pipeline(stages, len(x), backwards=True)
            return gradient, [run.d_state for run in runs]

        return x, backward


class Unrolled:
    """One layer over one (T, B, D) sequence, forwards and then back, a span of steps at a time."""

    def __init__(self, ops: FastOps, layer: Layer, x: Array, carry: Array) -> None:
        steps, batch, _ = x.shape
        cell, width = layer.cell, len(layer.recurrent.value)
        self.ops, self.layer, self.x, self.carry = ops, layer, x, carry
        self.dropped = x if layer.input_mask is None else ops.empty(*x.shape)
        self.recurrent = layer.recurrent.value
        if layer.weight_mask is not None:
            self.recurrent = ops.multiply(self.recurrent, layer.weight_mask)
        self.packed_input = ops.pack(layer.input.value)
        self.packed_recurrent = ops.pack(self.recurrent, len(cell.gates))
        self.gate_inputs = ops.empty(steps, batch, len(cell.gates) * width)  # the time loop adds the bias
        self.states = ops.empty(len(cell.state), steps + 1, batch, width)  # the state that enters each step
        self.outputs = ops.empty(steps, batch, width)
        self.saved = ops.empty(steps, batch, len(cell.saved) * width if ops.keeps_saved else 0)
        self.private: dict[str, Any] = {}  # for the back end

    def _drop(self, source: Array, target: Array, span: slice) -> None:
        mask = self.layer.input_mask
        if mask is not None:
            self.ops.multiply(source[span], mask[span] if len(mask) > 1 else mask, target[span])

    def project(self, start: int, stop: int) -> None:
        span = slice(start, stop)
        self._drop(self.x, self.dropped, span)
        self.ops.multiply_packed(rows(self.dropped[span]), self.packed_input, rows(self.gate_inputs[span]))

    def recur(self, start: int, stop: int) -> None:
        self.ops.recur(self, start, stop)

    def prepare_backward(self, d_outputs: Array) -> Array:
        """Returns the array that will hold the gradient of `x`. From here on, the packed weights are transposed.

        The gradients of the gates are only for products and column sums: a GPU keeps them in float16.
        """
        ops, cell = self.ops, self.layer.cell
        steps, batch, width = d_outputs.shape
        self.packed_input = ops.pack(self.layer.input.value.T)
        self.packed_recurrent = ops.pack(self.recurrent.T, gates=1)
        self.d_outputs = d_outputs
        self.d_extra = ops.empty(steps, batch, len(cell.extra) * width)
        self.d_from_input = self.gate_inputs  # those have served, so their gradient takes their place
        self.d_from_previous = self.d_from_input if cell.sums_inputs else ops.empty(*self.gate_inputs.shape)
        self.d_state = ops.cleared(len(cell.state), batch, width)
        self.d_x = ops.empty(*self.x.shape)
        return self.d_x

    def recur_back(self, start: int, stop: int) -> None:
        self.ops.recur_back(self, start, stop)
        if start == 0:
            with self.ops.accumulating():
                self._add_weight_gradients()

    def project_back(self, start: int, stop: int) -> None:
        span = slice(start, stop)
        self.ops.multiply_packed(rows(self.d_from_input[span]), self.packed_input, rows(self.d_x[span]))
        self._drop(self.d_x, self.d_x, span)

    def _add_weight_gradients(self) -> None:
        ops, layer = self.ops, self.layer
        d_gates = ops.pack(rows(self.d_from_input))
        ops.multiply_packed(rows(self.dropped).T, d_gates, layer.input.gradient, layer.input.gradient)
        ops.accumulate_column_sums(layer.bias.gradient, rows(self.d_from_input))
        if layer.cell.extra:
            ops.accumulate_column_sums(layer.extra.gradient.ravel(), rows(self.d_extra))
        if not layer.cell.sums_inputs:
            d_gates = ops.pack(rows(self.d_from_previous))
        previous_outputs, gradient = rows(self.states[0, :-1]), layer.recurrent.gradient
        if layer.weight_mask is None:
            ops.multiply_packed(previous_outputs.T, d_gates, gradient, gradient)
        else:
            d_dropped = ops.empty(*gradient.shape)
            ops.multiply_packed(previous_outputs.T, d_gates, d_dropped)
            gradient += ops.multiply(d_dropped, layer.weight_mask, d_dropped)
