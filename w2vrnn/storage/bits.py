"""Whole numbers of any width up to 32 bits, packed without gaps. The first takes the lowest bits of the first byte."""

import numpy as np

PADDING = 8  # bytes at the end, so that any number can be read as part of 8 bytes
AT_ONCE = 1 << 16  # numbers; a multiple of 8


def packed_size(count: int, bits: int) -> int:
    return -(-count * bits // 8) + PADDING


def pack(numbers: np.ndarray, bits: int) -> np.ndarray:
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
