"""Whole numbers of any width up to 32 bits, packed without gaps. The first takes the lowest bits of the first byte."""

from typing import NamedTuple

import numpy as np

PADDING = 8  # bytes at the end, so that any number can be read as part of 8 bytes
AT_ONCE = 1 << 16  # numbers; a multiple of 8


class PackedIntegers(NamedTuple):
    data: np.ndarray
    bits: int
    size: int

    @classmethod
    def of(cls, numbers: np.ndarray) -> "PackedIntegers":
        """In as few bits as the largest needs. None may be negative."""
        bits = int(numbers.max(initial=1)).bit_length()
        return cls(pack(numbers, bits), bits, len(numbers))


def packed_size(count: int, bits: int) -> int:
    return -(-count * bits // 8) + PADDING


def pack(numbers: np.ndarray, bits: int) -> np.ndarray:
    if bits == 8:
        return np.concatenate([numbers.astype(np.uint8), np.zeros(PADDING, np.uint8)])
    pieces = []
    for start in range(0, len(numbers), AT_ONCE):
        as_bytes = numbers[start : start + AT_ONCE].astype("<u4").view(np.uint8).reshape(-1, 4)
        pieces.append(np.packbits(np.unpackbits(as_bytes, 1, bits, "little"), bitorder="little"))
    return np.concatenate([*pieces, np.zeros(PADDING, np.uint8)])


def unpack(data: np.ndarray, bits: int, places: np.ndarray) -> np.ndarray:
    """The numbers at those places."""
    from_each_byte = np.ndarray(len(data) - 7, "<i8", data.data, strides=(1,))
    starts = np.asarray(places, np.int64) * bits
    return (from_each_byte[starts >> 3] >> (starts & 7)) & ((1 << bits) - 1)


def unpack_all(packed: PackedIntegers, dtype: type) -> np.ndarray:
    if packed.bits == 8:
        return packed.data[: packed.size].astype(dtype)
    numbers: np.ndarray = np.empty(packed.size, dtype)
    for start in range(0, packed.size, AT_ONCE):
        stop = min(start + AT_ONCE, packed.size)
        numbers[start:stop] = unpack(packed.data, packed.bits, np.arange(start, stop))
    return numbers
