"""A barrier inside kernels, for steps too short to hand out from Python."""

import ctypes
import sys
from typing import Any

import llvmlite.binding
import numpy as np
from numba import types
from numba.extending import intrinsic

from w2vrnn.compute.cpu.jit import helper
from w2vrnn.compute.cpu.simd import I32, Builder, Value, emit_address, emit_call

SPINS = 2000
SPACING = 16  # counters on cache lines of their own

if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
llvmlite.binding.add_symbol("w2vrnn_yield", ctypes.cast(_yield, ctypes.c_void_p).value)


@intrinsic
def _give_way(typing: Any) -> Any:
    return types.int32(), lambda context, builder, _, values: emit_call(builder, "w2vrnn_yield", I32, [])


@intrinsic
def _arrive(typing: Any, counters: Any, at: Any) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        return builder.atomic_rmw(
            "add", emit_address(context, builder, counters, *values), values[1].type(1), "acq_rel"
        )

    return types.int64(counters, types.int64), emit


@intrinsic
def _arrivals(typing: Any, counters: Any, at: Any) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        return builder.load_atomic(emit_address(context, builder, counters, *values), "acquire", 8)

    return types.int64(counters, types.int64), emit


@helper
def meet(counters: np.ndarray, group: int, parties: int) -> None:
    """Waits for the other threads of `group`. It soon yields, in case one of them is waiting for this core."""
    if parties > 1:
        goal = (_arrive(counters, group * SPACING) // parties + 1) * parties
        spins = 0
        while _arrivals(counters, group * SPACING) < goal and not _arrivals(counters, 1):
            spins += 1
            if spins > SPINS:
                _give_way()


def new_counters(groups: int) -> np.ndarray:
    return np.zeros(groups * SPACING, np.int64)


def release(counters: np.ndarray) -> None:
    """Lets every thread pass from now on."""
    counters[1] = 1
