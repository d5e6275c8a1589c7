"""A trained recurrent model on the CPU, run by the compiled token loop in calls short enough for Ctrl-C."""

import threading
from collections.abc import Iterator

import numpy as np

from w2vrnn.compute.arrays import Inputs
from w2vrnn.compute.cpu.ops import CpuOps
from w2vrnn.compute.cpu.token_loop import TokenLoop
from w2vrnn.compute.threads import run_parts, share
from w2vrnn.lm import streams
from w2vrnn.lm.network import LanguageNetwork
from w2vrnn.nn.decoding import Rules
from w2vrnn.nn.settings import DecodingSettings
from w2vrnn.text.vocabulary import EOS

PRODUCTS_AT_ONCE = 2_000_000_000  # some hundredths of a second
FIRST_STRETCH, MOST_IN_A_STRETCH = 32, 4096  # tokens
STREAMS_FOR_A_THREAD = 24


class CompiledNetwork:
    def __init__(self, network: LanguageNetwork, ops: CpuOps) -> None:
        self.network, self.ops = network, ops
        self.reset_token = EOS if network.config.independent_lines else -1
        self.loop = TokenLoop(
            ops.workspace,
            embedding=network.embedding.table.value,
            layers=network.stack.layers,
            projection=network.projection.weights.value if network.projection else None,
            output=network.softmax.weights.value,
            bias=network.softmax.bias.value,
        )

    def _most_steps(self, texts: int) -> int:
        return max(PRODUCTS_AT_ONCE // (texts * self.loop.products), 1)

    def advance(self, state: np.ndarray, ids: np.ndarray) -> np.ndarray:
        steps = self._most_steps(ids.shape[1])
        for start in range(0, len(ids), steps):
            logits = self.loop.logits(self.ops.workspace, state, ids[start : start + steps], self.reset_token)
        return logits

    def stretches(
        self, state: np.ndarray, logits: np.ndarray, settings: DecodingSettings, rules: Rules, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Stretches start short, since a line may end soon. They grow to a length that still streams smoothly."""
        count = len(logits)
        choices = self.loop.choices(
            count,
            rules.banned,
            penalty=settings.repetition_penalty,
            unpenalized=rules.end,
            temperature=settings.temperature,
            top_k=min(settings.top_k or 0, logits.shape[1]),
            top_p=settings.top_p,
        )
        done, most = 0, min(self._most_steps(count), MOST_IN_A_STRETCH)
        while done < rules.length:
            uniforms = rng.random((min(max(done, FIRST_STRETCH), most, rules.length - done), count))
            yield self.loop.write(self.ops.workspace, state, logits, self.reset_token, choices, uniforms)
            done += len(uniforms)

    def _losses_on_one_thread(self, state: np.ndarray, inputs: Inputs) -> np.ndarray:
        ops = self.ops.alone
        with ops.scratch():
            features = self.loop.features(ops, state, inputs["ids"], reset_token=EOS)
            return self.network.softmax.losses(ops, features, inputs["targets"].ravel())

    def line_losses(self, ids: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Of whole lines, which end at `ends`. Each thread scores its own from start to finish, and waits for none."""
        threads, aborted = self.ops.threads, threading.Event()
        cuts, result = streams.cuts_between_lines(ends, STREAMS_FOR_A_THREAD * threads), np.empty(len(ids), np.float32)

        def score(part: int) -> None:
            first, last = share(len(cuts) - 1, part, threads)
            state = self.network.stack.zero_state(self.ops.alone, last - first)
            for places, losses in streams.passes(ids, cuts[first : last + 1], True, state, self._losses_on_one_thread):
                result[places] = losses
                if aborted.is_set():
                    break

        run_parts(score, threads, aborted.set)
        return result
