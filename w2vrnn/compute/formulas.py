"""Element-wise arithmetic that is written once, and runs on NumPy arrays, on SIMD vectors and in GPU kernels.

It imports no NumPy, because `--help` lists the cells.
"""

import importlib
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

Number = Any  # an array, a SIMD vector, or a value being traced into a GPU kernel or an ONNX graph
Numbers = tuple[Number, ...]


def _functions_for(x: Number) -> Any:
    if hasattr(x, "functions"):  # a value of an ONNX graph
        return x.functions
    return importlib.import_module("numpy" if type(x).__module__ == "numpy" else "cupy")


def tanh(x: Number) -> Number:
    return _functions_for(x).tanh(x)


def sqrt(x: Number) -> Number:
    return _functions_for(x).sqrt(x)


def sigmoid(x: Number) -> Number:
    return 0.5 + 0.5 * tanh(0.5 * x)


class Cell:
    """One step of a recurrent unit, as pure functions of + - * /, `tanh` and `sigmoid`.

    Every argument and result is a tuple: `x` and `r` hold the input's and the previous output's contribution to each
    gate, `state` starts with that previous output, and `extra` holds any weights that belong to single units.
    """

    gates: ClassVar[tuple[str, ...]]
    state: ClassVar[tuple[str, ...]] = ("h",)
    saved: ClassVar[tuple[str, ...]]
    """What `forward` keeps for `backward`."""
    extra: ClassVar[tuple[str, ...]] = ()
    sums_inputs: ClassVar[bool] = True
    """Whether each gate sees only x + r, so that the two share one gradient."""

    @staticmethod
    def forward(x: Numbers, r: Numbers, state: Numbers, extra: Numbers) -> tuple[Numbers, Numbers]:
        """Returns the new state, and the values to save."""
        raise NotImplementedError

    @staticmethod
    def backward(d_new: Numbers, saved: Numbers, state: Numbers, extra: Numbers) -> tuple[Numbers, ...]:
        """From the new state's gradient, returns those of x, r, state and extra."""
        raise NotImplementedError


class Hyperparameters(NamedTuple):
    """What an optimiser's update rule needs to know of one step."""

    lr: Number
    decay: Number
    """The factor by which weights shrink."""
    b1: Number
    b2: Number
    m_correction: Number
    v_correction: Number
    epsilon: Number
    gradient_scale: Number
    """It turns the summed gradient into a mean, and clips it."""


UpdateRule = Callable[[Number, Number, Number, Number, Hyperparameters], Numbers]
"""From a weight, its gradient and the running means m and v, to the new weight, m and v."""
