"""What the training loop needs of a language model: its batches, its validation and its reports."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from w2vrnn import progress
from w2vrnn.compute.arrays import Array
from w2vrnn.compute.backends import backend
from w2vrnn.compute.memory import require_memory
from w2vrnn.compute.ranks import ALONE, Ranks
from w2vrnn.compute.threads import share
from w2vrnn.errors import SettingsError
from w2vrnn.lm import batches, sampling
from w2vrnn.lm.network import LanguageNetwork, TextBatch
from w2vrnn.lm.presets import Plan
from w2vrnn.lm.recurrent import MOST_STREAMS, RecurrentModel
from w2vrnn.lm.settings import SamplingSettings
from w2vrnn.nn.losses import Noise
from w2vrnn.nn.settings import DecodingSettings
from w2vrnn.nn.training import Batch, Job
from w2vrnn.progress import log
from w2vrnn.settings import RunSettings
from w2vrnn.text.corpus import Corpus

# The closing phase with a full softmax takes at most these shares of the steps and of the arithmetic.
FULL_SOFTMAX_STEPS, FULL_SOFTMAX_WORK = 0.05, 0.11
LEAST_IN_A_STREAM = 1000  # tokens, in validation


class LanguageModelJob(Job):
    """Every rank makes the whole batch, and trains on its own streams of it."""

    can_continue = True

    def __init__(
        self,
        corpus: Corpus,
        valid: np.ndarray,
        plan: Plan,
        run: RunSettings,
        test_tokens: int = 0,
        ranks: Ranks = ALONE,
    ) -> None:
        batch_size, words = plan.batches.batch_size, len(corpus.counts)
        if batch_size < ranks.size:
            raise SettingsError(f"{ranks.size} ranks cannot share {batch_size} streams. Raise `batch_size`.")
        self.plan, self.valid, self.seed, self.ranks = plan, valid, run.seed, ranks
        self.valid_size = len(valid)
        self.streams = slice(*share(batch_size, ranks.rank, ranks.size))
        self.network = LanguageNetwork(plan.network, words)
        self.parameters = self.network.parameters
        self.batches = batches.Batches(corpus.ids, plan.batches, run.seed)
        self.steps_per_epoch, self.tokens_per_step = self.batches.per_epoch, self.batches.tokens
        self.hopeless_loss = 10 + 3 * math.log(words)

        activations = 16 * self.tokens_per_step * plan.network.hidden * plan.network.layers / ranks.size
        require_memory(
            4 * (6 * self.parameters.count + activations), "This model", "Lower `hidden`, `dim` or `batch_size`."
        )
        self.ops = backend(run, plan.trainer.precision)
        self.parameters.allocate(self.ops, trainable=True)
        self.carried = {"state": self.network.stack.zero_state(self.ops, batch_size)}
        self.model = RecurrentModel(corpus.codec, self.network, backend(run), {"settings": plan.settings})
        self._plan_softmax(corpus.counts, test_tokens)

    def _plan_softmax(self, counts: np.ndarray, test_tokens: int) -> None:
        """Decides by the multiplications for each token, in the layers and in either softmax."""
        plan, width = self.plan, self.network.softmax.weights.shape[1]
        body = sum(math.prod(each.shape) for each in self.parameters.named.values() if not each.table)
        full = body + len(counts) * width
        sampled = body + plan.noise_words * width
        wanted = plan.softmax == "sampled" or (plan.softmax == "auto" and full > 1.2 * sampled)
        self.noise = Noise(counts, plan.noise_words) if wanted and plan.noise_words < len(counts) else None
        closing_share = min(FULL_SOFTMAX_STEPS, FULL_SOFTMAX_WORK * sampled / full)
        self.sampled_share = 1 if plan.softmax == "sampled" else 1 - closing_share
        self.closing_size = test_tokens * (full + 3 * body) / full  # one stream makes poor use of the layers' weights
        if self.noise and self.sampled_share < 1:  # the first step with the full softmax is far longer than the last
            self.closing_size += 4 * self.tokens_per_step

    def batch(self, step: int, done: float) -> Batch:
        rng = np.random.default_rng([self.seed, 1, step])
        whole: Any = self.batches.inputs(step, rng)
        inputs: Any = {
            name: np.ascontiguousarray(array[:, self.streams]) for name, array in whole.items() if array.ndim > 1
        }
        inputs["seeds"] = whole["seeds"] ^ np.uint32(self.ranks.rank << 16)  # each rank drops other units
        if not self.noise or done >= self.sampled_share:
            return Batch(inputs, self.tokens_per_step)
        inputs |= self.noise.draw(rng, inputs["targets"].ravel())
        words = np.concatenate([whole["ids"][0], whole["targets"].ravel(), inputs["noise"]])
        return Batch(inputs, self.tokens_per_step, words)

    def backpropagate(self, inputs: TextBatch) -> Array:
        state = self.carried["state"][:, :, self.streams]
        return self.network.backpropagate(self.ops, inputs, state, self.plan.regularization)[0]

    def collect(self) -> None:
        state = self.carried["state"]
        for streams, part in self.ranks.gather((self.streams, state[:, :, self.streams])):
            if streams != self.streams:
                state[:, :, streams] = part

    def validate(self) -> Iterator[tuple[float, int]]:
        """In parallel streams, each of which lacks the context before it."""
        streams = min(max(len(self.valid) // LEAST_IN_A_STREAM, 1), MOST_STREAMS)
        first, last = share(streams, self.ranks.rank, self.ranks.size)
        cuts = np.arange(first, last + 1) * len(self.valid) // streams
        with progress.task("Validating", int(cuts[-1] - cuts[0]), "tokens") as task:
            for places, losses in self.model.stream_losses(self.valid, cuts, self.model.independent_lines):
                task.advance(len(places))
                yield losses.sum(dtype=np.float64), len(places)

    def report(self, entry: dict[str, float]) -> None:
        validation = f", validation perplexity {math.exp(entry['valid_loss']):.2f}" if self.holds_out else ""
        log.info("Epoch %.3g: training loss %.3f%s", entry["epoch"], entry["train_loss"], validation)
        for temperature in self.plan.sample_temperatures:
            settings = SamplingSettings(length=120 if self.model.codec.tokenizer.name == "char" else 30, seed=self.seed)
            text = "".join(sampling.write(self.model, settings, DecodingSettings(temperature))[0])
            log.info("  at %g: %s", temperature, text.replace("\n", " / "))
