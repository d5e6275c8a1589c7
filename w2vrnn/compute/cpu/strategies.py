"""The ways to multiply matrices on a CPU: one strategy for each instruction set and precision, and NumPy's BLAS."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from w2vrnn.compute.arrays import Array
from w2vrnn.compute.cpu import host, int8, int8_tile, product, tile
from w2vrnn.compute.cpu.product import NOTHING, Matrix, Packed, Precision
from w2vrnn.compute.cpu.workers import Workers, flat, grid
from w2vrnn.compute.memory import aligned_zeros
from w2vrnn.compute.quantized import QuantizedMatrix
from w2vrnn.progress import log

DECODED_COLUMNS = 16 * tile.PANEL
Allocate = Callable[[int], np.ndarray]


def as_matrix(array: np.ndarray) -> Matrix:
    """A contiguous matrix, or the transpose of one."""
    rows, columns = array.shape
    if array.flags.c_contiguous:
        return Matrix(array.ravel(), 0, rows, columns, columns, 1)
    return Matrix(flat(array.T), 0, rows, columns, 1, rows)


@dataclass(frozen=True, eq=False)
class Tiled:
    """Our own product, of packed panels. Kernels can call it, through `precision`."""

    name: str
    values_per_word: int
    tile: Any
    agrees_with_twin: Callable[[], bool] = lambda: True
    """For a tile of special instructions: runs them beside their portable twin."""
    multiply_panels: Any = product.multiply_panels

    @cached_property
    def precision(self) -> Precision:
        return Precision(
            self.values_per_word,
            tile=tile.TILE.address(self.tile),
            pack=product.PACK.address(product.pack_panels),
            multiply=product.MULTIPLY.address(self.multiply_panels),
        )

    @cached_property
    def _multiply(self) -> Callable[..., None]:
        """Without the search for its arguments' types, which takes longer than a small product."""
        return self.multiply_panels.compile(product.MULTIPLY.types)

    def panel_size(self, depth: int) -> int:
        return product.panel_size.py_func(self.precision, depth)

    def packed_size(self, depth: int, columns: int, gates: int = 1) -> int:
        return product.panel_count.py_func(columns // gates, gates) * self.panel_size(depth)

    def pack(self, workers: Workers, array: Array, allocate: Allocate, gates: int = 1) -> Packed:
        (depth, columns), size = array.shape, self.panel_size(len(array))
        packed = Packed(allocate(self.packed_size(depth, columns, gates)), 0, size)
        if isinstance(array, QuantizedMatrix) and gates == 1:  # so that a large table is never all in floats
            for first in range(0, columns, DECODED_COLUMNS):
                rest = Packed(packed.words[first // tile.PANEL * size :], 0, size)
                self._pack_into(workers, array[:, first : first + DECODED_COLUMNS], gates, rest)
        else:
            self._pack_into(workers, np.asarray(array), gates, packed)
        return packed

    def _pack_into(self, workers: Workers, array: np.ndarray, gates: int, packed: Packed) -> None:
        panels = product.panel_count.py_func(array.shape[1] // gates, gates)
        workers.spread(partial(self._pack_panels, as_matrix(array), gates, packed), panels, array.size)

    def _pack_panels(self, matrix: Matrix, gates: int, packed: Packed, first: int, last: int) -> None:
        product.pack_panels(self.precision, matrix, gates, packed, first, last)

    def multiply(self, workers: Workers, left: Array, right: Packed, out: Array, add: Array) -> None:
        source, _, rows, depth, row_stride, depth_stride = as_matrix(left)
        target, columns = flat(out), out.shape[1]
        threads = workers.count_for(max(rows, tile.ROWS) * depth * columns)  # fewer rows wait on memory as long
        calls = []
        for (top, bottom, first, last, _, _), scratch in zip(grid(rows, columns, threads, tile.ROWS), workers.scratch):
            left_part = Matrix(source, top * row_stride, bottom - top, depth, row_stride, depth_stride)
            out_part = Matrix(target, top * columns + first, bottom - top, last - first, columns, 1)
            if add is None:
                add_part = NOTHING
            elif add is out:
                add_part = out_part
            else:
                add_part = Matrix(flat(add), first, bottom - top, last - first, 0, 1)
            right_part = product.from_column.py_func(right, first)
            calls.append((self.precision, left_part, right_part, out_part, add_part, scratch))
        workers.call_each(self._multiply, calls)


class Int8(Tiled):
    """Only for trained weights, which Python packs once. Kernels cannot."""

    @cached_property
    def precision(self) -> Precision:
        multiply = product.MULTIPLY.address(self.multiply_panels)
        return Precision(self.values_per_word, tile=tile.TILE.address(self.tile), pack=0, multiply=multiply)

    def panel_size(self, depth: int) -> int:
        return int8.panel_size(depth)

    def _pack_panels(self, matrix: Matrix, gates: int, packed: Packed, first: int, last: int) -> None:
        float32 = Precision(1, 0, 0, 0)
        floats = aligned_zeros(product.panel_size.py_func(float32, matrix.rows))
        for panel in range(first, last):
            product.pack_panels(float32, matrix, gates, Packed(floats, 0, 0), panel, panel + 1)
            int8.quantize_panel(floats, matrix.rows, packed.words[panel * packed.panel_size :])


class Blas:
    """NumPy's product, in float32 and on its own threads. Kernels cannot call it, so the time loop stays tiled."""

    def pack(self, workers: Workers, array: Array, allocate: Allocate) -> Array:
        return np.asarray(array)

    def multiply(self, workers: Workers, left: Array, right: Array, out: Array, add: Array) -> None:
        if add is out:
            out += left @ right
            return
        np.matmul(left, right, out=out)
        if add is not None:
            out += add


FLOAT32 = Tiled("float32", 1, tile.float32)
PORTABLE_BFLOAT16 = Tiled("bfloat16", 2, tile.portable_bfloat16)
AVX512_BFLOAT16 = Tiled("bfloat16", 2, tile.avx512_bfloat16, tile.bfloat16_agrees_with_twin)
PORTABLE_INT8 = Int8("int8", 4, int8_tile.portable, multiply_panels=int8.multiply_panels)
NATIVE_INT8 = Int8("int8", 4, int8_tile.native, int8_tile.agrees_with_twin, int8.multiply_panels)
BLAS = Blas()


@cache
def _checked(special: Tiled, twin: Tiled) -> Tiled:
    if special.agrees_with_twin():
        return special
    log.warning("This CPU's %s instructions give wrong sums, so slower ones are used.", special.name)
    return twin


def choose(precision: str) -> tuple[Tiled, Tiled | Blas]:
    """The strategies for the time loop, and for all other products."""
    if precision == "auto":
        precision = "bfloat16" if host.GAINS_FROM_BFLOAT16 else "float32"
    if precision == "float32":
        return FLOAT32, BLAS if host.GAINS_FROM_BLAS else FLOAT32
    if precision == "int8":
        tiled = _checked(NATIVE_INT8, PORTABLE_INT8)
    else:
        tiled = _checked(AVX512_BFLOAT16, PORTABLE_BFLOAT16) if host.HAS_BFLOAT16 else PORTABLE_BFLOAT16
    return tiled, tiled
