"""Dealing work out to threads."""

import itertools
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from w2vrnn.compute.arrays import Array
from w2vrnn.compute.cpu.product import NOTHING, SCRATCH_SIZE
from w2vrnn.compute.cpu.tile import PANEL
from w2vrnn.compute.memory import aligned_zeros
from w2vrnn.compute.threads import run_parts, share

# The least work that is worth waking a thread for.
PRODUCTS_PER_THREAD, ELEMENTS_PER_THREAD = 2_000_000, 100_000


def flat(array: Array) -> np.ndarray:
    """A view that kernels may write through. None becomes an empty array."""
    if array is None:
        return NOTHING.data
    if not array.flags.c_contiguous:
        raise ValueError("Kernels need contiguous arrays.")
    return array.ravel()


class Share(NamedTuple):
    """One thread's part of a matrix: rows `top` to `bottom`, and columns `first` to `last`."""

    top: int
    bottom: int
    first: int
    last: int
    group: int
    """Threads with the same rows are one group."""
    group_size: int


def aligned_share(total: int, unit: int, part: int, parts: int) -> tuple[int, int]:
    first, last = share(-(-total // unit), part, parts)
    return first * unit, min(last * unit, total)


@lru_cache(1024)
def grid(rows: int, columns: int, threads: int, row_cost: int, least_columns: int = 1) -> list[Share]:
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
        Share(*share(rows, i, down), *aligned_share(columns, PANEL, j, across), i, across)
        for i, j in itertools.product(range(down), range(across))
    ]


class Workers:
    """Some threads, each with scratch memory for products."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.scratch = [aligned_zeros(SCRATCH_SIZE) for _ in range(threads)]

    def count_for(self, work: int, per_thread: int = PRODUCTS_PER_THREAD) -> int:
        return max(min(self.threads, work // per_thread), 1)

    def spread(self, work: Callable[[int, int], Any], count: int, elements: int, unit: int = 1) -> list[Any]:
        """Calls work(first, last) on shares of range(count)."""
        parts = min(self.count_for(elements, ELEMENTS_PER_THREAD), -(-count // unit)) or 1
        return run_parts(lambda part: work(*aligned_share(count, unit, part, parts)), parts)

    def call_each(
        self, kernel: Any, calls: Sequence[tuple[Any, ...]], abort: Callable[[], None] = lambda: None
    ) -> list[Any]:
        """Runs `kernel` on each tuple of arguments, a thread to each."""
        return run_parts(lambda part: kernel(*calls[part]), len(calls), abort)
