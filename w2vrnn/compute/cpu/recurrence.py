"""The time loop for any cell: each step's product, and then its gates while they are still in cache.

A thread takes some rows of the batch and some units; threads that share rows meet at a barrier once a step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from w2vrnn.compute.cpu import barrier, simd
from w2vrnn.compute.cpu.barrier import meet
from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import Signature, cgutils, inline, kernel
from w2vrnn.compute.cpu.product import NOTHING, Flat, Matrix, Packed, Precision, from_column, multiply
from w2vrnn.compute.cpu.simd import Builder, Value, load_some, store_some, vector
from w2vrnn.compute.cpu.tags import Tag, compiled_for_tag, tag
from w2vrnn.compute.cpu.tile import PANEL, ROWS
from w2vrnn.compute.cpu.workers import Share, Workers, flat, grid
from w2vrnn.compute.formulas import Cell
from w2vrnn.compute.memory import round_up
from w2vrnn.compute.unrolled import Unrolled

PRODUCTS_PER_BARRIER = 100_000  # the least work that is worth one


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


@compiled_for_tag
def _names(cell: type[Cell]) -> Callable[..., Any]:
    """Tuples as long as the cell's gates, state, saved values and extra weights."""
    gates, state, saved, extra = ((0,) * len(names) for names in (cell.gates, cell.state, cell.saved, cell.extra))
    return lambda tag, arguments: (gates, state, saved, extra)


@compiled_for_tag
def _cell_forward(cell: type[Cell]) -> Callable[..., Any]:
    forward = inline(cell.forward)
    return lambda tag, arguments: forward(*arguments)


@compiled_for_tag
def _cell_backward(cell: type[Cell]) -> Callable[..., Any]:
    backward = inline(cell.backward)
    return lambda tag, arguments: backward(*arguments)


class Loop(NamedTuple):
    """The arrays of an `Unrolled`, flat; its shape; and the steps to run."""

    weights: Packed
    bias: Flat
    extra: Flat
    gate_inputs: Flat
    carry: Flat
    states: Flat
    outputs: Flat
    saved: Flat
    steps: int
    batch: int
    width: int
    start: int
    stop: int
    counters: np.ndarray


class Gradients(NamedTuple):
    outputs: Flat
    from_input: Flat
    from_previous: Flat
    extra: Flat
    state: Flat


EMPTY_LOOP = Loop._make([Packed(NOTHING.data, 0, 0), *[NOTHING.data] * 7, 0, 1, 1, 0, 0, barrier.new_counters(1)])
FORWARD = Signature(None, Precision(0, 0, 0, 0), EMPTY_LOOP, Share(0, 0, 0, 0, 0, 1), NOTHING.data, NOTHING.data)


@kernel
def run_forward(cell: Tag, precision: Precision, loop: Loop, share: Share, scratch: Flat, sums: Flat) -> None:
    gate_names, state_names, saved_names, extra_names = _names(cell, ())
    batch, width, gates = loop.batch, loop.width, len(gate_names)
    rows, plane = share.bottom - share.top, (loop.steps + 1) * batch * width
    columns = (((share.last - share.first - 1) // LANES + 1) * LANES * gates + PANEL - 1) // PANEL * PANEL
    weights = from_column(loop.weights, share.first * gates)
    out, nothing = Matrix(sums, 0, rows, columns, columns, 1), Matrix(sums, 0, 0, 0, 0, 1)
    for t in range(loop.start, loop.stop):
        previous_outputs = Matrix(loop.states, (t * batch + share.top) * width, rows, width, width, 1)
        multiply(precision, previous_outputs, weights, out, nothing, scratch)
        for row in range(share.top, share.bottom):
            token = t * batch + row
            for unit in range(share.first, share.last, LANES):
                at, count = token * width + unit, width - unit
                x = _gather(gate_names, loop.gate_inputs, token * gates * width + unit, width, count)
                x = _added(x, _gather(gate_names, loop.bias, unit, width, count))
                r = _gather(gate_names, sums, (row - share.top) * columns + (unit - share.first) * gates, LANES, LANES)
                state = _gather(state_names, loop.states, at, plane, count)
                extra = _gather(extra_names, loop.extra, unit, width, count)
                new, saved = _cell_forward(cell, (x, r, state, extra))
                store_some(loop.outputs, at, count, new[0])
                _scatter(_scaled(new, loop.carry[token]), loop.states, at + batch * width, plane, count)
                if len(loop.saved):  # for a backward pass
                    _scatter(saved, loop.saved, token * len(saved_names) * width + unit, width, count)
        meet(loop.counters, share.group, share.group_size)


@kernel
def run_backward(cell: Tag, precision: Precision, loop: Loop, share: Share, scratch: Flat, d: Gradients) -> None:
    gate_names, state_names, saved_names, extra_names = _names(cell, ())
    batch, width, depth = loop.batch, loop.width, len(gate_names) * loop.width
    rows, plane = share.bottom - share.top, (loop.steps + 1) * batch * width
    transposed_weights = from_column(loop.weights, share.first)
    d_previous_outputs = Matrix(d.state, share.top * width + share.first, rows, share.last - share.first, width, 1)
    for t in range(loop.stop - 1, loop.start - 1, -1):
        for row in range(share.top, share.bottom):
            token = t * batch + row
            for unit in range(share.first, share.last, LANES):
                at, count = token * width + unit, width - unit
                d_new = _gather(state_names, d.state, row * width + unit, batch * width, count)
                d_new = _scaled(d_new, loop.carry[token])
                d_total = (d_new[0] + load_some(d.outputs, at, count),) + d_new[1:]  # noqa: RUF005 - Numba needs the +
                saved = _gather(saved_names, loop.saved, token * len(saved_names) * width + unit, width, count)
                state = _gather(state_names, loop.states, at, plane, count)
                extra = _gather(extra_names, loop.extra, unit, width, count)
                d_x, d_r, d_state, d_extra = _cell_backward(cell, (d_total, saved, state, extra))
                _scatter(d_x, d.from_input, token * depth + unit, width, count)
                _scatter(d_r, d.from_previous, token * depth + unit, width, count)
                _scatter(d_state, d.state, row * width + unit, batch * width, count)
                _scatter(d_extra, d.extra, token * len(extra_names) * width + unit, width, count)
        meet(loop.counters, share.group, share.group_size)
        d_gates = Matrix(d.from_previous, (t * batch + share.top) * depth, rows, depth, depth, 1)
        multiply(precision, d_gates, transposed_weights, d_previous_outputs, d_previous_outputs, scratch)


def _plan(workers: Workers, run: Unrolled, start: int, stop: int) -> tuple[Loop, list[Share]]:
    steps, batch, width = run.outputs.shape
    per_unit = max(batch, ROWS) * len(run.layer.cell.gates) * width
    threads = workers.count_for((stop - start) * per_unit * width)
    shares = grid(batch, width, threads, 2 if width <= 256 else 4, -(-PRODUCTS_PER_BARRIER // per_unit))
    layer, counters = run.layer, barrier.new_counters(len(shares))
    arrays: Any = layer.bias.value, layer.extra.value, run.gate_inputs, run.carry, run.states, run.outputs, run.saved
    return Loop._make([run.packed_recurrent, *map(flat, arrays), steps, batch, width, start, stop, counters]), shares


def forward(workers: Workers, precision: Precision, run: Unrolled, start: int, stop: int) -> None:
    cell, (loop, shares) = run.layer.cell, _plan(workers, run, start, stop)
    largest = max((share.bottom - share.top) * round_up(share.last - share.first, PANEL) for share in shares)
    sums = run.ops.empty(len(shares), largest * len(cell.gates))
    calls = [(tag(cell), precision, loop, *part) for part in zip(shares, workers.scratch, sums)]
    workers.call_each(run_forward, calls, lambda: barrier.release(loop.counters))


def backward(workers: Workers, precision: Precision, run: Unrolled, start: int, stop: int) -> None:
    loop, shares = _plan(workers, run, start, stop)
    gradients = Gradients(*map(flat, (run.d_outputs, run.d_from_input, run.d_from_previous, run.d_extra, run.d_state)))
    calls = [(tag(run.layer.cell), precision, loop, *part, gradients) for part in zip(shares, workers.scratch)]
    workers.call_each(run_backward, calls, lambda: barrier.release(loop.counters))
