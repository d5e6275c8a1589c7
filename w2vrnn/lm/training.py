"""Training a recurrent language model."""

import dataclasses
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2vrnn.checkpoints import Checkpoints
from w2vrnn.compute.arrays import Array, Inputs
from w2vrnn.compute.backends import backend
from w2vrnn.compute.memory import require_memory
from w2vrnn.errors import W2vrnnError
from w2vrnn.lm import batches, evaluation, presets, sampling
from w2vrnn.lm.mixture import Mixture
from w2vrnn.lm.network import Network
from w2vrnn.lm.presets import Plan
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.lm.settings import Architecture, Mixing, Recipe, Writing
from w2vrnn.lm.starting import Start
from w2vrnn.nn.losses import Noise
from w2vrnn.nn.settings import Descent, Search
from w2vrnn.nn.training import Batch, Job, Trainer
from w2vrnn.progress import log
from w2vrnn.settings import CheckpointSettings, RunSettings, split_options
from w2vrnn.storage import FilePath
from w2vrnn.text import datasets, prepare
from w2vrnn.text.corpus import Corpus, encode, slices
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.sources import Source

# The closing phase with a full softmax takes at most these shares of the steps and of the arithmetic.
FULL_SOFTMAX_STEPS, FULL_SOFTMAX_WORK = 0.05, 0.11


class LanguageModelJob(Job):
    def __init__(self, corpus: Corpus, valid: np.ndarray, plan: Plan, run: RunSettings, test_tokens: int = 0) -> None:
        recipe, words = plan.recipe, len(corpus.counts)
        self.recipe, self.valid, self.seed = recipe, valid, run.seed
        self.network = network = Network(plan.architecture, words)
        self.parameters, self.batches = network.parameters, batches.Batches(corpus.ids, recipe, run.seed)
        self.steps_per_epoch, self.tokens_per_step = self.batches.per_epoch, self.batches.tokens
        self.hopeless_loss = 10 + 3 * math.log(words)

        activations = 16 * self.tokens_per_step * plan.architecture.hidden * plan.architecture.layers
        require_memory(
            4 * (6 * self.parameters.count + activations), "This model", "Lower --hidden, --dim or --batch-size."
        )
        self.ops = backend(run, plan.descent.precision)
        self.parameters.allocate(self.ops, trainable=True)
        self.carried = {"state": network.stack.zero_state(self.ops, recipe.batch_size)}
        self.model = RecurrentModel(corpus.codec, network, backend(run), {"settings": plan.described()})

        # Multiplications for each token, in the layers and in either softmax.
        body = sum(math.prod(each.shape) for each in self.parameters.named.values() if not each.table)
        full, sampled = (body + count * network.softmax.weights.shape[1] for count in (words, recipe.noise_words))
        samples = recipe.noise_words < words and (
            recipe.softmax == "sampled" or (recipe.softmax == "auto" and full > 1.2 * sampled)
        )
        self.noise = Noise(corpus.counts, recipe.noise_words) if samples else None
        self.sampled_share = (
            1 if recipe.softmax == "sampled" else 1 - min(FULL_SOFTMAX_STEPS, FULL_SOFTMAX_WORK * sampled / full)
        )
        self.closing_steps = (len(valid) * full + test_tokens * (full + 3 * body)) / (
            2 * self.tokens_per_step * (sampled if samples else full)
        )

    def batch(self, step: int, done: float) -> Batch:
        rng = np.random.default_rng([self.seed, 1, step])
        inputs = self.batches.inputs(step, rng)
        if not self.noise or done >= self.sampled_share:
            return Batch(inputs, self.tokens_per_step)
        targets = inputs["targets"].ravel()
        inputs |= self.noise.draw(rng, targets)
        return Batch(inputs, self.tokens_per_step, np.concatenate([inputs["ids"][0], targets, inputs["noise"]]))

    def backpropagate(self, inputs: Inputs) -> Array:
        return self.network.backpropagate(self.ops, inputs, self.carried["state"], self.recipe)[0]

    def validate(self) -> float:
        return self.model.quick_loss(self.valid, self.recipe.independent_lines)

    def report(self, entry: dict[str, float]) -> None:
        if self.steps_per_epoch < 10 and entry["step"] % 50 >= self.steps_per_epoch:
            return  # a tiny text has hundreds of epochs
        log.info(
            "Epoch %.3g: training loss %.3f, validation perplexity %.2f",
            entry["epoch"],
            entry["train_loss"],
            math.exp(entry["valid_loss"]),
        )
        for temperature in self.recipe.temperatures():
            writing = Writing(length=120 if self.model.codec.tokenizer.name == "char" else 30)
            text = "".join(
                sampling.write(self.model, writing, Search(temperature), 1, np.random.default_rng(self.seed))[0]
            )
            log.info("  at %g: %s", temperature, text.replace("\n", " / "))


@dataclass(frozen=True)
class TrainedLanguageModel:
    model: RecurrentModel
    valid_perplexity: float
    test_perplexity: float | None
    test_tokens: int | None
    tokens_per_second: float
    """While updating, so without reading, validation and saving."""
    seconds: float


def _split(corpus: Corpus, tail: float, seed: int) -> tuple[Corpus, np.ndarray]:
    """The corpus less a held-out part, and that part."""
    if len(corpus.ids) < batches.LEAST_TO_HOLD_OUT:
        log.warning("The text is too short to hold any out, so validation uses the training text itself.")
        return corpus, corpus.ids
    cut = int(len(corpus.ids) * (1 - tail))
    train, valid = (corpus.ids[:cut], corpus.ids[cut:]) if tail else batches.hold_out(corpus.ids, seed)
    log.info("Holding out %s tokens for validation.", f"{len(valid):,}")
    counts = corpus.counts - sum(np.bincount(part, minlength=len(corpus.counts)) for part in slices(valid))
    return dataclasses.replace(corpus, ids=train, counts=counts), valid


def train_lm(
    corpus: Source | None = None,
    output: FilePath | None = None,
    *,
    valid: Source | None = None,
    test: Source | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TrainedLanguageModel:
    """Trains a recurrent language model, and saves it to `output` if that is given.

    Options: `Architecture`, `Recipe`, `Descent`, `TextSettings`, `CheckpointSettings` and `RunSettings`.
    """
    began = time.monotonic()
    *chosen, text, saving, run = split_options(
        options, Architecture, Recipe, Descent, TextSettings, CheckpointSettings, RunSettings
    )
    asked, checkpoints = Plan(*chosen), Checkpoints(output, saving)
    backend(run)  # a missing GPU is reported before any reading
    start, splits = Start(asked), datasets.resolve(corpus, text)
    train = prepare.prepare(splits.train, splits.settings, prepare.LANGUAGE_MODEL, start.base)
    if len(train.ids) < 3:
        raise W2vrnnError("The text is too short: a language model needs at least 2 tokens.")

    valid, test = (splits.other(role) if given is None else given for role, given in (("valid", valid), ("test", test)))
    tested = None if test is None else encode(test, train.codec, splits.settings)
    if valid is None:
        train, held_out = _split(train, splits.dataset.valid_tail if splits.dataset else 0, run.seed)
    else:
        held_out = encode(valid, train.codec, splits.settings).ids

    asked = dataclasses.replace(asked, architecture=start.architecture)
    plan = presets.complete(asked, len(train.ids), len(train.counts), train.codec.tokenizer.name == "char")
    job = LanguageModelJob(train, held_out, plan, run, len(tested.ids) if tested else 0)
    trainer = Trainer(job, plan.descent, checkpoints, began)
    log.info(
        "Model: %d x %d %s with embeddings of %d, %s parameters; %.3g epochs of %s steps.",
        *(plan.architecture.layers, plan.architecture.hidden, plan.architecture.cell.upper(), plan.architecture.dim),
        *(f"{job.parameters.count:,}", trainer.total / job.steps_per_epoch, f"{job.steps_per_epoch:,}"),
    )
    identity = {"corpus": train.fingerprint(), "validation_tokens": len(held_out), "seed": run.seed} | plan.described()
    record = trainer.fit(identity, lambda: start.initial_weights(job.network, train, plan, run))

    speed, best = record.tokens / record.seconds, math.exp(record.best["valid_loss"])
    training = {"tokens": len(train.ids), "seed": run.seed, "valid_perplexity": best, "tokens_per_second": speed}
    details = job.model.details | {"training": training, "history": record.history}
    model = RecurrentModel(train.codec, job.network, backend(run, frozen=True), details)
    if output:
        model.save(output, overwrite)
        checkpoints.remove()
    result = (
        evaluation.measure(Mixture(model, None, Mixing(), plan.recipe.independent_lines), tested) if tested else None
    )
    return TrainedLanguageModel(
        model,
        best,
        result.perplexity if result else None,
        result.tokens if result else None,
        speed,
        time.monotonic() - began,
    )
