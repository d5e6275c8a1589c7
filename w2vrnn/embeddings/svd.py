"""Count-based vectors: co-occurrence, positive pointwise mutual information, truncated SVD (Levy et al., 2015)."""

from typing import Any

import numpy as np

from w2vrnn import progress
from w2vrnn.embeddings.config import EmbeddingConfig
from w2vrnn.embeddings.word2vec.reference import keep_probabilities
from w2vrnn.errors import W2vrnnError, import_extra
from w2vrnn.text.corpus import Corpus, slices
from w2vrnn.text.vocabulary import EOS

POWER_ITERATIONS, EXTRA_COLUMNS = 4, 32


def cooccurrence(corpus: Corpus, config: EmbeddingConfig, rng: np.random.Generator) -> Any:
    """Counts within a line, weighted by the probability that word2vec's shrinking window would reach that far."""
    sparse = import_extra("scipy.sparse", "`arch='svd'`")
    size = len(corpus.counts)
    keep = keep_probabilities(corpus.counts, config.subsample)
    window = config.window
    sums: list[Any] = []
    before = corpus.ids[:0]
    with progress.task("Counting", len(corpus.ids), "words") as task:
        for part in slices(corpus.ids):
            ids = np.concatenate([before, part[rng.random(len(part)) < keep[part]]])
            lines = np.cumsum(ids == EOS)
            for distance in range(1, window + 1):
                later = np.arange(max(distance, len(before)), len(ids))
                later = later[(lines[later] == lines[later - distance]) & (ids[later - distance] != EOS)]
                weights = np.full(len(later), 1 - (distance - 1) / window, np.float32)
                sums.append(sparse.csr_array((weights, (ids[later - distance], ids[later])), (size, size)))
                while len(sums) > 1 and sums[-2].nnz <= 2 * sums[-1].nnz:  # adding like to like keeps the work linear
                    sums.append(sums.pop() + sums.pop())
            before = ids[-window:]
            task.advance(len(part))
    forwards = sum(sums[-2::-1], sums[-1])
    return (forwards + forwards.T).tocsr()


def positive_pmi(counts: Any, power: float) -> Any:
    """In place. Context counts are raised to `power`, as word2vec's noise is."""
    totals = np.maximum(counts.sum(axis=1), 1e-9)
    contexts = np.where(totals > 1e-9, totals**power, 0)
    expected = np.repeat(totals, np.diff(counts.indptr)) * (contexts / contexts.sum())[counts.indices]
    counts.data = np.maximum(np.log(counts.data / expected), 0).astype(np.float32)
    counts.eliminate_zeros()
    return counts


def count_vectors(corpus: Corpus, config: EmbeddingConfig, seed: int) -> np.ndarray:
    """U * sqrt(S), by randomised SVD (Halko et al., 2011). Columns past the matrix's size are zero."""
    rng = np.random.default_rng(seed)
    counts = cooccurrence(corpus, config, rng)
    if not counts.nnz:
        raise W2vrnnError("No two words ever shared a window. If the text is very short, pass `subsample=0`.")
    matrix = positive_pmi(counts, config.noise_power)
    basis = rng.standard_normal((matrix.shape[0], min(config.dim + EXTRA_COLUMNS, matrix.shape[0])), np.float32)
    with progress.task("Factorising", POWER_ITERATIONS, "passes") as task:
        for _ in range(POWER_ITERATIONS):
            basis = np.linalg.qr(matrix @ (matrix.T @ basis))[0]
            task.advance(1)
    rotation, strengths, _ = np.linalg.svd((matrix.T @ basis).T, full_matrices=False)
    vectors = (basis @ rotation * np.sqrt(strengths))[:, : config.dim]
    return np.pad(vectors, ((0, 0), (0, config.dim - vectors.shape[1])))
