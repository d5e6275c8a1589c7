import heapq

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2vrnn.embeddings import subwords, svd
from w2vrnn.embeddings.settings import EmbeddingSettings
from w2vrnn.embeddings.word2vec import kernels, sampling, tables
from w2vrnn.embeddings.word2vec.training import Word2Vec
from w2vrnn.settings import RunSettings
from w2vrnn.text import prepare, purposes
from w2vrnn.text.settings import TextSettings

COUNTS = st.lists(st.integers(1, 10**10), min_size=2, max_size=40).map(lambda c: np.array([9, 9, *sorted(c)[::-1]]))


def test_noise_chances_of_counts_past_32_bits():
    assert tables.noise_chances(np.array([5, 5, 3 * 10**9, 10**9]), 0.75) == pytest.approx(
        [0, 0, 0.695, 0.305], abs=5e-4
    )


def test_subsampling_follows_word2vec():
    assert tables.keep_chances(np.array([7, 7, 9990, 10]), 1e-3) == pytest.approx(
        [1, 0, 0.999**-0.5 * 1e-3**0.5 + 1e-3 / 0.999, 1]
    )


@given(COUNTS)
def test_the_alias_table_gives_each_word_its_chance(counts):
    chances = tables.noise_chances(counts, 0.75)
    cutoffs, aliases = tables.alias_table(chances).reshape(-1, 2).T
    drawn = cutoffs / 2**24 + np.bincount(aliases, 1 - cutoffs / 2**24, len(counts))
    np.testing.assert_allclose(drawn / len(counts), chances, atol=1e-6)


@given(COUNTS)
def test_huffman_paths_are_an_optimal_prefix_code(counts):
    starts, paths = tables.huffman_paths(counts)
    heap, cost = sorted(counts[2:].tolist()), 0
    while len(heap) > 1:
        heapq.heappush(heap, joined := heapq.heappop(heap) + heapq.heappop(heap))
        cost += joined
    assert np.diff(starts) @ counts == cost
    codes = ["".join(str(step % 2) for step in path) for path in np.split(paths, starts[3:-1])]
    assert sum(a.startswith(b) for a in codes for b in codes) == len(codes)


def test_ngrams_of_hangul_are_over_jamo():
    def fnv(text):
        value = 2166136261
        for letter in text:
            value = (value ^ ord(letter)) * 16777619 % 2**32
        return value

    owners, hashes = subwords.ngram_hashes(["é", "한"], range(3, 5))
    grams = [(0, "<é>"), *((1, "<\u1112\u1161\u11ab>"[at : at + n]) for n in (3, 4) for at in range(6 - n))]
    assert sorted(zip(owners.tolist(), hashes.tolist())) == sorted((owner, fnv(gram)) for owner, gram in grams)


def test_cooccurrence_and_ppmi_by_hand():
    corpus = prepare.prepare(["a b c", "a b"], TextSettings(), purposes.COUNTING)
    counts = svd.cooccurrence(corpus, EmbeddingSettings(window=2, subsample=0), np.random.default_rng(0))
    expected = np.array([[0, 2, 0.5], [2, 0, 1], [0.5, 1, 0]])
    np.testing.assert_array_equal(counts.toarray()[2:, 2:], expected)
    ratios = expected * expected.sum() / np.outer(expected.sum(0), expected.sum(0))
    np.testing.assert_allclose(svd.positive_pmi(counts, 1).toarray()[2:, 2:], np.log(np.maximum(ratios, 1)), rtol=1e-5)


def sampled(words=30, length=200, threads=1, **options):
    """A trainer with random weights, and its workspace after one chunk's random choices."""
    rng = np.random.default_rng(0)
    lines = [[f"w{n}" for n in rng.integers(words, size=20)] for _ in range(length // 20)]
    corpus = prepare.prepare(lines, TextSettings(), purposes.COUNTING)
    trainer = Word2Vec(
        corpus, EmbeddingSettings(dim=21, subsample=0, lr=0.025, **options), RunSettings(threads=threads)
    )
    for matrix in trainer.inputs, trainer.outputs:
        matrix[:] = rng.uniform(-0.5, 0.5, matrix.shape)
    space = trainer.workspace(0)
    return trainer, space, sampling.sample_chunk(corpus.ids[: trainer.chunk], trainer.model, space, np.uint64(1))


def test_radii_are_uniform_and_negatives_follow_the_noise_distribution():
    trainer, space, count = sampled(words=4, length=3800, negatives=5, noise_power=-2)
    assert np.bincount(space.radii[:count])[1:] / count == pytest.approx([0.2] * 5, abs=0.03)
    groups = space.group_starts[count]
    rows, signs = (
        space.rows[: groups * 6].reshape(-1, 6) // trainer.model.width,
        space.signs.reshape(-1, sampling.SIGNS)[:groups],
    )
    assert np.bincount(rows[:, 1:].ravel()) / (5 * groups) == pytest.approx(
        tables.noise_chances(trainer.corpus.counts, -2), abs=0.03
    )
    np.testing.assert_array_equal(signs[:, 1:6] == 0, rows[:, 1:] == rows[:, :1])


@pytest.mark.parametrize("arch", ["skipgram", "cbow"])
@pytest.mark.parametrize(
    "options", [{}, {"negatives": 8}, {"loss": "hs"}, {"loss": "softmax"}, {"subwords": "2-3"}], ids=str
)
def test_the_kernel_follows_the_gradient(arch, options):
    """At a tiny rate, the changes are the rate times the textbook update at the starting weights."""
    trainer, space, count = sampled(arch=arch, **options)
    model, rate, before = trainer.model, 3e-5, [trainer.inputs.astype(float), trainer.outputs.astype(float)]
    members = np.split(model.members // model.width, model.member_starts[1:-1])
    changes, loss, ids = [np.zeros_like(matrix) for matrix in before], 0, space.kept[:count]
    for at in np.flatnonzero(ids):
        line = np.cumsum(ids == 0)
        context = [
            ids[n] for n in range(count) if 0 < abs(n - at) <= space.radii[at] and ids[n] and line[n] == line[at]
        ]
        groups = slice(space.group_starts[at], space.group_starts[at + 1])
        rows, signs = (
            space.rows.reshape(-1, 6)[groups].ravel() // model.width,
            space.signs.reshape(-1, sampling.SIGNS)[groups, :6].ravel(),
        )
        rows, signs = (np.arange(trainer.words), None) if model.softmax else (rows[signs != 0], signs[signs != 0])
        for words in [context] if arch == "cbow" else [[word] for word in context]:
            x = np.mean([before[0][members[word]].mean(axis=0) for word in words], axis=0)
            scores = before[1][rows] @ x
            if model.softmax:
                chances = np.exp(scores) / np.exp(scores).sum()
                errors, loss = (rows == ids[at]) - chances, loss - np.log(chances[ids[at]])
            else:
                errors, loss = (signs > 0) - 1 / (1 + np.exp(-scores)), loss + np.log1p(np.exp(-signs * scores)).sum()
            np.add.at(changes[1], rows, np.outer(errors, x))
            np.add.at(changes[0], np.concatenate([members[word] for word in words]), errors @ before[1][rows])
    assert kernels.train_chunk(model, space, count, np.float32(rate))[0] == pytest.approx(loss, rel=3e-3)
    for after, start, change in zip((trainer.inputs, trainer.outputs), before, changes):
        assert np.linalg.norm((after - start) / rate - change) < 0.02 * np.linalg.norm(change)


def test_a_loss_summed_past_float32s_precision_still_grows_exactly():
    gains = []
    for before in 0.0, 2.0**31:
        trainer, _, _ = sampled(epochs=1)
        trainer.loss = before
        trainer.train_some(lambda: False, lambda turn: None)
        gains.append(trainer.loss - before)
    assert gains[1] == pytest.approx(gains[0], abs=1e-4)
