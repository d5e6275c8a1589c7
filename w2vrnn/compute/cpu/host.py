"""What the CPU that Numba compiles for can do. Every kernel's shape follows from these few numbers."""

import platform

import llvmlite.binding
import numba
import numpy as np


def _features() -> set[str]:
    """Those that Numba is told to use, or else the host's."""
    if numba.config.CPU_FEATURES is not None:
        return {name[1:] for name in numba.config.CPU_FEATURES.split(",") if name.startswith("+")}
    try:
        found = {name for name, is_present in llvmlite.binding.get_host_cpu_features().items() if is_present}
    except RuntimeError:  # LLVM cannot tell on some systems
        return set()
    return {name for name in found if numba.config.ENABLE_AVX or not name.startswith("avx")}


NAME = f"{platform.machine()} {numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()}"
FEATURES = _features()

if "avx512f" in FEATURES:
    INSTRUCTIONS, LANES, REGISTERS = "AVX-512", 16, 32
elif "avx2" in FEATURES:
    INSTRUCTIONS, LANES, REGISTERS = "AVX2", 8, 16
elif platform.machine().lower() in ("arm64", "aarch64"):
    INSTRUCTIONS, LANES, REGISTERS = "NEON", 4, 32
else:
    INSTRUCTIONS, LANES, REGISTERS = "generic", 4, 16

HAS_BFLOAT16 = {"avx512f", "avx512bf16"} <= FEATURES
# Measured: the instruction doubles the speed of AMD's cores (only they have SSE4a), and slows Intel's by a quarter.
GAINS_FROM_BFLOAT16 = HAS_BFLOAT16 and "sse4a" in FEATURES

if {"avx512f", "avx512vnni"} <= FEATURES:
    INT8 = "AVX-512 VNNI"
elif {"avx512f", "avx512bw"} <= FEATURES:
    INT8 = "AVX-512"
elif INSTRUCTIONS == "AVX2":
    INT8 = "AVX-VNNI" if "avxvnni" in FEATURES else "AVX2"
elif INSTRUCTIONS == "NEON" and ("dotprod" in FEATURES or "apple" in NAME or "neoverse" in NAME):
    INT8 = "NEON dot product"
else:
    INT8 = "portable"

# Apple's Accelerate uses matrix units that no compiled code can reach.
GAINS_FROM_BLAS = (
    INSTRUCTIONS == "NEON" and np.show_config("dicts")["Build Dependencies"]["blas"]["name"] == "accelerate"
)
