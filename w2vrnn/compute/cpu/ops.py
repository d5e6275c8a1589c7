"""The CPU back end: deals each operation's kernel out to threads."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps, Inputs, Unrolled
from w2vrnn.compute.cpu import barrier, product, recurrence, rowwise, softmax
from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.tile import PANEL, ROWS
from w2vrnn.compute.memory import aligned_zeros, round_up
from w2vrnn.compute.threads import run_parts, share

# The least work that is worth waking a thread for, or worth a barrier. Fewer than ROWS rows wait on memory as long.
PRODUCTS_PER_THREAD, ELEMENTS_PER_THREAD, PRODUCTS_PER_BARRIER = 2_000_000, 100_000, 100_000
SOFTMAX_BLOCK, SOFTMAX_ELEMENTS = 256, 1 << 26
ALL_ROWS, NOTHING = np.zeros(0, np.int32), np.zeros(0, np.float32)

panel_size, panel_count = product.panel_size.py_func, product.panel_count.py_func


@dataclass(frozen=True)
class Panels:
    words: np.ndarray
    size: int


def _flat(array: Array) -> np.ndarray:
    """A view that kernels may write through."""
    if array is None:
        return NOTHING
    if not array.flags.c_contiguous:
        raise ValueError("Kernels need contiguous arrays.")
    return array.ravel()


def _strided(matrix: np.ndarray) -> tuple[np.ndarray, int, int]:
    """A contiguous matrix, or the transpose of one, as a flat array with its row and column strides."""
    return (matrix.ravel(), matrix.shape[1], 1) if matrix.flags.c_contiguous else (_flat(matrix.T), 1, matrix.shape[0])


def _aligned_share(total: int, unit: int, part: int, parts: int) -> tuple[int, int]:
    first, last = share(-(-total // unit), part, parts)
    return first * unit, min(last * unit, total)


@lru_cache(1024)
def _grid(rows: int, columns: int, threads: int, row_cost: int, least_columns: int = 1) -> list[recurrence.Share]:
    """The division of a matrix among threads whose largest share is cheapest.

    Each thread streams its part of the right operand whatever its rows, which costs as much as `row_cost` more rows,
    and copies its part of the left one, which costs as much as some more columns.
    """
    panels = -(-columns // PANEL)

    def cost(split: tuple[int, int]) -> tuple[int, int]:
        return (-(-rows // split[0]) + row_cost) * (-(-panels // split[1]) * PANEL + 16), split[1]

    most = max(min(panels, columns // least_columns), 1)
    down, across = min(((n, min(threads // n, most)) for n in range(1, min(threads, rows) + 1)), key=cost)
    return [
        (*share(rows, i, down), *_aligned_share(columns, PANEL, j, across), i, across)
        for i, j in itertools.product(range(down), range(across))
    ]


class CpuOps(ArrayOps):
    def __init__(self, threads: int, narrow: bool = False, frozen: bool = False) -> None:
        super().__init__(np.float32, frozen)
        self.threads, self.narrow = threads, narrow
        self._scratch = [aligned_zeros(product.SCRATCH_SIZE) for _ in range(threads)]
        self._tape: list[Callable[[], Any]] | None = None

    def like(self, frozen: bool) -> "CpuOps":
        return CpuOps(self.threads, self.narrow, frozen)

    def __reduce__(self) -> tuple[Any, ...]:
        """Working memory is not copied, and weights are packed again where the copy is used."""
        return CpuOps, (self.threads, self.narrow, self.frozen)

    def zeros(self, *shape: int) -> Array:
        return aligned_zeros(shape)

    def replayed(self, step: Callable[[Inputs], Array], plain: bool = False) -> Callable[[Inputs], Array]:
        """For one token, the Python between the kernels takes longer than they do; a tape of their calls skips it."""
        if not (plain and self.frozen):
            return super().replayed(step)
        recorded: dict[Any, tuple[Inputs, list[Callable[[], Any]], Array]] = {}

        def run(inputs: Inputs) -> Array:
            if (key := tuple(array.shape for array in inputs.values())) in recorded:
                held, tape, result = recorded[key]
                for name, array in inputs.items():
                    held[name][...] = array
                for call in tape:
                    call()
                return result
            held = {name: array.copy() for name, array in inputs.items()}
            self._tape = []
            try:
                result = step(held)
                recorded.clear()
                recorded[key] = held, self._tape, result
                return result
            finally:
                self._tape = None

        return run

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._tape is not None:
            self._tape.append(partial(function, *arguments))
        return function(*arguments)

    def _call_each(
        self, kernel: Any, calls: Sequence[tuple[Any, ...]], abort: Callable[[], None] = lambda: None
    ) -> None:
        """Runs `kernel` on each tuple of arguments, a thread to each."""
        if len(calls) == 1:
            self._call(kernel, *calls[0])
        else:
            self._call(run_parts, lambda part: kernel(*calls[part]), len(calls), abort)

    def _parts(self, work: int, per_thread: int) -> int:
        return max(min(self.threads, work // per_thread), 1)

    def _spread(self, work: Callable[[int, int], Any], count: int, elements: int, unit: int = 1) -> list[Any]:
        """Calls work(first, last) on shares of range(count)."""
        parts = min(self._parts(elements, ELEMENTS_PER_THREAD), -(-count // unit)) or 1
        return run_parts(lambda part: work(*_aligned_share(count, unit, part, parts)), parts)

    def _pack(self, matrix: Array, gates: int) -> Panels:
        (depth, columns), (source, *strides) = matrix.shape, _strided(matrix)
        size = panel_size(depth, self.narrow)
        count = panel_count(columns // gates, gates)
        words = self.empty(count * size)
        self._spread(
            lambda first, last: product.pack(
                source, (0, *strides), depth, columns // gates, gates, first, last, self.narrow, words
            ),
            count,
            matrix.size,
        )
        return Panels(words, size)

    def matmul(self, left: Array, right: Panels, out: Array, add: Array = None) -> Array:
        rows, depth = left.shape
        columns = out.shape[1]
        source, row_stride, depth_stride = _strided(left)
        target = _flat(out)
        addend = _flat(add)
        add_stride = columns if add is out else 0
        shares = _grid(rows, columns, self._parts(max(rows, ROWS) * depth * columns, PRODUCTS_PER_THREAD), ROWS)

        calls = [
            (
                *(source, (top * row_stride, row_stride, depth_stride), (bottom - top, depth, last - first)),
                *(right.words, first // PANEL * right.size, right.size),
                *(target, (top * columns + first, columns)),
                *(addend, (-1 if add is None else top * add_stride + first, add_stride)),
                *(self.narrow, scratch),
            )
            for (top, bottom, first, last, _, _), scratch in zip(shares, self._scratch)
        ]
        self._call_each(product.multiply, calls)
        return out

    def gather(self, table: Array, ids: Array) -> Array:
        return self._call(table.take, ids, 0, self.empty(*ids.shape, *table.shape[1:]), "clip")

    def copy(self, target: Array, source: Array) -> None:
        self._call(np.copyto, target, source)

    def scatter_add(self, table: Array, ids: Array, values: Array) -> None:
        rowwise.scatter_add(_flat(table), ids.ravel(), _flat(values), table.size // len(table))

    def add_column_sums(self, total: Array, matrix: Array) -> None:
        self._spread(
            lambda a, b: rowwise.add_column_sums(_flat(total), _flat(matrix), a, b), total.size, matrix.size, 16
        )

    def multiply(self, a: Array, b: Array, out: Array = None) -> Array:
        out = self.empty(*a.shape) if out is None else out
        b = np.broadcast_to(b, a.shape)
        self._spread(lambda first, last: np.multiply(a[first:last], b[first:last], out=out[first:last]), len(a), a.size)
        return out

    def row_dots(self, a: Array, b: Array) -> Array:
        return np.einsum("nd,nd->n", a, b)

    def dropout_mask(self, shape: tuple[int, ...], rate: float, seed: Array) -> Array:
        mask = self.empty(*shape)
        numbers = (np.uint32(rate * 2**32), np.float32(1 / (1 - rate)), seed[0])
        self._spread(
            lambda first, last: rowwise.fill_mask(_flat(mask), first, last, *numbers), mask.size, mask.size, 16
        )
        return mask

    def _step_shares(self, run: Unrolled, steps: int) -> list[recurrence.Share]:
        _, batch, width = run.outputs.shape
        per_unit = max(batch, ROWS) * len(run.cell.gates) * width
        threads = self._parts(steps * per_unit * width, PRODUCTS_PER_THREAD)
        return _grid(batch, width, threads, 2 if width <= 256 else 4, -(-PRODUCTS_PER_BARRIER // per_unit))

    def _run_steps(
        self, kernel: Any, run: Unrolled, arrays: Sequence[Array], span: tuple[int, int], own: Sequence[tuple[Any, ...]]
    ) -> None:
        """`own` has each thread's share, and any further arguments."""
        counters = barrier.new_counters(len(own))
        common = recurrence.tag(run.cell), tuple(map(_flat, arrays)), run.outputs.shape, span, counters, self.narrow
        calls = [(*common, scratch, *mine) for scratch, mine in zip(self._scratch, own)]
        self._call_each(kernel, calls, lambda: barrier.release(counters))

    def recur(self, run: Unrolled, weights: Panels, start: int, stop: int) -> None:
        arrays = weights.words, run.bias, run.own, run.inputs, run.carry, run.states, run.outputs, run.saved
        shares = self._step_shares(run, stop - start)
        largest = max((bottom - top) * round_up(last - first, PANEL) for top, bottom, first, last, *_ in shares)
        sums = self.empty(len(shares), largest * len(run.cell.gates))
        self._run_steps(recurrence.run_forward, run, arrays, (start, stop), list(zip(shares, sums)))

    def recur_back(self, run: Unrolled, transposed: Panels, start: int, stop: int) -> None:
        arrays = transposed.words, run.own, run.inputs, run.carry, run.states, run.saved
        gradients = run.d_outputs, run.d_recurrent, run.d_own, run.d_state
        shares = list(zip(self._step_shares(run, stop - start)))
        self._run_steps(recurrence.run_backward, run, arrays + gradients, (start, stop), shares)

    def log_partition(
        self, features: Array, weights: Array, bias: Array, skip: Array, own: Array, gradients: Sequence[Array] = ()
    ) -> Array:
        totals = self.empty(len(features))
        height = max(SOFTMAX_ELEMENTS // len(weights), 64)
        for top in range(0, len(features), height):
            some = slice(top, top + height)
            with self.scratch():
                some_gradients = gradients and (gradients[0][some], *gradients[1:])
                totals[some] = self._log_partition(features[some], weights, bias, skip[some], own[some], some_gradients)
        return totals

    def _log_partition(
        self, features: Array, weights: Array, bias: Array, skip: Array, own: Array, gradients: Sequence[Array]
    ) -> Array:
        tokens, depth = features.shape
        words = len(weights)
        narrow = self.narrow
        keep = bool(gradients)
        parts = self._parts(tokens * depth * words, PRODUCTS_PER_THREAD)
        width = round_up(-(-words // round_up(-(-words // SOFTMAX_BLOCK), parts)), PANEL)
        blocks = -(-words // width)
        parts, shape = min(parts, blocks), (tokens, depth, words, width)
        packed = self.empty(parts, round_up(width, 2 * LANES) * round_up(depth, 2 * PANEL))
        powers = self.empty(1, blocks * tokens * width) if keep else self.empty(parts, product.BLOCK_ROWS * width)
        peaks, sums = self.empty(2, blocks, tokens)

        def forward(part: int) -> None:
            arrays = features, weights, bias, powers[part % len(powers)], peaks, sums, packed[part], self._scratch[part]
            softmax.exponentiate(tuple(map(_flat, arrays)), skip, shape, *share(blocks, part, parts), keep, narrow)

        run_parts(forward, parts)
        peak = np.maximum(peaks.max(axis=0), own)
        factors = np.exp(np.maximum(peaks - peak, -80))
        total = (factors * sums).sum(axis=0) + np.exp(own - peak)
        if gradients:
            factors /= total
            factors[factors < 1e-12] = 0  # products with them would be denormal, and slow
            right = self._pack(features, 1).words
            shares = [gradients[0], *self.empty(parts - 1, tokens, depth)]

            def backward(part: int) -> None:
                arrays = (
                    right,
                    weights,
                    powers,
                    factors,
                    shares[part],
                    *gradients[1:],
                    packed[part],
                    self._scratch[part],
                )
                softmax.spread_gradients(tuple(map(_flat, arrays)), shape, *share(blocks, part, parts), narrow)

            def add_up(first: int, last: int) -> None:
                for other in shares[1:]:
                    shares[0][first:last] += other[first:last]

            run_parts(backward, parts)
            self._spread(add_up, tokens, (parts - 1) * features.size)
        return peak + np.log(total)

    def _over_rows(self, work: Callable[..., Any], matrix: Array, chosen: Array) -> list[Any]:
        """Calls work(width, chosen, first, last)."""
        width = rowwise.RUN if chosen is None else matrix.shape[1]
        count, chosen = (-(-matrix.size // width), ALL_ROWS) if chosen is None else (len(chosen), chosen)
        return self._spread(lambda first, last: work(width, chosen, first, last), count, count * width)

    def sum_of_squares(self, matrix: Array, chosen: Array) -> Array:
        return np.float64(
            sum(self._over_rows(lambda *rows: rowwise.sum_of_squares(_flat(matrix), *rows), matrix, chosen))
        )

    def scale_rows(self, matrix: Array, chosen: Array, factors: Array) -> None:
        factors = factors.astype(np.float32)
        self._over_rows(
            lambda w, c, first, last: rowwise.scale_rows(_flat(matrix), w, c, factors, first, last), matrix, chosen
        )

    def descend(
        self, value: Array, gradient: Array, mean: Array, square: Array, chosen: Array, settings: Array
    ) -> None:
        arrays = tuple(map(_flat, (value, gradient, mean, square, settings)))
        self._over_rows(lambda *rows: rowwise.descend(arrays, *rows), value, chosen)
