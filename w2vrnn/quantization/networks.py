"""Neural models: each matrix becomes whole numbers, with a scale for each of its outputs."""

from functools import partial
from typing import Any

import numpy as np

from w2vrnn.classifier.model import BagReader, Classifier
from w2vrnn.compute.quantized import QuantizedMatrix
from w2vrnn.quantization.choices import Choices, falling_counts
from w2vrnn.storage.bits import PackedIntegers
from w2vrnn.storage.model_file import QUANTIZED, Stored
from w2vrnn.storage.quantized_tensors import store_matrix

BITS, BAG_BITS = range(8, 2, -1), range(8, 3, -1)
NARROWEST = 3  # a narrower matrix would gain little, beside its scales
CLIPPING = np.linspace(1, 0.4, 13)  # shares of the largest weight


def quantized(matrix: np.ndarray, bits: int, axis: int) -> QuantizedMatrix:
    """One scale serves along `axis`. With few bits it pays to clip the largest weights, so several are tried."""
    largest_code = (1 << (bits - 1)) - 1
    widest = np.maximum(np.abs(matrix).max(axis, keepdims=True), 1e-30) / np.float32(largest_code)

    def codes(scales: np.ndarray) -> np.ndarray:
        return np.clip(np.rint(matrix / scales), -largest_code, largest_code)

    best = widest
    if bits < 8:  # the int8 kernels take 8-bit codes as they are only if the largest is 127
        trials = [widest * np.float32(share) for share in CLIPPING]
        errors = [np.square(codes(scales) * scales - matrix).sum(axis, keepdims=True) for scales in trials]
        best = np.choose(np.argmin(errors, axis=0), trials)
    return QuantizedMatrix(codes(best).astype(np.int8), best, bits)


def choices(model: Any) -> Choices:
    if isinstance(model, Classifier) and isinstance(model.reader, BagReader):
        return _bag_choices(model, model.reader)
    metadata, floats = model.stored()

    def with_bits(bits: int) -> Stored:
        tensors = dict(floats)
        for name, parameter in model.network.parameters.named.items():
            if parameter.decays and min(parameter.shape) >= NARROWEST:
                has_row_for_each_output = parameter.table or name == "output"
                tensors |= store_matrix(name, quantized(tensors.pop(name), bits, 1 if has_row_for_each_output else 0))
        return metadata | {QUANTIZED: {"bits": bits}}, tensors

    return [partial(with_bits, bits) for bits in BITS]


def _bag_choices(model: Classifier, reader: BagReader) -> Choices:
    """The model is linear, so a row can hold its feature's score for each class, if that is shorter than its vector."""
    weights, metadata = model.network.parameters.on_host(model.ops), model.stored()[0]
    table, output = weights["embedding"], weights["output"]
    output = output - output.mean(axis=0)  # a softmax ignores what all classes share
    importance = np.einsum("nd,nd->n", table @ (output.T @ output), table)  # the squared length of those scores
    ranked = np.argsort(-importance, kind="stable")
    if len(output) < table.shape[1]:
        table, output = table @ output.T, np.eye(len(output), dtype=np.float32)
    metadata["config"] |= {"dim": table.shape[1]}

    def with_rows(bits: int, count: int) -> Stored:
        kept = np.sort(ranked[:count])
        _, tensors = BagReader(reader.tokenizer, PackedIntegers.of(reader.buckets[kept])).stored()
        tensors |= store_matrix("embedding", quantized(table[kept], bits, axis=0))
        tensors |= {"output": output, "output_bias": weights["output_bias"]}
        return metadata | {QUANTIZED: {"bits": bits, "features": count, "dropped": len(table) - count}}, tensors

    fewer_bits = [partial(with_rows, bits, len(table)) for bits in BAG_BITS]
    return fewer_bits + [partial(with_rows, BAG_BITS[-1], count) for count in falling_counts(len(table))[1:]]
