"""The choice of back end."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.threads import thread_count
from w2vrnn.compute.unrolled import FastOps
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


def for_use(use: UseSettings, current: ArrayOps | None = None, is_quantized: bool = False) -> ArrayOps:
    """The back end for a trained model. One that is open on a `current` one keeps its device: weights do not move."""
    device = use.device or (current.device if current else "cpu")
    if current and device != current.device:
        raise SettingsError(f"This model is open on {current.device}. Load it again, with `device={device!r}`.")
    if use.precision == "int8" and device != "cpu":
        raise SettingsError("`precision='int8'` runs only on the CPU.")
    precision = use.precision or (current.precision if current else "auto")
    if precision == "auto":
        precision = "int8" if is_quantized and gains_from_int8(device) else "float32"
    if current is None:
        return backend(RunSettings(use.threads, device=device), precision, frozen=True)
    threads = use.threads or current.threads
    if (threads, precision) == (current.threads, current.precision):
        return current
    make = partial(backend, RunSettings(threads, device=device), precision, frozen=True)
    return current.made_once((threads, precision), make) if isinstance(current, FastOps) else make()


def gains_from_int8(device: str) -> bool:
    from w2vrnn.compute.cpu import host

    return device == "cpu" and host.INT8 != "portable"


def compiling_ahead(device: str, threads: int | None, job: str, *arguments: Any) -> AbstractContextManager[None]:
    """The block in which one of `ahead.JOBS` starts. In a first run, a spare core compiles kernels for it."""
    if device != "cpu" or thread_count(threads) == 1 or getattr(sys, "frozen", False):
        return nullcontext()
    from w2vrnn.compute.cpu import ahead

    return ahead.compiling(job, *arguments)
