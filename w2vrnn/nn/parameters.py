"""A model's weights and gradients, as views of two flat buffers."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps
from w2vrnn.compute.memory import aligned_zeros, round_up
from w2vrnn.compute.quantized import QuantizedMatrix
from w2vrnn.storage.model_file import ModelFile
from w2vrnn.storage.quantized_tensors import restore_weights, store_matrix

ALIGNMENT = 64


@dataclass(eq=False)
class Parameter:
    """It starts uniform on +-`bound`, or at zero. A `table` has a row for each word, of which a step uses few."""

    name: str
    shape: tuple[int, ...]
    bound: float
    table: bool
    start: int = 0
    value: Array = None
    gradient: Array = None

    def __getstate__(self) -> dict[str, Any]:
        """The arrays are views, which `Parameters` makes again."""
        return vars(self) | {"value": None, "gradient": None}

    @property
    def decays(self) -> bool:
        return self.bound > 0

    def view(self, buffer: Array) -> Array:
        return buffer[self.start : self.start + math.prod(self.shape)].reshape(self.shape)


@dataclass(frozen=True)
class Segment:
    """A stretch of the buffers that the optimiser treats alike: one table, or dense parameters as one row."""

    start: int
    rows: int
    width: int
    decays: bool
    table: bool

    def view(self, buffer: Array) -> Array:
        return (
            None if buffer is None else buffer[self.start : self.start + self.rows * self.width].reshape(self.rows, -1)
        )


class Parameters:
    """Layers `declare` theirs; then `allocate` lays them all out."""

    def __init__(self) -> None:
        self.named: dict[str, Parameter] = {}
        self.segments: list[Segment] = []
        self.values: Array = None
        self.gradients: Array = None
        self.quantized: dict[str, QuantizedMatrix] = {}
        """Those that the file held so. On the CPU they take the place of views of `values`."""
        self._apart: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"gradients": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self.values, np.ndarray):
            self.values = aligned_zeros(len(self.values), self.values.dtype)
            self.values[:] = state["values"]
        self._make_views()

    def _make_views(self) -> None:
        for name, parameter in self.named.items():
            if name in self._apart:
                parameter.value = self.quantized[name]
                continue
            parameter.value = None if self.values is None else parameter.view(self.values)
            parameter.gradient = None if self.gradients is None else parameter.view(self.gradients)

    def declare(self, name: str, *shape: int, bound: float = 0, table: bool = False) -> Parameter:
        self.named[name] = Parameter(name, shape, bound, table)
        return self.named[name]

    @property
    def count(self) -> int:
        return sum(math.prod(parameter.shape) for parameter in self.named.values())

    def allocate(self, ops: ArrayOps, trainable: bool) -> None:
        def kind(parameter: Parameter) -> tuple[str, bool]:
            return parameter.name if parameter.table else "", parameter.decays

        size = 0
        in_buffers = [parameter for name, parameter in self.named.items() if name not in self._apart]
        for (table, decays), group in itertools.groupby(sorted(in_buffers, key=kind), kind):
            start = size
            for parameter in group:
                parameter.start = size
                size = size + round_up(math.prod(parameter.shape), ALIGNMENT)
            shape = self.named[table].shape if table else (1, size - start)
            if size > start:
                self.segments.append(Segment(start, shape[0], math.prod(shape[1:]), decays, bool(table)))
        self.values = ops.zeros(size)
        self.gradients = ops.zeros(size) if trainable else None
        self._make_views()

    def random(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {name: (2 * rng.random(p.shape, np.float32) - 1) * np.float32(p.bound) for name, p in self.named.items()}

    def assign(self, ops: ArrayOps, weights: Mapping[str, Any]) -> None:
        for name, parameter in self.named.items():
            if name not in self._apart:
                ops.assign(parameter.value, np.asarray(weights[name]))

    def read(self, file: ModelFile) -> dict[str, np.ndarray | QuantizedMatrix]:
        return {name: restore_weights(file, name, parameter.shape) for name, parameter in self.named.items()}

    def load(self, ops: ArrayOps, file: ModelFile) -> None:
        """Checks the file before allocating anything by its settings."""
        weights = self.read(file)
        self.quantized = {name: each for name, each in weights.items() if isinstance(each, QuantizedMatrix)}
        self._apart = set(self.quantized) if ops.device == "cpu" else set()
        self.allocate(ops, trainable=False)
        self.assign(ops, weights)

    def on_host(self, ops: ArrayOps) -> dict[str, np.ndarray]:
        """In floats."""
        return {name: ops.to_host(parameter.value) for name, parameter in self.named.items()}

    def stored(self, ops: ArrayOps) -> dict[str, np.ndarray]:
        tensors: dict[str, np.ndarray] = {}
        for name, parameter in self.named.items():
            weights = self.quantized[name] if name in self.quantized else ops.to_host(parameter.value)
            tensors |= store_matrix(name, weights)
        return tensors
