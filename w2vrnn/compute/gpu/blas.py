"""cuBLAS through ctypes, because CuPy's own `matmul` cannot be recorded in a CUDA graph."""

import ctypes
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import cupy
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

from w2vrnn.compute.arrays import Array
from w2vrnn.errors import W2vrnnError

WORKSPACE_BYTES = 32 << 20  # NVIDIA's advice for Hopper
DATA_TYPES = {np.dtype(np.float32): 0, np.dtype(np.float16): 2}
COMPUTE_32F, DEFAULT_ALGORITHM = 68, -1

_ONE_AT_A_TIME = threading.Lock()  # threads share a stream's workspace, which one product may use in several launches


@dataclass(frozen=True)
class Operand:
    """A contiguous matrix, which may be padded with zeros; or the transpose of one."""

    stored: Array
    transposed: bool = False

    @property
    def T(self) -> "Operand":
        return Operand(self.stored, not self.transposed)

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.stored.shape
        return (columns, rows) if self.transposed else (rows, columns)


@cache
def _library() -> Any:
    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise W2vrnnError(f"cuBLAS failed in {name}, with status {status}. The GPU may be out of memory.")


def _matrix(array: Array) -> tuple[Any, int, int]:
    return ctypes.c_void_p(array.data.ptr), DATA_TYPES[array.dtype], array.shape[1]


@cache
def handle(stream: int) -> tuple[Any, Array]:
    """Each stream has its own handle and workspace, so that products on different streams can overlap."""
    pointer, workspace = ctypes.c_void_p(), cupy.empty(WORKSPACE_BYTES, np.uint8)
    _call("cublasCreate_v2", ctypes.byref(pointer))
    _call("cublasSetStream_v2", pointer, ctypes.c_void_p(stream))
    _call("cublasSetWorkspace_v2", pointer, ctypes.c_void_p(workspace.data.ptr), ctypes.c_size_t(WORKSPACE_BYTES))
    return pointer, workspace


def multiply(left: Operand, right: Operand, out: Array, accumulate: bool = False, scale: float = 1) -> None:
    """out (+)= scale * left @ right, with float32 sums. cuBLAS is column-major, so it is asked for the transpose."""
    (rows, columns), depth = out.shape, min(left.shape[1], right.shape[0])
    alpha, beta = (ctypes.byref(ctypes.c_float(number)) for number in (scale, accumulate))
    stream = cupy.cuda.get_current_stream().ptr
    sizes = int(right.transposed), int(left.transposed), columns, rows, depth
    operands = alpha, *_matrix(right.stored), *_matrix(left.stored), beta, *_matrix(out)
    with _ONE_AT_A_TIME:
        _call("cublasGemmEx", handle(stream)[0], *sizes, *operands, COMPUTE_32F, DEFAULT_ALGORITHM)
