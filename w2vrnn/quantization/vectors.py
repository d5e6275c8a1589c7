"""Word vectors: product quantisation, and then dropping the rarest words."""

import math
from functools import partial

import numpy as np

from w2vrnn import progress
from w2vrnn.compute.threads import run_parts
from w2vrnn.embeddings.product_codes import CENTROIDS, ProductCodes, group_bounds
from w2vrnn.embeddings.subwords import Subwords
from w2vrnn.embeddings.vectors import WordVectors, row_norms
from w2vrnn.quantization import kmeans
from w2vrnn.quantization.choices import Choices, falling_counts
from w2vrnn.storage.model_file import QUANTIZED, Stored

SHARE_OF_BYTES = 1 / 8
LEAST_GROUPS = 0.45  # for each dimension. With few words, the centroids alone would use up that share
TINY = 1e-60  # as a scale, it is zero in float32


def group_count(rows: int, dim: int) -> int:
    """What remains of a row's bytes, after its scale and its part of the centroids."""
    remaining = 4 * dim * SHARE_OF_BYTES - 2 - 2 * CENTROIDS * dim / max(rows, 1)
    return max(math.floor(remaining), math.ceil(LEAST_GROUPS * dim))


def encode(matrix: np.ndarray, threads: int) -> ProductCodes:
    """The codes are of each row's direction. Its scale then restores its length."""
    (rows, dim), norms = matrix.shape, row_norms(matrix)
    groups = group_count(rows, dim)
    bounds, codes = group_bounds(dim, groups), np.empty((groups, rows), np.uint8)
    centroids = np.empty((min(rows, CENTROIDS), dim), np.float16)

    def encode_group(group: int) -> None:
        columns = slice(bounds[group], bounds[group + 1])
        points = matrix[:, columns] / norms[:, None]
        centroids[:, columns] = kmeans.fit(points, len(centroids), np.random.default_rng(group))
        codes[group] = kmeans.nearest(points, centroids[:, columns])

    with progress.task("Quantising", groups, "groups") as task:
        for first in range(0, groups, threads):
            count = min(threads, groups - first)
            run_parts(lambda part, first=first: encode_group(first + part), count)  # type: ignore[misc]
            task.advance(count)
    lengths = row_norms(ProductCodes(codes, centroids, np.zeros(rows, np.float16)))
    scales = np.where(matrix.any(axis=1), norms.astype(np.float64) / lengths, TINY)
    return ProductCodes(codes, centroids, np.log2(scales).astype(np.float16))


def choices(model: WordVectors, threads: int) -> Choices:
    """What only further training uses is left out. Subwords serve only unknown words, so they go before any word."""
    model.verify()
    codes, subwords = encode(model.vectors, threads), model.subwords
    all_subwords = len(subwords.hashes) if subwords else 0
    if subwords and all_subwords:
        subword_codes = encode(np.asarray(subwords.vectors), threads)
        longest_first = np.argsort(-subword_codes.lengths(), kind="stable")

    def with_rows(words: int, subword_count: int) -> Stored:
        kept_subwords = None
        if subwords and subword_count:
            kept = np.sort(longest_first[:subword_count])
            kept_subwords = Subwords(subwords.lengths, subwords.hashes[kept], subword_codes.only(kept))
        dropped = len(model) - words + all_subwords - subword_count
        record = {"groups": len(codes.codes), "words": words, "subwords": subword_count, "dropped": dropped}
        return WordVectors(
            model.words[:words],
            codes.only(slice(words)),
            model.tokenizer,
            subwords=kept_subwords,
            phrases=model.phrases,
            details=model.details | {QUANTIZED: record},
            extras={"mean": model.extras["mean"]} if "mean" in model.extras else None,
        ).stored()

    fewer_subwords = [partial(with_rows, len(model), count) for count in falling_counts(all_subwords) if count]
    return fewer_subwords + [partial(with_rows, count, 0) for count in falling_counts(len(model))]
