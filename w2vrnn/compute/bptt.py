"""A recurrent layer, and backpropagation through time (Werbos, 1990). This is the plain version, the one to read.

Finite differences check it, and it checks the fast version in `unrolled.py`. The cells are in `nn/cells.py`.
Shapes: T steps, B rows of a batch, D inputs, H units, G gates, S parts of the state.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from w2vrnn.compute.formulas import Cell

Array = Any  # NumPy's or CuPy's


class Weights(Protocol):
    name: str
    value: Array
    gradient: Array


class Layer(NamedTuple):
    cell: type[Cell]
    input: Weights  # W: (D, G * H)
    recurrent: Weights  # U: (H, G * H)
    bias: Weights  # b: (G * H,)
    extra: Weights  # (len(cell.extra), H)
    input_mask: Array = None  # dropout on x, or None
    weight_mask: Array = None  # dropout on U, or None


def masked(array: Array, mask: Array) -> Array:
    return array if mask is None else array * mask


def forward(layer: Layer, x: Array, state: Array, carry: Array) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
    """Returns the (T, B, H) outputs for (T, B, D) inputs, and the backward pass.

    The (S, B, H) `state` is advanced in place. It is cleared after each step where the (T, B) `carry` is 0.
    """
    cell, gates, extra = layer.cell, len(layer.cell.gates), tuple(layer.extra.value)
    x = masked(x, layer.input_mask)
    W, U, b = layer.input.value, masked(layer.recurrent.value, layer.weight_mask), layer.bias.value

    outputs, states, saved = [], [], []
    for t in range(len(x)):
        states.append(tuple(state.copy()))
        from_input = x[t] @ W + b  # (B, G * H)
        from_previous = state[0] @ U  # (B, G * H); state[0] is h, the previous output
        new_state, kept = cell.forward(_split(from_input, gates), _split(from_previous, gates), states[t], extra)
        outputs.append(new_state[0])
        saved.append(kept)
        state[...] = np.stack(new_state) * carry[t, :, None]

    def backward(d_outputs: Array) -> tuple[Array, Array]:
        """Adds to the weights' gradients. Returns the gradients of `x` and of the first state."""
        d_x = np.zeros(x.shape)
        d_state = np.zeros(state.shape)  # the truncation: nothing flows back from the next batch
        for t in reversed(range(len(x))):
            # h was used twice: by the next step, and by the layer above.
            d_new_state = d_state * carry[t, :, None]
            d_new_state[0] += d_outputs[t]
            by_input, by_previous, by_state, by_extra = cell.backward(tuple(d_new_state), saved[t], states[t], extra)
            d_from_input, d_from_previous = np.hstack(by_input), np.hstack(by_previous)

            # Every step used the same weights, so their gradients are sums over time.
            layer.input.gradient += x[t].T @ d_from_input
            layer.recurrent.gradient += masked(states[t][0].T @ d_from_previous, layer.weight_mask)
            layer.bias.gradient += d_from_input.sum(axis=0)
            for gradient, d_extra in zip(layer.extra.gradient, by_extra):
                gradient += d_extra.sum(axis=0)

            # The gradient goes down to the input, and back to the step before.
            d_x[t] = d_from_input @ W.T
            d_state = np.stack(by_state)
            d_state[0] += d_from_previous @ U.T
        return masked(d_x, layer.input_mask), d_state

    return np.stack(outputs), backward


def _split(array: Array, gates: int) -> tuple[Array, ...]:
    """(B, G * H) as G arrays of (B, H)."""
    return tuple(np.hsplit(array, gates))
