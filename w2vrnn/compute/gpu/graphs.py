"""Recording a step once as a CUDA graph, and replaying it on new inputs."""

import threading
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import cupy
import numpy as np

from w2vrnn.compute.arrays import Array, Inputs
from w2vrnn.compute.gpu import blas
from w2vrnn.compute.memory import round_up

LANES = 5  # streams for the stages of a pipeline
MOST_RECORDINGS = 48
_RECORDER = threading.Lock()  # all threads record on the same streams


@cache
def streams() -> list[Any]:
    """The stream that records, one that accumulates gradients, and the lanes. They must exist before any recording."""
    made = [cupy.cuda.Stream(non_blocking=True) for _ in range(2 + LANES)]
    for stream in made:
        blas.handle(stream.ptr)
    return made


def recording() -> bool:
    return bool(cupy.cuda.get_current_stream().is_capturing())


def wait(follower: Any, leader: Any) -> None:
    follower.wait_event(leader.record(cupy.cuda.Event(disable_timing=True)))


class _Recording:
    """The first call runs plainly, which compiles its kernels; the second is recorded."""

    def __init__(self, inputs: Mapping[str, np.ndarray]) -> None:
        ends = np.cumsum([round_up(array.nbytes, 256) for array in inputs.values()]).tolist()
        self.host, self.device = np.zeros(ends[-1], np.uint8), cupy.zeros(ends[-1], np.uint8)
        self.staged, self.inputs = (
            {
                name: buffer[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
                for (name, array), start in zip(inputs.items(), [0, *ends])
            }
            for buffer in (self.host, self.device)
        )
        self.pool = cupy.cuda.MemoryPool()  # nothing else may ever be given the memory that the graph uses
        self.graph: Any = None
        self.result: Array = None
        self.compiled = False

    def run(self, step: Callable[[Inputs], Array], inputs: Mapping[str, np.ndarray]) -> Array:
        for name, array in inputs.items():
            self.staged[name][...] = array
        self.device.data.copy_from_host_async(self.host.ctypes.data, self.host.nbytes)
        if not self.compiled:
            self.compiled = True
            return step(self.inputs)
        if self.graph is None:
            stream = streams()[0]
            cupy.get_default_memory_pool().free_all_blocks()
            with _RECORDER, stream, cupy.cuda.using_allocator(self.pool.malloc):
                stream.begin_capture()
                self.result = step(self.inputs)
                self.graph = stream.end_capture()
        self.graph.launch()
        return self.result


class Replayer:
    """Keeps a recording for each set of input shapes."""

    def __init__(self, step: Callable[[Inputs], Array]) -> None:
        self.step = step
        self.recordings: dict[Any, _Recording] = {}

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> Array:
        key = tuple((name, array.shape, array.dtype) for name, array in inputs.items())
        self.recordings[key] = self.recordings.pop(key) if key in self.recordings else _Recording(inputs)
        if len(self.recordings) > MOST_RECORDINGS:
            cupy.cuda.get_current_stream().synchronize()
            del self.recordings[next(iter(self.recordings))]
        return self.recordings[key].run(self.step, inputs)
