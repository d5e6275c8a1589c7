"""The classifiers' and seq2seq's layers: finite differences, the kernels against the reference, and padding."""

import numpy as np
import pytest

from w2vrnn.classifier.examples import Bags, Sequences
from w2vrnn.classifier.network import BagNetwork, RecurrentNetwork
from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.backends import backend
from w2vrnn.nn.encoder import EncoderConfig
from w2vrnn.nn.examples import by_length
from w2vrnn.nn.layers import dropout_seeds
from w2vrnn.seq2seq.network import EncoderDecoder, Seq2seqConfig
from w2vrnn.seq2seq.training import PairExamples
from w2vrnn.settings import RunSettings

rng = np.random.default_rng(0)
SIZES = {"cell": "lstm", "layers": 1, "hidden": 3, "dim": 2, "dropout": 0.2}
IDS, OTHERS = ([rng.integers(6, size=n, dtype=np.int32) for n in lengths] for lengths in ((4, 1, 3), (2, 3, 1)))
NUMBERS, CLASSES = [rng.standard_normal((len(ids), 2), np.float32) for ids in IDS], np.array([2, 0, 1], np.int32)


def seq2seq(**options):
    return EncoderDecoder(Seq2seqConfig(**SIZES | options), 6, 6), PairExamples(
        IDS, OTHERS, options.get("reverse", False)
    )


CASES = {
    "two-way": lambda: (RecurrentNetwork(EncoderConfig(**SIZES | {"layers": 2}), 6, 3), Sequences(IDS, CLASSES)),
    "numbers": lambda: (
        RecurrentNetwork(EncoderConfig(**SIZES | {"cell": "gru"}, two_way=False), 0, 2, squared=True),
        Sequences(NUMBERS, NUMBERS[2]),
    ),
    "bag": lambda: (BagNetwork(EncoderConfig(**SIZES), 6, 3), Bags(IDS, CLASSES)),
    "plain": lambda: seq2seq(attention="none", two_way=False, tie=False),
    "peeky": lambda: seq2seq(attention="none", peeky=True, reverse=True, tie=False, cell="gru", layers=2),
    "dot": lambda: seq2seq(attention="dot", tie=True),
    "additive": lambda: seq2seq(attention="additive", tie=True, peeky=True, two_way=False),
}


def build(case, ops):
    (network, examples), weights = CASES[case](), np.random.default_rng(1)
    network.parameters.allocate(ops, trainable=True)
    network.parameters.assign(
        ops, {name: weights.uniform(-1, 1, each.shape) for name, each in network.parameters.named.items()}
    )
    return network, examples, examples.batch(np.arange(3), 2).inputs | {"seeds": dropout_seeds(weights)}


@pytest.mark.parametrize("case", CASES)
def test_every_gradient_passes_finite_differences(case, finite_differences):
    network, _, inputs = build(case, ops := ArrayOps())
    network.losses(ops, inputs, True)
    finite_differences(network.parameters, lambda: network.losses(ops, inputs, False).sum())


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 5e-2)])
@pytest.mark.parametrize("case", CASES)
def test_kernels_match_the_reference(device, case, precision, tolerance):
    ops, (reference, _, inputs) = backend(RunSettings(device=device), precision), build(case, ArrayOps())
    expected, fast = reference.losses(ArrayOps(), inputs, True), build(case, ops)[0]
    run = ops.replayed(lambda inputs: fast.losses(ops, inputs, True))
    for _ in range(3):
        fast.parameters.gradients.fill(0)
        np.testing.assert_allclose(ops.to_host(run(inputs)), expected, atol=tolerance)
        np.testing.assert_allclose(
            ops.to_host(fast.parameters.gradients), reference.parameters.gradients, atol=tolerance
        )


@pytest.mark.parametrize("case", CASES)
def test_neither_padding_nor_the_batch_changes_a_loss_or_gradient(case):
    def totals(batches, multiple):
        network, examples, _ = build(case, ops := ArrayOps())
        loss = sum(network.losses(ops, examples.batch(np.array(rows), multiple).inputs, True).sum() for rows in batches)
        return np.append(network.parameters.gradients, loss)

    np.testing.assert_allclose(totals([[0, 1, 2]], 8), totals([[0], [1], [2]], 1), atol=1e-9)


def test_long_examples_come_in_smaller_batches():
    lengths = np.array([9000, 5, 9000, 3, 4, 6])
    assert [rows.tolist() for rows in by_length(lengths, 2)] == [[3, 4], [1, 5], [0], [2]]
