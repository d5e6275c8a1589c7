"""Each fast operation against NumPy in float64."""

import numpy as np
import pytest

from w2vrnn.compute.arrays import ArrayOps, SoftmaxGradients
from w2vrnn.compute.backends import backend
from w2vrnn.settings import RunSettings

TOLERANCE = {"float32": 2e-5, "bfloat16": 2e-2}
rng = np.random.default_rng(0)


def random(*shape):
    return rng.standard_normal(shape, np.float32)


def assert_close(ops, found, expected, precision="float32"):
    assert np.abs(ops.to_host(found) - expected).max() <= TOLERANCE[precision] * np.abs(expected).max()


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 700, 900), (7, 13, 5), (131, 701, 35), (33, 9, 200), (250, 330, 257)])
def test_products_in_every_layout(device, precision, shape):
    ops, (rows, depth, columns) = backend(RunSettings(threads=3, device=device), precision), shape
    a, b, bias, start = random(rows, depth), random(depth, columns), random(columns), random(rows, columns)
    exact, up = a.astype(float) @ b, ops.xp.array
    for left in up(a), up(a.T.copy()).T:
        for right in up(b), up(b.T.copy()).T:
            out, packed = up(start), ops.pack(right)
            for add, expected in (out, exact + start), (up(bias), exact + bias), (None, exact):
                ops.multiply_packed(left, packed, out, add)
                assert_close(ops, out, expected, precision)


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("shape", [(1, 3, 2), (5, 7, 17), (300, 33, 1003), (600, 70, 65)])
def test_fused_softmax(device, precision, shape):
    ops, (tokens, depth, words) = backend(RunSettings(threads=3, device=device), precision), shape
    skip = rng.integers(-1, words, tokens, np.int32)
    arrays = random(tokens, depth) / 3, random(words, depth), 3 * random(words), skip, random(tokens)
    starts = random(tokens, depth), random(words, depth), random(words)
    expected = [start.astype(float) for start in starts]
    expected = SoftmaxGradients(*expected)
    totals = ArrayOps().log_partition(*(a if a is skip else a.astype(float) for a in arrays), expected)
    found, arrays = [ops.xp.array(start) for start in starts], [ops.xp.array(array) for array in arrays]
    assert_close(ops, ops.log_partition(*arrays), totals, precision)
    assert_close(ops, ops.log_partition(*arrays, SoftmaxGradients(*found)), totals, precision)
    for gradient, reference in zip(found, expected):
        assert_close(ops, gradient, reference, precision)


def test_softmax_survives_huge_logits(device):
    ops = backend(RunSettings(device=device))
    arrays = (
        np.ones((1, 1), "f"),
        np.array([[900], [-900], [0]], "f"),
        np.zeros(3, "f"),
        np.array([1], "i"),
        np.array([-900], "f"),
    )
    assert ops.to_host(ops.log_partition(*map(ops.xp.array, arrays))) == pytest.approx([900])


def test_dropout_masks_are_the_same_on_every_back_end_and_independent(device):
    ops, seeds = backend(RunSettings(threads=2, device=device)), np.array([7, 8], np.uint32)
    first, second = (ops.to_host(ops.dropout_mask((500, 501), 0.3, ops.xp.array(seeds[n : n + 1]))) for n in (0, 1))
    np.testing.assert_allclose(first, ArrayOps().dropout_mask((500, 501), 0.3, seeds[:1]), rtol=1e-6)
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    for other in second, np.roll(first, 1), np.roll(first, 1, axis=0):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01
