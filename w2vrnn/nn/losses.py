"""The output layer with its cross-entropy, over the whole vocabulary or over a sample of it."""

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps, Inputs
from w2vrnn.nn.parameters import Parameter


class Softmax:
    """Scores (N, D) features against the rows of `weights`, which may be the embedding table itself."""

    def __init__(self, weights: Parameter, bias: Parameter) -> None:
        self.weights, self.bias = weights, bias

    @staticmethod
    def frequency_bias(counts: np.ndarray) -> np.ndarray:
        return np.log((counts + 0.5) / (counts + 0.5).sum()).astype(np.float32)

    def logits(self, ops: ArrayOps, features: Array) -> Array:
        out = ops.empty(len(features), len(self.bias.value))
        return ops.matmul(features, ops.pack(self.weights.value.T), out, self.bias.value)

    def _target_logits(self, ops: ArrayOps, features: Array, targets: Array) -> tuple[Array, Array]:
        vectors = ops.gather(self.weights.value, targets)
        return ops.row_dots(features, vectors) + ops.gather(self.bias.value, targets), vectors

    def losses(self, ops: ArrayOps, features: Array, targets: Array) -> Array:
        """-log p(target) for each row."""
        own, _ = self._target_logits(ops, features, targets)
        return ops.log_partition(features, self.weights.value, self.bias.value, targets, own) - own

    def losses_with_group(
        self, ops: ArrayOps, features: Array, targets: Array, weights: Array, bias: Array
    ) -> tuple[Array, Array]:
        """`losses`, and how much each would fall if the words of these `weights` and `bias` counted as its target."""
        own, _ = self._target_logits(ops, features, targets)
        with_group = ops.log_partition(features, weights, bias, ops.xp.full_like(targets, -1), own)
        return self.losses(ops, features, targets), with_group - own

    def backpropagate(self, ops: ArrayOps, features: Array, targets: Array, extras: Inputs) -> tuple[Array, Array]:
        """The losses, and their sum's gradient by the features.

        `extras` may hold the arrays of `Noise.draw`, and `padding`, which is 1 for rows that count for nothing.
        """
        weights = self.weights
        bias = self.bias
        d_features = ops.empty(*features.shape)
        own, vectors = self._target_logits(ops, features, targets)
        if "padding" in extras:  # a target that is certain has neither loss nor gradient
            own += extras["padding"] * 1e4
        if "noise" in extras:
            rivals = ops.gather(weights.value, extras["noise"])
            offsets = ops.gather(bias.value, extras["noise"]) + extras["noise_log_weights"]
            d_rivals, d_offsets = ops.cleared(*rivals.shape), ops.cleared(len(rivals))
            totals = ops.log_partition(
                features, rivals, offsets, extras["noise_hits"], own, (d_features, d_rivals, d_offsets)
            )
            with ops.aside():
                ops.scatter_add(weights.gradient, extras["noise"], d_rivals)
                ops.scatter_add(bias.gradient, extras["noise"], d_offsets)
        else:
            gradients = d_features, weights.gradient, bias.gradient
            totals = ops.log_partition(features, weights.value, bias.value, targets, own, gradients)
        losses = totals - own
        d_own = ops.xp.expm1(-losses)
        d_features += ops.multiply(vectors, d_own[:, None], vectors)
        with ops.aside():
            ops.scatter_add(weights.gradient, targets, ops.multiply(features, d_own[:, None], vectors))
            ops.scatter_add(bias.gradient, targets, d_own)
        return losses, d_features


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
        self.chances = np.minimum(weights * scales[certain], 1)
        self.bounds = np.cumsum(self.chances[self.others])[:-1]
        self.places = np.full(len(counts), -1, np.int32)

    def draw(self, rng: np.random.Generator, targets: np.ndarray) -> dict[str, np.ndarray]:
        """The words, their log weights, and each target's place among them (or -1)."""
        drawn = self.others[np.searchsorted(self.bounds, np.arange(self.draws) + rng.random(self.draws))]
        words = np.concatenate([self.certain, drawn])
        log_weights = -np.log(self.chances[words])
        # A word that straddles two strata can be drawn twice; its second place then counts for both.
        twice = np.flatnonzero(words[1:] == words[:-1])
        log_weights[twice + 1] += np.log(2)
        log_weights[twice] = -1e4
        self.places[words] = np.arange(len(words))
        self.places[words[twice]] = twice + 1
        hits = self.places[targets]
        self.places[words] = -1
        return {"noise": words, "noise_log_weights": log_weights.astype(np.float32), "noise_hits": hits}
