"""Arithmetic: the reference operations, their CPU and GPU back ends, threads and ranks."""
