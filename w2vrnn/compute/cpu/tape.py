"""For one token, the Python between the kernels takes longer than they do. A tape of their calls skips it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from w2vrnn.compute.arrays import Array, Inputs, Step
from w2vrnn.compute.cpu.workers import Workers

CALLS_BEFORE_RECORDING = 3  # with the same shapes in a row; recording costs two steps more


class TapedStep:
    """A tape holds only what went through `Workers.call`, so it is used only once it has agreed with a plain run."""

    def __init__(self, step: Step, plain_step: Step, state: Array, workers: Workers) -> None:
        """`plain_step` is `step` in scratch memory, which a tape could not keep."""
        self.step, self.plain_step, self.state, self.workers = step, plain_step, state, workers
        self.last_shapes: Any = None
        self.repeats = 0
        self.taped_shapes: Any = None
        self.tape: list[Callable[[], Any]] = []
        self.inputs: Inputs = {}
        self.result: Array = None
        self.can_be_taped = True

    def __call__(self, inputs: Inputs) -> Array:
        shapes = [array.shape for array in inputs.values()]
        self.repeats = self.repeats + 1 if shapes == self.last_shapes else 0
        self.last_shapes = shapes
        if shapes == self.taped_shapes:
            return self._replay(inputs)
        if self.repeats < CALLS_BEFORE_RECORDING or not self.can_be_taped:
            return self.plain_step(inputs)

        first_state = self.state.copy()
        self._record(inputs)
        self.state[...] = first_state
        replayed, replayed_state = self._replay(inputs), self.state.copy()
        self.state[...] = first_state
        result = self.plain_step(inputs)
        self.can_be_taped = np.array_equal(replayed, result) and np.array_equal(replayed_state, self.state)
        if self.can_be_taped:
            self.taped_shapes = shapes
        return result

    def _record(self, inputs: Inputs) -> None:
        """On inputs and a state that differ from the real ones everywhere, so that any work it misses will show."""
        self.taped_shapes, self.tape = None, []
        self.inputs = {name: np.where(array == 0, 1, 0).astype(array.dtype) for name, array in inputs.items()}
        self.state += 0.5
        self.workers.tape = self.tape
        try:
            self.result = self.step(self.inputs)
        finally:
            self.workers.tape = None

    def _replay(self, inputs: Inputs) -> Array:
        for name, array in inputs.items():
            self.inputs[name][...] = array
        for call in self.tape:
            call()
        return self.result
