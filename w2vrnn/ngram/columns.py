"""A column of the trie is a plain array or, once quantised, a packed one. Kernels and NumPy code read both alike."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from w2vrnn.compute.cpu.jit import OPTIONS
from w2vrnn.compute.cpu.simd import load_8_bytes, prefetch_to_read, u64
from w2vrnn.storage import bits
from w2vrnn.storage.bits import PackedIntegers
from w2vrnn.storage.model_file import ModelFile
from w2vrnn.storage.quantized_tensors import Tensors, restore_integers, store_integers


class PackedFloats(NamedTuple):
    """Each is one of a few `levels`, whose number is packed."""

    data: np.ndarray
    bits: int
    size: int
    levels: np.ndarray


Column = Any  # an array, PackedIntegers or PackedFloats


def store(name: str, column: Column) -> Tensors:
    if isinstance(column, PackedFloats):
        return store_integers(name, PackedIntegers(*column[:3])) | {f"{name}.levels": column.levels}
    return store_integers(name, column)


def restore(file: ModelFile, name: str, size: int, dtype: type) -> Column:
    if name in file.entries:
        return file.weights(name, (size,)) if dtype is np.float32 else file.tensor(name, (size,), dtype)
    packed = restore_integers(file, name, size)
    return PackedFloats(*packed, file.weights(f"{name}.levels", (1 << packed.bits,))) if dtype is np.float32 else packed


def length(column: Column) -> int:
    return len(column) if isinstance(column, np.ndarray) else column.size


def take(column: Column, places: Any) -> Any:
    """column[places], for a number, an array or a slice."""
    if isinstance(column, np.ndarray):
        return column[places]
    if isinstance(places, slice):
        places = np.arange(*places.indices(column.size))
    numbers = bits.unpack(column.data, column.bits, places)
    return column.levels[numbers] if isinstance(column, PackedFloats) else numbers.astype(np.int32)


def pieces(column: Column, overlap: int = 0) -> Iterator[np.ndarray]:
    """The whole column, without unpacking much of it at a time."""
    step = max(len(column), 1) if isinstance(column, np.ndarray) else bits.AT_ONCE
    return (take(column, slice(start, start + step + overlap)) for start in range(0, length(column), step))


def plain(column: Column) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column
    numbers = bits.unpack_all(column, np.int32)
    return column.levels[numbers] if isinstance(column, PackedFloats) else numbers


def at(column: Column, place: int) -> Any:
    """`take`, for one place in a kernel."""
    return take(column, place)


def fetch(column: Column, place: int) -> None:
    """In a kernel, asks early for what `at` will read."""


@overload(at, jit_options=OPTIONS | {"forceinline": True})
def _at(column: Any, place: Any) -> Any:
    def plain_value(column: Any, place: Any) -> Any:
        return column[u64(place)]

    def packed_integer(column: Any, place: Any) -> Any:
        start = place * column.bits
        return np.int64(load_8_bytes(column.data, start >> 3) >> u64(start & 7)) & ((1 << column.bits) - 1)

    def packed_float(column: Any, place: Any) -> Any:
        return column.levels[u64(at(PackedIntegers(column.data, column.bits, column.size), place))]

    if isinstance(column, types.Array):
        return plain_value
    return packed_float if "levels" in column.fields else packed_integer


@overload(fetch, jit_options=OPTIONS | {"forceinline": True}, strict=False)
def _fetch(column: Any, place: Any) -> Any:
    if isinstance(column, types.Array):
        return lambda column, place: prefetch_to_read(column, place)
    return lambda column, place: prefetch_to_read(column.data, (place * column.bits) >> 3)
