"""Finite differences check the plain reference, and the reference checks the kernels."""

import numpy as np
import pytest

from w2vrnn.embeddings.config import EmbeddingConfig
from w2vrnn.embeddings.word2vec import kernels, reference, sampling
from w2vrnn.embeddings.word2vec.threads import Threads
from w2vrnn.embeddings.word2vec.training import Word2Vec
from w2vrnn.text import prepare, purposes
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.vocabulary import EOS

every_architecture = pytest.mark.parametrize("arch", ["skipgram", "cbow"])
OBJECTIVES = [{"loss": "ns"}, {"loss": "hs"}, {"loss": "softmax"}]


def random_lines(words=30, length=200):
    rng = np.random.default_rng(0)
    return [[f"w{n}" for n in rng.integers(words, size=20)] for _ in range(length // 20)]


class Chunk:
    """Random weights, and the kernels' random choices for one chunk of text."""

    def __init__(self, lines, **options):
        self.config = EmbeddingConfig(**{"dim": 21, "subsample": 0, "lr": 0.025, "epochs": 1} | options)
        self.corpus = prepare.prepare(lines, TextSettings(), purposes.COUNTING)
        self.runner = Threads(self.corpus, self.config, seed=1, threads=1)
        self.weights, self.tables = self.runner.weights, self.runner.weights.tables
        rng = np.random.default_rng(0)
        for matrix in self.weights.inputs, self.weights.outputs:
            matrix[:] = rng.uniform(-0.5, 0.5, matrix.shape)
        self.space = self.runner.workspace(0)
        self.count = sampling.sample_chunk(self.corpus.ids, self.tables, self.space, np.uint64(1))

    def plain_model(self):
        return reference.Model(
            self.weights.inputs.astype(float),
            self.weights.outputs.astype(float),
            np.split(self.tables.members // self.tables.width, self.tables.member_starts[1:-1]),
            np.split(self.tables.paths, self.tables.path_starts[1:-1]),
        )

    def noise(self, at):
        first = self.space.group_starts[at] * sampling.GROUP + 1
        return self.space.rows[first : first + self.config.negatives] // self.tables.width

    def train_both(self):
        """Returns the loss and the change of the weights: the kernel's, and then the reference's."""
        model, before = self.plain_model(), np.vstack([self.weights.inputs, self.weights.outputs])
        ids, loss, start = self.corpus.ids, 0, 0
        for end in np.flatnonzero(ids == EOS):
            for at in range(start, end):
                context = reference.window(ids[start:end], at - start, self.space.radii[at])
                loss += reference.update(model, self.config, context, ids[at], self.noise(at))
            start = end + 1
        kernel_loss, _ = kernels.train_chunk(self.tables, self.space, self.count, np.float32(self.config.lr))
        kernel_change = np.vstack([self.weights.inputs, self.weights.outputs]) - before
        return kernel_loss, kernel_change, loss, np.vstack([model.inputs, model.outputs]) - before


@every_architecture
@pytest.mark.parametrize("options", OBJECTIVES, ids=str)
def test_the_reference_steps_down_the_gradient_of_its_loss(arch, options):
    chunk = Chunk(random_lines(words=6), arch=arch, dim=3, lr=1, **options)
    context, centre, noise = [2, 3, 3], 4, np.array([5, 4, 6, 5])
    stepped = chunk.plain_model()
    reference.update(stepped, chunk.config, context, centre, noise)
    for side in "inputs", "outputs":
        gradient = np.zeros(getattr(stepped, side).shape)
        for place in np.ndindex(gradient.shape):
            for step in 1e-6, -1e-6:
                model = chunk.plain_model()
                getattr(model, side)[place] += step
                gradient[place] += reference.update(model, chunk.config, context, centre, noise) / (2 * step)
        undivided = len(context) if (arch, side) == ("cbow", "inputs") else 1
        change = getattr(stepped, side) - getattr(chunk.plain_model(), side)
        np.testing.assert_allclose(change, -undivided * gradient, atol=1e-7)


def test_the_reference_learns_which_words_go_together():
    rng = np.random.default_rng(0)
    chunk = Chunk([[f"{topic}{n}" for n in rng.integers(4, size=8)] for topic in "ab" * 40], lr=0.05)
    model, ids = chunk.plain_model(), chunk.corpus.ids
    lines = [line[:-1] for line in np.split(ids, np.flatnonzero(ids == EOS)[:-1] + 1)]
    losses = [reference.train_epoch(model, chunk.config, lines, chunk.corpus.counts, rng) for _ in range(4)]
    topics = np.array([word[0] for word in chunk.corpus.codec.vocabulary.words[2:]])
    logits, same = model.inputs[2:] @ model.outputs[2:].T, topics[:, None] == topics
    assert losses[-1] < losses[0]
    assert logits[same].min() > logits[~same].max()


@every_architecture
@pytest.mark.parametrize("options", [*OBJECTIVES, {"loss": "ns", "negatives": 1}], ids=str)
def test_the_kernel_equals_the_reference_at_a_real_rate(arch, options):
    """Where no word is in the window twice, and a position's output rows are one group.

    A noise word that is drawn twice for one input is updated twice in a row, which makes a small difference.
    """
    words = 4 if options["loss"] == "softmax" else 16
    lines = [[f"w{(7 * line + n) % words}" for n in range(7)] for line in range(32)]
    chunk = Chunk(lines, arch=arch, window=1 if words == 4 else 4, lr=0.05, **options)
    kernel_loss, kernel_change, loss, change = chunk.train_both()
    tolerance = 1e-2 if options == {"loss": "ns"} else 2e-5
    assert kernel_loss == pytest.approx(loss, rel=tolerance / 10)
    assert abs(change).max() > 0.2
    np.testing.assert_allclose(kernel_change, change, atol=tolerance)


@every_architecture
@pytest.mark.parametrize("options", [*OBJECTIVES, {"negatives": 8}, {"subwords": "2-3"}], ids=str)
def test_the_kernel_follows_the_reference_on_any_text(arch, options):
    """The kernel holds a word's change until it leaves the window. At a tiny rate, that makes no difference."""
    kernel_loss, kernel_change, loss, change = Chunk(random_lines(), arch=arch, lr=3e-5, **options).train_both()
    assert kernel_loss == pytest.approx(loss, rel=3e-3)
    assert np.linalg.norm(kernel_change - change) < 0.02 * np.linalg.norm(change)


def test_radii_are_uniform_and_negatives_follow_the_noise_distribution():
    chunk = Chunk(random_lines(words=4, length=3800), noise_power=-2)
    assert np.bincount(chunk.space.radii[: chunk.count])[1:] / chunk.count == pytest.approx([0.2] * 5, abs=0.03)
    noise = np.concatenate([chunk.noise(at) for at in np.flatnonzero(chunk.corpus.ids != EOS)])
    expected = reference.noise_probabilities(chunk.corpus.counts, -2)
    assert np.bincount(noise) / len(noise) == pytest.approx(expected, abs=0.03)


def test_subsampling_keeps_the_references_share_of_each_word():
    chunk = Chunk([["the"] * 16 + ["cat"] * 3 + ["sat"]] * 190, subsample=0.03)
    kept = np.bincount(chunk.space.kept[: chunk.count]) / np.maximum(chunk.corpus.counts, 1)
    assert kept == pytest.approx(reference.keep_probabilities(chunk.corpus.counts, 0.03), abs=0.04)


def test_a_loss_summed_past_float32s_precision_still_grows_exactly():
    gains = []
    for before in 0.0, 2.0**31:
        trainer = Word2Vec(Chunk(random_lines()).runner)
        trainer.record.loss = before
        trainer.train_some(lambda: False, lambda turn: None)
        gains.append(trainer.record.loss - before)
    assert gains[1] == pytest.approx(gains[0], abs=1e-4)
