"""The choice of back end."""

import sys
from contextlib import AbstractContextManager, nullcontext

from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.formulas import Cell, UpdateRule
from w2vrnn.compute.threads import thread_count
from w2vrnn.errors import SettingsError
from w2vrnn.settings import RunSettings, UseSettings


def backend(run: RunSettings, precision: str = "float32", frozen: bool = False) -> ArrayOps:
    """`precision` auto takes bfloat16 products where the hardware is faster with them."""
    if run.device == "cuda":
        from w2vrnn.compute.gpu import load_cupy

        load_cupy()
        from w2vrnn.compute.gpu.ops import GpuOps

        return GpuOps(precision, frozen)
    from w2vrnn.compute.cpu.ops import CpuOps

    return CpuOps(thread_count(run.threads), precision, frozen)


def for_use(use: UseSettings, current: ArrayOps | None = None) -> ArrayOps:
    """The back end for a trained model. One that is open on a `current` one keeps its device: weights do not move."""
    if current is None:
        return backend(RunSettings(use.threads, device=use.device or "cpu"), use.precision or "float32", frozen=True)
    if use.device not in (None, current.device):
        raise SettingsError(f"This model is open on {current.device}. Load it again, with `device={use.device!r}`.")
    threads, precision = use.threads or current.threads, use.precision or current.precision
    if (threads, precision) == (current.threads, current.precision):
        return current
    return backend(RunSettings(threads, device=current.device), precision, frozen=True)


def compiling_ahead(
    run: RunSettings, cell: type[Cell], rule: UpdateRule, precision: str
) -> AbstractContextManager[None]:
    """The block in which a recurrent network is trained. In a first run, a spare core compiles kernels for it."""
    if run.device != "cpu" or thread_count(run.threads) == 1 or getattr(sys, "frozen", False):
        return nullcontext()
    from w2vrnn.compute.cpu import ahead

    return ahead.compiling(cell, rule, precision)
