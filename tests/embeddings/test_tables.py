import heapq

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2vrnn.embeddings import subwords, svd
from w2vrnn.embeddings.config import EmbeddingConfig
from w2vrnn.embeddings.word2vec import reference, tables
from w2vrnn.text import prepare, purposes
from w2vrnn.text.settings import TextSettings

COUNTS = st.lists(st.integers(1, 10**10), min_size=2, max_size=40).map(lambda c: np.array([9, 9, *sorted(c)[::-1]]))


def test_noise_probabilities_of_counts_past_32_bits():
    assert reference.noise_probabilities(np.array([5, 5, 3 * 10**9, 10**9]), 0.75) == pytest.approx(
        [0, 0, 0.695, 0.305], abs=5e-4
    )


def test_subsampling_follows_word2vec():
    assert reference.keep_probabilities(np.array([7, 7, 9990, 10]), 1e-3) == pytest.approx(
        [1, 0, 0.999**-0.5 * 1e-3**0.5 + 1e-3 / 0.999, 1]
    )


@given(COUNTS)
def test_the_alias_table_gives_each_word_its_probability(counts):
    probabilities = reference.noise_probabilities(counts, 0.75)
    cutoffs, aliases = tables.alias_table(probabilities).reshape(-1, 2).T
    drawn = cutoffs / 2**24 + np.bincount(aliases, 1 - cutoffs / 2**24, len(counts))
    np.testing.assert_allclose(drawn / len(counts), probabilities, atol=1e-6)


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
    counts = svd.cooccurrence(
        corpus, EmbeddingConfig(dim=2, epochs=1, lr=1, window=2, subsample=0), np.random.default_rng(0)
    )
    expected = np.array([[0, 2, 0.5], [2, 0, 1], [0.5, 1, 0]])
    np.testing.assert_array_equal(counts.toarray()[2:, 2:], expected)
    ratios = expected * expected.sum() / np.outer(expected.sum(0), expected.sum(0))
    np.testing.assert_allclose(svd.positive_pmi(counts, 1).toarray()[2:, 2:], np.log(np.maximum(ratios, 1)), rtol=1e-5)
