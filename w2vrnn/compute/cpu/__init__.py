"""The CPU back end: Numba kernels over one SIMD vector type."""
