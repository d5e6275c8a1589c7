"""Aligned arrays, and the check that a job fits in memory."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from w2vrnn.errors import W2vrnnError

CACHE_LINE = 64
OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """Zeros that start on a cache line."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    block = np.zeros(size + CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size].view(dtype).reshape(shape)


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def installed_memory() -> float:
    """In bytes, within a container's limit. Windows refuses an allocation that it cannot honour, so needs no figure."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_group_limits()])


def _group_limits() -> Iterator[int]:
    """Linux's limits on the process's control group and on those above it, in either version of that interface."""
    with suppress(OSError):
        for line in OWN_GROUPS.read_text("utf-8").splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                inner = Path(group.lstrip("/"))
                for folder in inner, *inner.parents:
                    name = "memory.limit_in_bytes" if controllers else "memory.max"
                    with suppress(OSError, ValueError):  # "max" is no limit
                        yield int((GROUPS / controllers / folder / name).read_text("utf-8"))


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuses a job of `size` bytes that the machine cannot hold."""
    if size > (installed := installed_memory()):
        raise W2vrnnError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, and there are {installed / 1e9:,.1f}. {remedy}"
        )
