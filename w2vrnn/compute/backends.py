"""The choice of back end."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.formulas import Cell, UpdateRule
from w2vrnn.compute.threads import thread_count
from w2vrnn.errors import SettingsError
from w2vrnn.settings import RunSettings


def backend(run: RunSettings, precision: str = "float32", frozen: bool = False) -> ArrayOps:
    """`precision` auto takes bfloat16 products where the hardware is faster with them."""
    if run.device == "cuda":
        from w2vrnn.compute.gpu import load_cupy

        load_cupy()
        from w2vrnn.compute.gpu.ops import GpuOps

        return GpuOps(precision, frozen)
    from w2vrnn.compute.cpu.ops import CpuOps

    return CpuOps(thread_count(run.threads), precision, frozen)


def as_asked(ops: ArrayOps, options: Mapping[str, Any]) -> ArrayOps:
    """The back end of an open model, with the `threads` and `precision` that a call names. Weights do not move."""
    device = options.get("device", ops.device)
    if device != ops.device:
        raise SettingsError(
            f"This model is open on {ops.device}. To run it on {device}, load it with device={device!r}."
        )
    threads, precision = options.get("threads") or ops.threads, options.get("precision", ops.precision)
    if (threads, precision) == (ops.threads, ops.precision):
        return ops
    return backend(RunSettings(threads, device=device), precision, frozen=True)


def compiling_ahead(
    run: RunSettings, cell: type[Cell], rule: UpdateRule, precision: str
) -> AbstractContextManager[None]:
    """The block in which a recurrent network is trained. In a first run, a spare core compiles kernels for it."""
    if run.device != "cpu" or thread_count(run.threads) == 1 or getattr(sys, "frozen", False):
        return nullcontext()
    from w2vrnn.compute.cpu import ahead

    return ahead.compiling(cell, rule, precision)
