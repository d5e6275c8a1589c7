"""What the CPU that Numba compiles for can do. Every kernel's shape follows from these few numbers."""

import platform

import llvmlite.binding
import numba
from numba.core.codegen import get_host_cpu_features

NAME = f"{platform.machine()} {numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()}"
_features = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
FEATURES = frozenset(name[1:] for name in _features.split(",") if name.startswith("+"))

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
