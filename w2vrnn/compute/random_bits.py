"""Random numbers without a state, for NumPy, Numba and GPU kernels alike."""

import numpy as np

from w2vrnn.compute.formulas import Number

_MIX_A, _MIX_B = np.uint32(0x7FEB352D), np.uint32(0x846CA68B)
_GOLDEN, _ALL = np.uint32(0x9E3779B1), np.uint32(2**32 - 1)
_SHIFT_A, _SHIFT_B = np.uint32(16), np.uint32(15)


def random_bits(index: Number, seed: Number) -> Number:
    """32 random bits for each uint32 `index`. Having no state, they are the same on any device and after a resume."""
    x = (index * _GOLDEN + seed) & _ALL
    x = ((x ^ (x >> _SHIFT_A)) * _MIX_A) & _ALL
    x = ((x ^ (x >> _SHIFT_B)) * _MIX_B) & _ALL
    return x ^ (x >> _SHIFT_A)
