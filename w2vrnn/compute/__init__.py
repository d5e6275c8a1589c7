"""Arithmetic: the SIMD type, CPU kernels, threads and the GPU."""
