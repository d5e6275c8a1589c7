import numpy as np
from numba import njit

from w2vrnn.compute.cpu import simd
from w2vrnn.compute.cpu.host import LANES
from w2vrnn.compute.cpu.jit import OPTIONS


@njit(**OPTIONS)
def functions(x, out):
    for at in range(0, len(x), LANES):
        value = simd.load_some(x, at, len(x) - at)
        simd.store_some(out, at, len(x) - at, simd.exp(value))
        simd.store_some(out, len(x) + at, len(x) - at, simd.sigmoid(value))
        simd.store_some(out, 2 * len(x) + at, len(x) - at, simd.tanh(value))


def test_functions_match_numpy_and_write_no_further():
    x = np.linspace(-30, 30, 1003, dtype=np.float32)
    out, exact = np.full((4, len(x)), 7, np.float32), x.astype(float)
    functions(x, out.ravel())
    # Without fused multiply-add, reducing x near 30 alone rounds by 1e-6.
    np.testing.assert_allclose(out[:2], [np.exp(exact), 1 / (1 + np.exp(-exact))], rtol=2e-6)
    np.testing.assert_allclose(out[2], np.tanh(exact), atol=3e-7)
    assert (out[3] == 7).all()


def test_extremes_saturate_and_nan_stays_nan():
    out = np.zeros((3, 3), np.float32)
    functions(np.array([np.inf, -np.inf, np.nan], np.float32), out.ravel())
    np.testing.assert_allclose(out[1:], [[1, 0, np.nan], [1, -1, np.nan]], atol=1e-15)
