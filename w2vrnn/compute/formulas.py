"""Element-wise arithmetic that is written once, and runs on NumPy arrays, on SIMD vectors and in GPU kernels."""

from typing import Any, ClassVar

import numpy as np

Number = Any  # an array, a SIMD vector, or a value being traced into a GPU kernel
Numbers = tuple[Number, ...]


def _functions_for(x: Number) -> Any:
    if isinstance(x, np.ndarray | np.generic):
        return np
    import cupy

    return cupy


def tanh(x: Number) -> Number:
    return _functions_for(x).tanh(x)


def sqrt(x: Number) -> Number:
    return _functions_for(x).sqrt(x)


def sigmoid(x: Number) -> Number:
    return 0.5 + 0.5 * tanh(0.5 * x)


class Cell:
    """One step of a recurrent unit, as pure functions of + - * /, `tanh` and `sigmoid`.

    Every argument and result is a tuple: `x` and `r` hold the input's and the previous output's contribution to each
    gate, `state` starts with that previous output, and `own` holds the unit's own parameters.
    """

    gates: ClassVar[tuple[str, ...]]
    state: ClassVar[tuple[str, ...]] = ("h",)
    saved: ClassVar[tuple[str, ...]]
    """What `forward` keeps for `backward`."""
    own: ClassVar[tuple[str, ...]] = ()
    sums_inputs: ClassVar[bool] = True
    """Whether each gate sees only x + r, so that the two share one gradient."""

    @staticmethod
    def forward(x: Numbers, r: Numbers, state: Numbers, own: Numbers) -> tuple[Numbers, Numbers]:
        """Returns the new state, and the values to save."""
        raise NotImplementedError

    @staticmethod
    def backward(d_new: Numbers, saved: Numbers, state: Numbers, own: Numbers) -> tuple[Numbers, ...]:
        """From the new state's gradient, returns those of x, r, state and own."""
        raise NotImplementedError


RATE, KEEP, MOMENTUM, SMOOTHING, CORRECTION, EPSILON, GRADIENT_SCALE = range(7)
"""Places in the array of a step's optimiser settings."""


def descend(value: Number, gradient: Number, mean: Number, square: Number, settings: Numbers) -> Numbers:
    """A step of Adam with decoupled decay (Loshchilov and Hutter). RMSprop and SGD are special cases of it."""
    rate, keep, momentum, smoothing, correction, epsilon, gradient_scale = settings
    gradient = gradient * gradient_scale
    mean = momentum * mean + (1 - momentum) * gradient
    square = smoothing * square + (1 - smoothing) * (gradient * gradient)
    return value * keep - rate * mean / (sqrt(square * correction) + epsilon), mean, square


_MIX_A, _MIX_B, _GOLDEN, _ALL = (
    np.uint32(0x7FEB352D),
    np.uint32(0x846CA68B),
    np.uint32(0x9E3779B1),
    np.uint32(2**32 - 1),
)
_SHIFT_A, _SHIFT_B = np.uint32(16), np.uint32(15)


def random_bits(index: Number, seed: Number) -> Number:
    """32 random bits for each uint32 `index`. Having no state, they are the same on any device and after a resume."""
    x = (index * _GOLDEN + seed) & _ALL
    x = ((x ^ (x >> _SHIFT_A)) * _MIX_A) & _ALL
    x = ((x ^ (x >> _SHIFT_B)) * _MIX_B) & _ALL
    return x ^ (x >> _SHIFT_A)
