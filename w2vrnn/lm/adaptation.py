"""Ways for a recurrent model to profit from the text that it has just scored."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from w2vrnn.compute.arrays import Array, Trainable
from w2vrnn.compute.formulas import Hyperparameters
from w2vrnn.lm.network import LanguageNetwork, Regularization
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.lm.streams import TOKENS_PER_PASS, carry_mask
from w2vrnn.nn.update_rules import rmsprop
from w2vrnn.text.vocabulary import EOS

CACHE_WINDOW, CACHE_SHARPNESS = 1000, (6.0, 12.0, 24.0)
DYNAMIC_STEPS, DYNAMIC_RATE, DYNAMIC_EPSILON = 20, 2e-3, 1e-3
RETURN_EVERY, RETURN_SHARE = 5, 0.05  # updates, and the part of their way that the weights then go back


class Cache:
    """The neural cache (Grave et al., 2017): a word is likely if it followed similar features a little earlier."""

    def __init__(self) -> None:
        self.features: np.ndarray | None = None
        self.ids = np.zeros(0, np.int32)

    def probabilities(self, features: np.ndarray, ids: np.ndarray, first: float) -> np.ndarray:
        """(tokens, sharpnesses). The text's very first token, with nothing before it, gets `first`."""
        units = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
        before = len(self.ids)
        keys = units if self.features is None else np.concatenate([self.features, units])
        known = np.concatenate([self.ids, ids])
        result = np.empty((len(ids), len(CACHE_SHARPNESS)))
        for top in range(0, len(ids), 128):
            rows = slice(top, top + 128)
            seen = slice(max(before + top - CACHE_WINDOW, 0), before + top + 128)
            ages = (before + np.arange(len(ids))[rows, None]) - np.arange(len(known))[seen]
            cosines = np.where((ages > 0) & (ages <= CACHE_WINDOW), units[rows] @ keys[seen].T - 1, np.float32(-np.inf))
            hits = ids[rows, None] == known[seen]
            for column, sharpness in enumerate(CACHE_SHARPNESS):
                weights = np.exp(sharpness * cosines)
                result[rows, column] = (weights * hits).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-37)
        if not before:
            result[0] = first
        self.features, self.ids = keys[-CACHE_WINDOW:], known[-CACHE_WINDOW:]
        return result


class Reader:
    """Reads running text once, giving its losses and features.

    With a `rate` it is dynamic evaluation (Krause et al., 2018): after scoring each stretch, a copy of the weights
    takes a step on it, scaled by the root mean square of the gradients so far. The weights keep drifting back
    to the trained ones, since what one passage taught misleads in the next.
    """

    def __init__(self, model: RecurrentModel, rate: float) -> None:
        self.network, self.ops, self.rate = model.network, model.ops.workspace, rate
        self.independent_lines = model.independent_lines
        if rate:
            self.network = LanguageNetwork(model.network.config, len(model.codec.vocabulary))
            self.ops = model.ops.like(frozen=False)
            self.network.parameters.allocate(self.ops, trainable=True)
            self.network.parameters.assign(self.ops, model.network.parameters.on_host(model.ops))
            self.trained = self.network.parameters.values.copy()
            self.squares = self.ops.zeros(len(self.network.parameters.values))
        self.state = self.network.stack.zero_state(self.ops, 1)

    def _step(self, inputs: Any) -> tuple[Array, Array]:
        network, ops, parameters = self.network, self.ops, self.network.parameters
        if not self.rate:
            features = network.features(ops, inputs["ids"], inputs["carry"], self.state)
            return network.softmax.losses(ops, features, inputs["targets"]), features
        losses, features = network.backpropagate(ops, inputs, self.state, Regularization())
        arrays = Trainable(parameters.values[None], parameters.gradients[None], m=None, v=self.squares[None])
        ops.update(rmsprop, arrays, None, inputs["hyperparameters"])
        return losses, features

    def read(self, ids: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        step = self.ops.replayed(self._step)
        length = DYNAMIC_STEPS if self.rate else TOKENS_PER_PASS
        for count, start in enumerate(range(0, len(ids), length), 1):
            targets = ids[start : start + length]
            previous = np.concatenate([[ids[start - 1] if start else EOS], targets[:-1]], dtype=np.int32)[:, None]
            hyperparameters = Hyperparameters(
                lr=self.rate,
                decay=1,
                b1=0,
                b2=1 - 1 / count,  # so that v is the plain mean over all steps
                m_correction=1,
                v_correction=1,
                epsilon=DYNAMIC_EPSILON,
                gradient_scale=1 / length,
            )
            losses, features = step(
                {
                    "ids": previous,
                    "targets": targets,
                    "carry": carry_mask(targets[:, None], self.independent_lines),
                    "hyperparameters": np.array(hyperparameters, np.float32),
                }
            )
            yield self.ops.to_host(losses), self.ops.to_host(features)
            if self.rate and count % RETURN_EVERY == 0:
                weights = self.network.parameters.values
                weights -= self.trained
                weights *= 1 - RETURN_SHARE
                weights += self.trained
