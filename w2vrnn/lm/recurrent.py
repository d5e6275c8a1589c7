"""A recurrent language model in use: its file, its exact losses, and its next-token logits."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps, Inputs, Step
from w2vrnn.compute.backends import for_use, gains_from_int8
from w2vrnn.compute.threads import per_thread
from w2vrnn.lm.network import LanguageConfig, LanguageNetwork
from w2vrnn.lm.streams import TOKENS_PER_PASS, Scorer, cuts_between_lines, passes
from w2vrnn.nn.decoding import Rules
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.nn.settings import DecodingSettings
from w2vrnn.settings import UseSettings
from w2vrnn.storage.model_file import QUANTIZED, ModelFile, Stored
from w2vrnn.text.codec import Codec
from w2vrnn.text.vocabulary import EOS, UNK

if TYPE_CHECKING:
    from w2vrnn.lm.compiled import CompiledNetwork

MOST_STREAMS, LINES_WINDOW = 32, 1 << 16
LEAST_LINES_FOR_A_THREAD = 48  # with fewer, the threads do better to share each product


class _Workspace:
    """One thread's working memory and recorded steps. A recorded step keeps its arrays' addresses."""

    def __init__(self, network: LanguageNetwork, ops: ArrayOps) -> None:
        self.network, self.ops = network, ops
        self.states: dict[int, Array] = {}
        self.last_logits = partial(self._run, ops.replayed(self._last_logits))
        self.losses = partial(self._run, ops.replayed(self._losses))
        self.groups: dict[bytes, Scorer] = {}

    def _state_of(self, count: int) -> Array:
        if count not in self.states:
            self.states[count] = self.network.stack.zero_state(self.ops, count)
        return self.states[count]

    def _run(self, step: Step, state: Array, inputs: Inputs) -> np.ndarray:
        """Advances `state`, which passes through the one array that there is for its width."""
        held = self._state_of(state.shape[2])
        held[...] = state
        result = self.ops.to_host(step(inputs))
        state[...] = held
        return result

    def _features(self, inputs: Inputs) -> Array:
        return self.network.features(self.ops, inputs["ids"], inputs["carry"], self.states[inputs["ids"].shape[1]])

    def _last_logits(self, inputs: Inputs) -> Array:
        return self.network.softmax.logits(self.ops, self._features(inputs)[-inputs["ids"].shape[1] :])

    def _losses(self, inputs: Inputs) -> Array:
        return self.network.softmax.losses(self.ops, self._features(inputs), inputs["targets"].ravel())

    def merged_losses(self, words: np.ndarray) -> Scorer:
        """`losses`, with `words` counted as <unk>. Their rows are copied once, since frozen weights are packed once."""
        if (key := words.tobytes()) not in self.groups:
            rows, softmax = self.ops.xp.asarray(words), self.network.softmax
            step = partial(self._merged_losses, softmax.weights.value[rows], softmax.bias.value[rows])
            self.groups = {key: partial(self._run, self.ops.replayed(step))}
        return self.groups[key]

    def _merged_losses(self, weights: Array, bias: Array, inputs: Inputs) -> Array:
        features, targets = self._features(inputs), inputs["targets"].ravel()
        losses, gains = self.network.softmax.losses_with_group(self.ops, features, targets, weights, bias)
        return losses - self.ops.xp.where(targets == UNK, gains, 0)


class RecurrentModel(LanguageModel):
    """`details` holds the settings and the history of its training."""

    kind = "lm"

    def __init__(
        self,
        codec: Codec,
        network: LanguageNetwork,
        ops: ArrayOps,
        details: dict[str, Any],
        precision: str | None = None,
    ) -> None:
        self.codec, self.network, self.ops, self.details = codec, network, ops, details
        self.asked_precision = precision or "auto"
        self.independent_lines = network.config.independent_lines

    @per_thread
    def _workspace(self) -> _Workspace:
        return _Workspace(self.network, self.ops.workspace)

    def _compiled(self) -> "CompiledNetwork | None":
        """On the CPU, once the weights no longer change."""
        ops: Any = self.ops
        if not (ops.frozen and ops.device == "cpu"):
            return None
        from w2vrnn.lm.compiled import CompiledNetwork

        return ops.made_once(self.network, lambda: CompiledNetwork(self.network, ops))

    @classmethod
    def restore(cls, file: ModelFile, use: UseSettings) -> "RecurrentModel":
        codec, ops = Codec.restore(file), for_use(use, is_quantized=QUANTIZED in file.metadata)
        network = LanguageNetwork(file.config(LanguageConfig), len(codec.vocabulary))
        network.parameters.load(ops, file)
        return cls(codec, network, ops, file.details(), use.precision)

    def used_with(self, use: UseSettings) -> "RecurrentModel":
        ops, precision = for_use(use, self.ops, QUANTIZED in self.details), use.precision or self.asked_precision
        if ops is self.ops and precision == self.asked_precision:
            return self
        return RecurrentModel(self.codec, self.network, ops, self.details, precision)

    def for_sampling(self) -> "RecurrentModel":
        """In int8, unless a precision was asked for."""
        if self.asked_precision == "auto" and gains_from_int8(self.ops.device):
            return self.used_with(UseSettings(precision="int8"))
        return self

    def stored(self) -> Stored:
        metadata, tensors = self.codec.stored()
        metadata |= {"config": self.network.config.as_dict()} | self.details
        return metadata, tensors | self.network.parameters.stored(self.ops)

    def start(self, count: int) -> Array:
        return self.network.stack.zero_state(self.ops, count)

    def stretches(
        self, state: Array, logits: np.ndarray, settings: DecodingSettings, rules: Rules, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        if compiled := self._compiled():
            return compiled.stretches(state, logits, settings, rules, rng)
        return super().stretches(state, logits, settings, rules, rng)

    def advance(self, state: Array, ids: np.ndarray) -> np.ndarray:
        if compiled := self._compiled():
            return compiled.advance(state, ids)
        for start in range(0, len(ids), TOKENS_PER_PASS):
            part = ids[start : start + TOKENS_PER_PASS]
            carry = np.ones(part.shape, np.float32)
            if self.independent_lines and (part == EOS).any():  # a line end is read from a fresh state
                state[:, :, self.ops.xp.asarray(np.flatnonzero(part[0] == EOS))] = 0
                carry[:-1] = part[1:] != EOS
            logits = self._workspace.last_logits(state, {"ids": part, "carry": carry})
        return logits

    def select(self, state: Array, rows: np.ndarray) -> Array:
        return self.ops.xp.ascontiguousarray(state[:, :, rows])

    def stream_losses(
        self, ids: np.ndarray, cuts: np.ndarray, independent_lines: bool, as_unknown: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Runs the streams between `cuts` side by side, each from a fresh state. Yields places and their losses."""
        scorer = self._workspace.losses if as_unknown is None else self._workspace.merged_losses(as_unknown)
        return passes(ids, cuts, independent_lines, self.start(len(cuts) - 1), scorer)

    def _line_losses(self, ids: np.ndarray, ends: np.ndarray, as_unknown: np.ndarray | None) -> np.ndarray:
        """Of whole lines, which end at `ends`."""
        has_many = len(ends) >= LEAST_LINES_FOR_A_THREAD * self.ops.threads
        if has_many and as_unknown is None and (compiled := self._compiled()):
            return compiled.line_losses(ids, ends)
        result = np.empty(len(ids), np.float32)
        for places, losses in self.stream_losses(ids, cuts_between_lines(ends, MOST_STREAMS), True, as_unknown):
            result[places] = losses
        return result

    def losses(
        self, ids: np.ndarray, independent_lines: bool = False, as_unknown: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        independent_lines = independent_lines or self.independent_lines
        start = 0
        while independent_lines and len(ends := np.flatnonzero(ids[start : start + LINES_WINDOW] == EOS) + 1):
            yield self._line_losses(ids[start : start + ends[-1]], ends, as_unknown)
            start += ends[-1]
        if start < len(ids):  # running text, or a line too long for a window
            for _, losses in self.stream_losses(
                ids[start:], np.array([0, len(ids) - start]), independent_lines, as_unknown
            ):
                yield losses
