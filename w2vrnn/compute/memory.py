"""Aligned arrays, and the check that a job fits in memory."""

import math
import os

import numpy as np
from numpy.typing import DTypeLike

from w2vrnn.errors import W2vrnnError

CACHE_LINE = 64


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """Zeros that start on a cache line."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    block = np.zeros(size + CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size].view(dtype).reshape(shape)


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def installed_memory() -> float:
    """In bytes. Windows refuses an allocation that it cannot honour, so there no figure is needed."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuses a job of `size` bytes that the machine cannot hold."""
    if size > (installed := installed_memory()):
        raise W2vrnnError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, and this machine has {installed / 1e9:,.1f}. {remedy}"
        )
