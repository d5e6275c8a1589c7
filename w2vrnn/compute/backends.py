"""The choice of back end."""

from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.threads import available_cores
from w2vrnn.settings import RunSettings


def backend(run: RunSettings, precision: str = "float32", frozen: bool = False) -> ArrayOps:
    """`precision` auto takes bfloat16 products where the hardware is faster with them."""
    if run.device == "cuda":
        from w2vrnn.compute.gpu import load_cupy

        load_cupy()
        from w2vrnn.compute.gpu.ops import GpuOps

        return GpuOps(precision != "float32", frozen)
    from w2vrnn.compute.cpu import CpuOps
    from w2vrnn.compute.host import GAINS_FROM_BFLOAT16

    narrow = GAINS_FROM_BFLOAT16 if precision == "auto" else precision == "bfloat16"
    return CpuOps(run.threads or available_cores(), narrow, frozen)
