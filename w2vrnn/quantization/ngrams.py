"""N-gram models: words and pointers lose their unused bits, and each logarithm becomes the nearest of a few levels."""

from functools import partial

import numpy as np

from w2vrnn.ngram.columns import PackedFloats
from w2vrnn.ngram.model import NgramModel
from w2vrnn.quantization.choices import Choices
from w2vrnn.storage import bits as packing
from w2vrnn.storage.bits import PackedIntegers
from w2vrnn.storage.model_file import QUANTIZED, Stored

BITS = range(8, 3, -1)
MOST_VALUES, ROUNDS = 2_000_000, 100


def _levels(values: np.ndarray, count: int) -> np.ndarray:
    """Lloyd's algorithm in one dimension. It starts from even steps within the values' range, and so keeps outliers."""
    sample = np.sort(np.concatenate([values[:: len(values) // MOST_VALUES + 1], [values.min(), values.max()]]))
    distinct = np.unique(sample)
    if len(distinct) <= count:
        return np.pad(distinct, (0, count - len(distinct)), "edge")
    steps = np.concatenate([[0], np.minimum(np.diff(distinct), 0.05).cumsum()])  # a wide gap needs no levels
    levels = np.interp(np.linspace(0, steps[-1], count), steps, distinct)
    totals = np.concatenate([[0], sample.cumsum(dtype=np.float64)])
    for _ in range(ROUNDS):
        cuts = np.concatenate([[0], np.searchsorted(sample, (levels[:-1] + levels[1:]) / 2), [len(sample)]])
        sizes = np.diff(cuts)
        levels = np.where(sizes > 0, np.diff(totals[cuts]) / np.maximum(sizes, 1), levels)
    return levels


def _rounded(values: np.ndarray, bits: int) -> PackedFloats:
    levels = _levels(values if len(values) else np.zeros(1), 1 << bits).astype(np.float32)
    borders, numbers = (levels[:-1] + levels[1:]) / 2, np.empty(len(values), np.uint8)
    for start in range(0, len(values), packing.AT_ONCE):
        some = slice(start, start + packing.AT_ONCE)
        numbers[some] = np.searchsorted(borders, values[some])
    return PackedFloats(packing.pack(numbers, bits), bits, len(values), levels)


def choices(model: NgramModel) -> Choices:
    trie = model.trie
    packed = trie._replace(last_words=PackedIntegers.of(trie.last_words), children=PackedIntegers.of(trie.children))

    def with_bits(bits: int) -> Stored:
        log_probabilities, backoffs = _rounded(trie.log_probabilities, bits), _rounded(trie.backoffs, bits)
        small = packed._replace(log_probabilities=log_probabilities, backoffs=backoffs)
        return NgramModel(model.codec, small, 1, model.details | {QUANTIZED: {"bits": bits}}).stored()

    return [partial(with_bits, bits) for bits in BITS]
