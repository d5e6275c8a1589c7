"""Word vectors: product quantisation, and then dropping the rarest words."""

import dataclasses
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
    """What remains of a row's bytes, after its scale and its part of the centroids and the basis."""
    remaining = 4 * dim * SHARE_OF_BYTES - 2 - 2 * (CENTROIDS + dim) * dim / rows
    return max(math.floor(remaining), math.ceil(LEAST_GROUPS * dim))


def _principal_axes(units: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The axes and their variances, in an order that gives each group a like share (Ge et al., 2013).

    The larger groups get the weakest axes. Among groups of one size, they are dealt out back and forth.
    """
    variances, axes = np.linalg.eigh(units.T.astype(np.float64) @ units / len(units))
    size, larger = divmod(len(axes), groups)
    weakest, others = np.split(np.arange(len(axes)), [larger * (size + 1)])
    hands = weakest.reshape(size + 1, larger), others.reshape(size, groups - larger)
    for hand in hands:
        hand[1::2] = hand[1::2, ::-1]
    order = np.concatenate([hand.T.ravel() for hand in hands])
    return axes.T[order], variances[order]


def encode(matrix: np.ndarray, threads: int) -> ProductCodes:
    """The codes are of each row's direction. Its scale then restores its length."""
    (rows, dim), norms = matrix.shape, row_norms(matrix)
    groups, sample = group_count(rows, dim), slice(None, None, rows // kmeans.MOST_POINTS + 1)
    axes, variances = _principal_axes(matrix[sample] / norms[sample, None], groups)
    rotated = axes.astype(np.float32) @ matrix.T
    # An error along a strong axis changes similarities more, so it counts for more.
    weights = (np.maximum(variances, 1e-9) ** 0.25).astype(np.float32)
    bounds, codes = group_bounds(dim, groups), np.empty((groups, rows), np.uint8)
    centroids = np.empty((min(rows, CENTROIDS), dim), np.float16)

    def encode_group(group: int) -> None:
        some = slice(bounds[group], bounds[group + 1])
        points = (rotated[some] / norms).T * weights[some]
        found = kmeans.fit(points, len(centroids), np.random.default_rng(group))
        codes[group], centroids[:, some] = kmeans.nearest(points, found), found / weights[some]

    with progress.task("Quantising", groups, "groups") as task:
        for first in range(0, groups, threads):
            count = min(threads, groups - first)
            run_parts(lambda part, first=first: encode_group(first + part), count)  # type: ignore[misc]
            task.advance(count)
    directions = ProductCodes(codes, centroids, axes.astype(np.float16), np.zeros(rows, np.float16))
    scales = np.where(matrix.any(axis=1), norms.astype(np.float64) / row_norms(directions), TINY)
    return dataclasses.replace(directions, log_scales=np.log2(scales).astype(np.float16))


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
