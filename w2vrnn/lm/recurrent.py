"""A recurrent language model in use: its file, its exact losses, and its next-token logits."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from w2vrnn.compute.arrays import Array, ArrayOps, Inputs, Step
from w2vrnn.compute.backends import for_use, gains_from_int8
from w2vrnn.compute.threads import per_thread, run_parts, share
from w2vrnn.compute.unrolled import FastOps
from w2vrnn.lm.network import LanguageConfig, LanguageNetwork
from w2vrnn.nn.decoding import Rules
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.nn.settings import DecodingSettings
from w2vrnn.settings import UseSettings
from w2vrnn.storage.model_file import ModelFile, Stored
from w2vrnn.text.codec import Codec
from w2vrnn.text.vocabulary import EOS, UNK

if TYPE_CHECKING:
    from w2vrnn.compute.cpu.ops import CpuOps
    from w2vrnn.compute.cpu.token_loop import TokenLoop

TOKENS_PER_PASS, MOST_STREAMS, LINES_WINDOW = 1024, 32, 1 << 16
LEAST_LINES_FOR_A_THREAD, STREAMS_FOR_A_THREAD = 48, 24
PRODUCTS_AT_ONCE = 2_000_000_000  # in one call of the token loop: some hundredths of a second, and then Ctrl-C is seen
FIRST_STRETCH, MOST_IN_A_STRETCH = 32, 4096  # tokens


def carry_mask(targets: np.ndarray, independent_lines: bool) -> np.ndarray:
    """1 where the state after predicting a target passes to the next step, and 0 where that starts afresh."""
    return (targets != EOS).astype(np.float32) if independent_lines else np.ones(targets.shape, np.float32)


def _token_loop(network: LanguageNetwork, ops: Any) -> "TokenLoop | None":
    """The CPU's compiled form of a network whose weights no longer change."""
    if not (isinstance(ops, FastOps) and ops.frozen and ops.device == "cpu"):
        return None
    from w2vrnn.compute.cpu.token_loop import TokenLoop

    make = partial(
        TokenLoop,
        cast("CpuOps", ops),
        embedding=network.embedding.table.value,
        layers=network.stack.layers,
        projection=network.projection.weights.value if network.projection else None,
        output=network.softmax.weights.value,
        bias=network.softmax.bias.value,
    )
    return ops.made_once(network, make)


class _Workspace:
    """One thread's working memory and recorded steps. A recorded step keeps its arrays' addresses."""

    def __init__(self, network: LanguageNetwork, ops: ArrayOps) -> None:
        self.network, self.ops = network, ops
        self.states: dict[int, Array] = {}
        self.last_logits = partial(self._run, ops.replayed(self._last_logits))
        self.losses = partial(self._run, ops.replayed(self._losses))
        self.groups: dict[bytes, Callable[[Array, Inputs], np.ndarray]] = {}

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

    def merged_losses(self, words: np.ndarray) -> Callable[[Array, Inputs], np.ndarray]:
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
        self._reset_token = EOS if self.independent_lines else -1

    @per_thread
    def _workspace(self) -> _Workspace:
        return _Workspace(self.network, self.ops.workspace)

    @property
    def _cpu(self) -> "CpuOps":
        return cast("CpuOps", self.ops.workspace)

    @classmethod
    def restore(cls, file: ModelFile, use: UseSettings) -> "RecurrentModel":
        codec, ops = Codec.restore(file), for_use(use)
        network = LanguageNetwork(file.config(LanguageConfig), len(codec.vocabulary))
        network.parameters.load(ops, file)
        return cls(codec, network, ops, file.details(), use.precision)

    def used_with(self, use: UseSettings) -> "RecurrentModel":
        ops, precision = for_use(use, self.ops), use.precision or self.asked_precision
        if ops is self.ops and precision == self.asked_precision:
            return self
        return RecurrentModel(self.codec, self.network, ops, self.details, precision)

    def for_sampling(self) -> "RecurrentModel":
        """In int8, unless a precision was asked for."""
        if self.asked_precision == "auto" and gains_from_int8(self.ops):
            return self.used_with(UseSettings(precision="int8"))
        return self

    def stored(self) -> Stored:
        metadata, tensors = self.codec.stored()
        metadata |= {"config": self.network.config.as_dict()} | self.details
        return metadata, tensors | self.network.parameters.on_host(self.ops)

    def start(self, count: int) -> Array:
        return self.network.stack.zero_state(self.ops, count)

    def stretches(
        self, state: Array, logits: np.ndarray, settings: DecodingSettings, rules: Rules, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Stretches start short, since a line may end soon. They grow to a length that still streams smoothly."""
        if not (loop := _token_loop(self.network, self.ops.workspace)):
            yield from super().stretches(state, logits, settings, rules, rng)
            return
        count = len(logits)
        choices = loop.choices(
            count,
            rules.banned,
            penalty=settings.repetition_penalty,
            unpenalized=rules.end,
            temperature=settings.temperature,
            top_k=settings.top_k or 0,
            top_p=settings.top_p,
        )
        longest = max(PRODUCTS_AT_ONCE // (count * loop.products), 1)
        done = 0
        while done < rules.length:
            steps = min(max(done, FIRST_STRETCH), longest, MOST_IN_A_STRETCH, rules.length - done)
            yield loop.write(self._cpu, state, logits, self._reset_token, choices, rng.random((steps, count)))
            done += steps

    def advance(self, state: Array, ids: np.ndarray) -> np.ndarray:
        if loop := _token_loop(self.network, self.ops.workspace):
            steps = max(PRODUCTS_AT_ONCE // (ids.shape[1] * loop.products), 1)
            for start in range(0, len(ids), steps):
                logits = loop.logits(self._cpu, state, ids[start : start + steps], self._reset_token)
            return logits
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
        """Runs the stretches between `cuts` side by side, each from a fresh state. Yields places and their losses."""
        step = self._workspace.losses if as_unknown is None else self._workspace.merged_losses(as_unknown)
        return self._passes(ids, cuts, independent_lines, step)

    def _passes(
        self, ids: np.ndarray, cuts: np.ndarray, independent_lines: bool, step: Callable[[Array, Inputs], np.ndarray]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        order = np.argsort(-np.diff(cuts), kind="stable")
        starts, stops = cuts[:-1][order], cuts[1:][order]
        state = self.start(len(starts))
        while streams := int((starts < stops).sum()):  # the longest come first, so those that have ended drop off
            starts, stops = starts[:streams], stops[:streams]
            places = starts + np.arange(min(max(TOKENS_PER_PASS // streams, 1), stops[0] - starts[0]))[:, None]
            targets = ids[np.minimum(places, stops - 1)]
            inputs = {
                "ids": np.where(places > 0, ids[np.minimum(places, stops) - 1], EOS).astype(np.int32),
                "targets": targets,
                "carry": carry_mask(targets, independent_lines),
            }
            losses = step(state[:, :, :streams], inputs).reshape(places.shape)
            starts = starts + len(places)
            yield places[places < stops], losses[places < stops]

    def _line_losses(self, ids: np.ndarray, ends: np.ndarray, as_unknown: np.ndarray | None) -> np.ndarray:
        """Of whole lines, which end at `ends`. With enough of them, each thread scores its own, start to finish."""
        result, threads, aborted = np.empty(len(ids), np.float32), self.ops.threads, threading.Event()
        has_enough = as_unknown is None and len(ends) >= LEAST_LINES_FOR_A_THREAD * threads
        loop = _token_loop(self.network, self.ops.workspace) if has_enough else None
        streams = min(max(len(ends) // 4, 1), MOST_STREAMS if loop is None else STREAMS_FOR_A_THREAD * threads)
        cuts = np.concatenate([[0], ends[np.searchsorted(ends, np.arange(1, streams + 1) * len(ids) // streams)]])
        if loop is None:
            for places, losses in self.stream_losses(ids, np.unique(cuts), True, as_unknown):
                result[places] = losses
            return result

        def step(state: Array, inputs: Inputs) -> np.ndarray:
            ops = cast("CpuOps", self.ops).alone
            with ops.scratch():
                features = loop.features(ops, state, inputs["ids"], reset_token=EOS)
                return self.network.softmax.losses(ops, features, inputs["targets"].ravel())

        def score(part: int) -> None:
            first, last = share(streams, part, threads)
            for places, losses in self._passes(ids, np.unique(cuts[first : last + 1]), True, step):
                result[places] = losses
                if aborted.is_set():
                    break

        run_parts(score, threads, aborted.set)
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
