"""Building an ONNX graph from arithmetic on named values, so that each cell's own equations write its nodes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np

from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.bptt import Layer
from w2vrnn.errors import import_extra
from w2vrnn.nn.parameters import Parameter

OPSETS, IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8

Shape = Sequence[int | str] | None


@dataclass(frozen=True)
class Value:
    graph: "Graph"
    name: str

    @property
    def functions(self) -> "Graph":
        """Where `formulas.tanh` finds its function."""
        return self.graph

    def _apply(self, operator: str, other: Any) -> "Value":
        return self.graph.node(operator, self, other)

    def _apply_reversed(self, operator: str, other: Any) -> "Value":
        return self.graph.node(operator, other, self)

    __add__ = __radd__ = partialmethod(_apply, "Add")
    __mul__ = __rmul__ = partialmethod(_apply, "Mul")
    __sub__, __rsub__ = partialmethod(_apply, "Sub"), partialmethod(_apply_reversed, "Sub")
    __truediv__, __rtruediv__ = partialmethod(_apply, "Div"), partialmethod(_apply_reversed, "Div")
    __matmul__ = partialmethod(_apply, "MatMul")

    def __neg__(self) -> "Value":
        return self.graph.node("Neg", self)


class Graph:
    """`ops` holds the weights. A loop's body is a graph with an `outer` one, whose values it can use."""

    def __init__(self, ops: ArrayOps, outer: "Graph | None" = None) -> None:
        self.onnx, self.ops = import_extra("onnx", "ONNX export"), ops
        self.numbers: Iterator[int] = outer.numbers if outer else itertools.count()
        self.constants: dict[str, np.ndarray] = outer.constants if outer else {}
        self.nodes: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def _new(self) -> Value:
        return Value(self, f"value{next(self.numbers)}")

    def _described(self, name: str, dtype: type, shape: Shape) -> Any:
        helper = self.onnx.helper
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    def input(self, name: str | None = None, dtype: type = np.float32, shape: Shape = None) -> Value:
        value = Value(self, name) if name else self._new()
        self.inputs.append(self._described(value.name, dtype, shape))
        return value

    def output(self, value: Value, name: str | None = None, shape: Shape = None) -> None:
        name = name or self._new().name
        self.nodes.append(self.onnx.helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(self._described(name, np.float32, shape))

    def value(self, operand: Any) -> Value:
        """Weights keep their names, and are stored once. Whole numbers in a list or an array are int64."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, Parameter):
            if operand.name not in self.constants:
                self.constants[operand.name] = self.ops.to_host(operand.value)
            return Value(self, operand.name)
        value, array = self._new(), np.asarray(operand)
        is_index = array.dtype.kind == "i" and not isinstance(operand, int)
        self.constants[value.name] = array.astype(np.int64 if is_index else np.float32)
        return value

    def nodes_of(self, count: int, operator: str, *operands: Any, **attributes: Any) -> list[Value]:
        """An operator with several results."""
        results, names = [self._new() for _ in range(count)], [self.value(each).name for each in operands]
        self.nodes.append(self.onnx.helper.make_node(operator, names, [each.name for each in results], **attributes))
        return results

    def node(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        return self.nodes_of(1, operator, *operands, **attributes)[0]

    def tanh(self, x: Value) -> Value:
        return self.node("Tanh", x)

    def pick(self, x: Any, *indices: int) -> Value:
        """x[indices]"""
        for index in indices:
            x = self.node("Gather", x, np.int64(index))
        return x

    def stack(self, values: Sequence[Value]) -> Value:
        return self.node("Concat", *(self.node("Unsqueeze", each, [0]) for each in values), axis=0)

    def as_factor(self, condition: Value) -> Value:
        """1 where it holds and else 0, with one more axis, for the units."""
        return self.node("Unsqueeze", self.node("Cast", condition, to=self.onnx.TensorProto.FLOAT), [-1])

    def recurrent_layer(
        self, layer: Layer, x: Value, state: Sequence[Value], keep: Value | None = None
    ) -> tuple[Value, list[Value]]:
        """Returns the (T, B, H) outputs and the last state. The state is cleared before a step where `keep` is 0."""
        cell, gates, body = layer.cell, len(layer.cell.gates), Graph(self.ops, self)
        scanned = [x @ layer.input + layer.bias, *([] if keep is None else [keep])]
        before, from_input = [body.input() for _ in state], body.input()
        if keep is not None:
            factor = body.input()
            before = [each * factor for each in before]
        new, _ = cell.forward(
            tuple(body.nodes_of(gates, "Split", from_input, axis=1)),
            tuple(body.nodes_of(gates, "Split", before[0] @ layer.recurrent, axis=1)),
            tuple(before),
            tuple(body.pick(layer.extra, row) for row in range(len(cell.extra))),
        )
        for each in *new, new[0]:
            body.output(each)
        loop = self.onnx.helper.make_graph(body.nodes, "step", body.inputs, body.outputs)
        *last, outputs = self.nodes_of(
            len(state) + 1, "Scan", *state, *scanned, body=loop, num_scan_inputs=len(scanned)
        )
        return outputs, last

    def serialized(self, metadata: Mapping[str, str]) -> bytes:
        helper = self.onnx.helper
        constants = [self.onnx.numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        domains = {node.domain for node in self.nodes}
        model = helper.make_model(
            helper.make_graph(self.nodes, "w2vrnn", self.inputs, self.outputs, constants),
            opset_imports=[
                helper.make_opsetid(domain, version) for domain, version in OPSETS.items() if domain in domains
            ],
            ir_version=IR_VERSION,
            producer_name="w2vrnn",
        )
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())
