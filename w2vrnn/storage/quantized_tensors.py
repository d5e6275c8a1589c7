"""Quantised tensors in a model file. One that is called NAME is stored as several, called NAME.something."""

import math

import numpy as np

from w2vrnn.compute.quantized import QuantizedMatrix
from w2vrnn.storage import bits
from w2vrnn.storage.bits import PackedIntegers
from w2vrnn.storage.model_file import ModelFile

Tensors = dict[str, np.ndarray]


def store_integers(name: str, numbers: np.ndarray | PackedIntegers) -> Tensors:
    if isinstance(numbers, np.ndarray):
        return {name: numbers}
    return {f"{name}.packed": numbers.data, f"{name}.layout": np.array([numbers.bits, numbers.size], np.int64)}


def restore_integers(file: ModelFile, name: str, size: int | None, most_bits: int = 31) -> PackedIntegers:
    """`size` is None if any will do."""
    width, found = file.tensor(f"{name}.layout", (2,), np.int64).tolist()
    if not 1 <= width <= most_bits or found < 0 or size not in (None, found):
        raise file.damaged(f"its tensor {name!r} does not fit its config")
    return PackedIntegers(file.tensor(f"{name}.packed", (bits.packed_size(found, width),), np.uint8), width, found)


def store_matrix(name: str, matrix: np.ndarray | QuantizedMatrix) -> Tensors:
    """The codes are made unsigned, by adding half of their range."""
    if isinstance(matrix, np.ndarray):
        return {name: matrix}
    unsigned = matrix.codes.ravel().view(np.uint8) + np.uint8(1 << (matrix.bits - 1))
    packed = PackedIntegers(bits.pack(unsigned, matrix.bits), matrix.bits, matrix.size)
    return store_integers(name, packed) | {f"{name}.scales": matrix.scales}


def restore_weights(file: ModelFile, name: str, shape: tuple[int | None, ...]) -> np.ndarray | QuantizedMatrix:
    """Floats, or a quantised matrix. Only the last size may be None, for any."""
    if name in file.entries or len(shape) != 2:
        return file.weights(name, shape)
    packed = restore_integers(file, name, None if None in shape else math.prod(shape), most_bits=8)  # type: ignore[arg-type]
    with file.reading():
        codes = bits.unpack_all(packed, np.uint8).reshape(shape[0] or 0, -1)
    codes -= np.uint8(1 << (packed.bits - 1))
    scales = file.finite(f"{name}.scales", (None, None), largest=1e7)
    if scales.shape not in ((len(codes), 1), (1, codes.shape[1])):
        raise file.damaged(f"the scales of its tensor {name!r} do not fit it")
    return QuantizedMatrix(codes.view(np.int8), scales.copy(), packed.bits)
