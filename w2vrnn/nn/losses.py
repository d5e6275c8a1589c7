"""The output layer with its cross-entropy, over the whole vocabulary or over a sample of it."""

from typing import TypedDict

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps, SoftmaxGradients
from w2vrnn.nn.parameters import Parameter


class Softmax:
    """Scores (N, D) features against the rows of `weights`, which may be the embedding table itself."""

    def __init__(self, weights: Parameter, bias: Parameter) -> None:
        self.weights, self.bias = weights, bias

    @staticmethod
    def frequency_bias(counts: np.ndarray) -> np.ndarray:
        return np.log((counts + 0.5) / (counts + 0.5).sum()).astype(np.float32)

    def logits(self, ops: ArrayOps, features: Array) -> Array:
        return ops.matmul(features, self.weights.value.T, self.bias.value)

    def logits_backward(self, ops: ArrayOps, features: Array, d_logits: Array) -> Array:
        """For another loss than the cross-entropy. Returns the gradient of the features."""
        ops.accumulate_product(self.weights.gradient, d_logits.T, features)
        ops.accumulate_column_sums(self.bias.gradient, d_logits)
        return ops.matmul(d_logits, self.weights.value)

    def _target_logits(self, ops: ArrayOps, features: Array, targets: Array) -> tuple[Array, Array]:
        """Also returns the targets' rows of the weights."""
        vectors = ops.gather(self.weights.value, targets)
        return ops.row_dots(features, vectors) + ops.gather(self.bias.value, targets), vectors

    def losses(self, ops: ArrayOps, features: Array, targets: Array) -> Array:
        """-log p(target) for each row."""
        target_logits, _ = self._target_logits(ops, features, targets)
        return ops.log_partition(features, self.weights.value, self.bias.value, targets, target_logits) - target_logits

    def losses_with_group(
        self, ops: ArrayOps, features: Array, targets: Array, weights: Array, bias: Array
    ) -> tuple[Array, Array]:
        """`losses`, and how much each would fall if the words of these `weights` and `bias` counted as its target."""
        target_logits, _ = self._target_logits(ops, features, targets)
        with_group = ops.log_partition(features, weights, bias, ops.xp.full_like(targets, -1), target_logits)
        return self.losses(ops, features, targets), with_group - target_logits

    def backpropagate(
        self, ops: ArrayOps, features: Array, targets: Array, noise: "NoiseSample | None" = None, padding: Array = None
    ) -> tuple[Array, Array]:
        """The losses, and their sum's gradient by the features. `padding` is 1 for rows that count for nothing."""
        weights, bias = self.weights, self.bias
        d_features = ops.empty(*features.shape)
        target_logits, vectors = self._target_logits(ops, features, targets)
        if padding is not None:  # a target that is certain has neither loss nor gradient
            target_logits += padding * 1e4

        # The gradient of a logit is its probability, less 1 for the target. First come the other words.
        if noise:
            words, skip = noise["noise"], noise["noise_hits"]
            noise_vectors = ops.gather(weights.value, words)
            noise_bias = ops.gather(bias.value, words) + noise["noise_log_weights"]
            gradients = SoftmaxGradients(d_features, ops.cleared(*noise_vectors.shape), ops.cleared(len(words)))
            log_partition = ops.log_partition(features, noise_vectors, noise_bias, skip, target_logits, gradients)
            ops.accumulate_rows(weights.gradient, words, gradients.weights)
            ops.accumulate_rows(bias.gradient, words, gradients.bias)
        else:
            gradients = SoftmaxGradients(d_features, weights.gradient, bias.gradient)
            log_partition = ops.log_partition(features, weights.value, bias.value, targets, target_logits, gradients)
        losses = log_partition - target_logits

        d_target_logits = ops.xp.expm1(-losses)  # p(target) - 1
        d_features += ops.multiply(vectors, d_target_logits[:, None], out=vectors)
        ops.accumulate_rows(weights.gradient, targets, ops.multiply(features, d_target_logits[:, None], out=vectors))
        ops.accumulate_rows(bias.gradient, targets, d_target_logits)
        return losses, d_features


class NoiseSample(TypedDict, total=False):
    """The part of a batch that a sampled softmax needs."""

    noise: Array
    """The words."""
    noise_log_weights: Array
    noise_hits: Array
    """Each target's place among the words, or -1."""


class Noise:
    """Draws `size` words for sampled softmax, in time that does not depend on the vocabulary.

    A word is drawn min(1, c * count**0.75) times on average, and weighted by the inverse, so that the sample's sum
    estimates the whole vocabulary's without bias. Frequent words are always in; the rest are sampled in strata.
    """

    def __init__(self, counts: np.ndarray, size: int) -> None:
        weights = np.maximum(counts, 1) ** 0.75
        order = np.argsort(-weights, kind="stable").astype(np.int32)
        tails = np.cumsum(weights[order][::-1])[::-1][:size]
        scales = (size - np.arange(size)) / tails
        certain = int(np.argmax(weights[order[:size]] * scales < 1))
        self.certain = order[:certain]
        self.others = order[certain:]
        self.draws = size - certain
        self.probabilities = np.minimum(weights * scales[certain], 1)
        self.bounds = np.cumsum(self.probabilities[self.others])[:-1]
        self.places = np.full(len(counts), -1, np.int32)

    def draw(self, rng: np.random.Generator, targets: np.ndarray) -> NoiseSample:
        drawn = self.others[np.searchsorted(self.bounds, np.arange(self.draws) + rng.random(self.draws))]
        words = np.concatenate([self.certain, drawn])
        log_weights = -np.log(self.probabilities[words])
        # A word that straddles two strata can be drawn twice; its second place then counts for both.
        twice = np.flatnonzero(words[1:] == words[:-1])
        log_weights[twice + 1] += np.log(2)
        log_weights[twice] = -1e4
        self.places[words] = np.arange(len(words))
        self.places[words[twice]] = twice + 1
        hits = self.places[targets]
        self.places[words] = -1
        return {"noise": words, "noise_log_weights": log_weights.astype(np.float32), "noise_hits": hits}
