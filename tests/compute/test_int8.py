"""The int8 product against whole-number arithmetic in NumPy."""

import numpy as np
import pytest

from w2vrnn.compute.cpu import int8_tile, strategies
from w2vrnn.compute.cpu.ops import CpuOps

rng = np.random.default_rng(0)


def quantized(matrix, axis, largest):
    scales = np.maximum(np.abs(matrix).max(axis, keepdims=True), 1e-30) / np.float32(largest)
    return np.rint(matrix / scales).astype(np.int64), scales.astype(float)


def on_a_grid(shape, axis, largest):
    """Numbers that round the same way, however the division is done."""
    levels = rng.integers(-largest, largest + 1, shape) + rng.uniform(-0.4, 0.4, shape)
    levels = levels.clip(-largest, largest)
    np.moveaxis(levels, axis, 0)[0] = largest
    return (levels * np.exp(rng.normal(size=np.max(levels, axis, keepdims=True).shape)) / largest).astype(np.float32)


@pytest.fixture(params=["NATIVE_INT8", "PORTABLE_INT8"])
def ops(request):
    ops = CpuOps(3, "int8", frozen=True)
    ops.tiled = ops.products = getattr(strategies, request.param)
    return ops


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 700, 900), (7, 13, 5), (131, 1401, 35), (250, 330, 257), (3, 40_000, 2)]
)
def test_products_equal_those_of_whole_numbers(ops, shape):
    rows, depth, columns = shape
    a, b = on_a_grid((rows, depth), 1, int8_tile.LARGEST_ACTIVATION), on_a_grid((depth, columns), 0, 127)
    (x, row_scales), (w, column_scales) = quantized(a, 1, int8_tile.LARGEST_ACTIVATION), quantized(b, 0, 127)
    bias = rng.standard_normal(columns, np.float32)
    expected = (x @ w) * row_scales * column_scales + bias
    for right in b, b.T.copy().T:
        np.testing.assert_allclose(ops.matmul(a, right, bias), expected, rtol=1e-5, atol=1e-5 * abs(expected).max())
    assert np.linalg.norm(expected - (a @ b + bias)) < 0.02 * np.linalg.norm(expected)


def test_no_sum_saturates_and_zeros_stay_zeros(ops):
    a, b = np.ones((3, 64), np.float32), np.ones((64, 3), np.float32)
    a[1], a[2], b[:, 1], b[:, 2] = -1, 0, -1, 0
    np.testing.assert_allclose(ops.matmul(a, b), a @ b, atol=1e-4)


def test_a_rows_result_does_not_depend_on_the_others(ops):
    a, b = rng.standard_normal((40, 90), np.float32), rng.standard_normal((90, 70), np.float32)
    a[1:] *= 1000
    np.testing.assert_array_equal(ops.matmul(a, b)[:1], ops.matmul(a[:1], b))


def test_this_cpus_instructions_agree_with_their_twin():
    assert int8_tile.agrees_with_twin()
