"""The time loop for any cell: each step's product, and then its gates while they are still in cache.

A thread takes some rows of the batch and some units; threads that share rows meet at a barrier once a step.
"""

import hashlib
import inspect
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, overload, register_model, unbox

from w2vrnn.compute.cpu import simd
from w2vrnn.compute.cpu.barrier import meet
from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import OPTIONS, inline, kernel
from w2vrnn.compute.cpu.product import Flat, multiply, panel_count, panel_size
from w2vrnn.compute.cpu.simd import Builder, Value, load_some, store_some, vector
from w2vrnn.compute.cpu.tile import PANEL
from w2vrnn.compute.formulas import Cell


class _CellType(types.Dummy):
    """Names a cell at compile time, and holds nothing at run time. Unlike a closure, it can be cached."""


register_model(_CellType)(models.OpaqueModel)
unbox(_CellType)(lambda kind, value, unboxing: NativeValue(unboxing.context.get_dummy_value()))
_CELLS: dict[_CellType, type[Cell]] = {}


@dataclass(frozen=True)
class CellTag:
    _numba_type_: _CellType


@cache
def tag(cell: type[Cell]) -> CellTag:
    source = inspect.getsource(cell.forward) + inspect.getsource(cell.backward)
    kind = _CellType(f"{cell.__qualname__}.{hashlib.sha256(source.encode()).hexdigest()[:12]}")
    _CELLS[kind] = cell
    return CellTag(kind)


def _places(builder: Builder, at: Value, stride: Value, count: int) -> list[Value]:
    return [builder.add(at, builder.mul(stride, stride.type(index))) for index in range(count)]


@intrinsic
def _gather(typing: Any, names: Any, array: Any, at: Any, stride: Any, count: Any) -> Any:
    """A vector for each of `names`, `stride` apart."""
    result = types.Tuple([vector] * len(names))

    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        places = _places(builder, values[2], values[3], len(names))
        loaded = [simd.emit_load_some(context, builder, array, values[1], place, values[4]) for place in places]
        return context.make_tuple(builder, result, loaded)

    return result(names, array, types.intp, types.intp, types.intp), emit


@intrinsic
def _scatter(typing: Any, vectors: Any, array: Any, at: Any, stride: Any, count: Any) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> None:
        places = _places(builder, values[2], values[3], len(vectors))
        for place, value in zip(places, cgutils.unpack_tuple(builder, values[0], len(vectors))):
            simd.emit_store_some(context, builder, array, values[1], place, values[4], value)

    return types.void(vectors, array, types.intp, types.intp, types.intp), emit


@intrinsic
def _scaled(typing: Any, vectors: Any, factor: Any) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        factors = simd.emit_splat(builder, values[1])
        return context.make_tuple(
            builder, vectors, [builder.fmul(v, factors) for v in cgutils.unpack_tuple(builder, values[0])]
        )

    return vectors(vectors, types.float32), emit


@intrinsic
def _added(typing: Any, some: Any, others: Any) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        pairs = zip(*(cgutils.unpack_tuple(builder, value) for value in values))
        return context.make_tuple(builder, some, [builder.fadd(a, b) for a, b in pairs])

    return some(some, others), emit


def _names(cell: Any) -> Any:
    """In a kernel: tuples as long as the cell's gates, state, saved and own."""


def _forward(cell: Any, a: Any, b: Any, state: Any, own: Any) -> Any:
    """In a kernel: the cell's `forward`."""


def _backward(cell: Any, a: Any, b: Any, state: Any, own: Any) -> Any:
    """In a kernel: the cell's `backward`."""


@overload(_names, jit_options=OPTIONS | {"forceinline": True}, strict=False)
def _compile_names(cell: Any) -> Any:
    gates, state, saved, own = ((0,) * len(getattr(_CELLS[cell], name)) for name in ("gates", "state", "saved", "own"))
    return lambda cell: (gates, state, saved, own)


def _compile_method(stub: Any, method: str) -> None:
    @overload(stub, jit_options=OPTIONS | {"forceinline": True}, strict=False)
    def choose(cell: Any, a: Any, b: Any, state: Any, own: Any) -> Any:
        compiled = inline(getattr(_CELLS[cell], method))
        return lambda cell, a, b, state, own: compiled(a, b, state, own)


_compile_method(_forward, "forward")
_compile_method(_backward, "backward")

Share = tuple[int, int, int, int, int, int]
"""A thread's first and last row, first and last unit, barrier group, and the number of threads in that group."""


@kernel
def run_forward(
    cell: CellTag,
    arrays: tuple[Flat, ...],
    shape: tuple[int, int, int],
    span: tuple[int, int],
    counters: np.ndarray,
    narrow: bool,
    scratch: Flat,
    share: Share,
    sums: Flat,
) -> None:
    weights, bias, own, inputs, carry, states, outputs, saved = arrays
    (steps, batch, width), (top, bottom, first, last, group, parties) = shape, share
    gate_names, state_names, saved_names, own_names = _names(cell)
    gates = len(gate_names)
    size = panel_size(width, narrow)
    plane = (steps + 1) * batch * width
    columns = panel_count(last - first, gates) * PANEL
    weights_at = first // PANEL * gates * size
    for t in range(span[0], span[1]):
        previous = (t * batch + top) * width, width, 1
        multiply(
            states,
            previous,
            (bottom - top, width, columns),
            weights,
            weights_at,
            size,
            sums,
            (0, columns),
            sums,
            (-1, 0),
            narrow,
            scratch,
        )
        for row in range(top, bottom):
            token = t * batch + row
            for unit in range(first, last, LANES):
                at, count = token * width + unit, width - unit
                x = _gather(gate_names, inputs, token * gates * width + unit, width, count)
                new, kept = _forward(
                    cell,
                    _added(x, _gather(gate_names, bias, unit, width, count)),
                    _gather(gate_names, sums, (row - top) * columns + (unit - first) * gates, LANES, LANES),
                    _gather(state_names, states, at, plane, count),
                    _gather(own_names, own, unit, width, count),
                )
                store_some(outputs, at, count, new[0])
                _scatter(_scaled(new, carry[token]), states, at + batch * width, plane, count)
                _scatter(kept, saved, token * len(saved_names) * width + unit, width, count)
        meet(counters, group, parties)


@kernel
def run_backward(
    cell: CellTag,
    arrays: tuple[Flat, ...],
    shape: tuple[int, int, int],
    span: tuple[int, int],
    counters: np.ndarray,
    narrow: bool,
    scratch: Flat,
    share: Share,
) -> None:
    transposed, own, d_inputs, carry, states, saved, d_outputs, d_recurrent, d_own, d_state = arrays
    (steps, batch, width), (top, bottom, first, last, group, parties) = shape, share
    gate_names, state_names, saved_names, own_names = _names(cell)
    depth, plane = len(gate_names) * width, (steps + 1) * batch * width
    size = panel_size(depth, narrow)
    for t in range(span[1] - 1, span[0] - 1, -1):
        for row in range(top, bottom):
            token = t * batch + row
            for unit in range(first, last, LANES):
                at, count = token * width + unit, width - unit
                d_new = _scaled(_gather(state_names, d_state, row * width + unit, batch * width, count), carry[token])
                d_x, d_r, d_old, d_mine = _backward(
                    cell,
                    (d_new[0] + load_some(d_outputs, at, count),) + d_new[1:],  # noqa: RUF005 - Numba needs the +
                    _gather(saved_names, saved, token * len(saved_names) * width + unit, width, count),
                    _gather(state_names, states, at, plane, count),
                    _gather(own_names, own, unit, width, count),
                )
                _scatter(d_x, d_inputs, token * depth + unit, width, count)
                _scatter(d_r, d_recurrent, token * depth + unit, width, count)
                _scatter(d_old, d_state, row * width + unit, batch * width, count)
                _scatter(d_mine, d_own, token * len(own_names) * width + unit, width, count)
        meet(counters, group, parties)
        left = ((t * batch + top) * depth, depth, 1)
        mine = (top * width + first, width)
        multiply(
            d_recurrent,
            left,
            (bottom - top, depth, last - first),
            transposed,
            first // PANEL * size,
            size,
            d_state,
            mine,
            d_state,
            mine,
            narrow,
            scratch,
        )
