"""Training a recurrent language model."""

import dataclasses
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2vrnn.checkpoints import Checkpoints
from w2vrnn.compute.backends import backend
from w2vrnn.compute.ranks import joined
from w2vrnn.drafts import FilePath
from w2vrnn.errors import W2vrnnError
from w2vrnn.lm import batches, evaluation, presets
from w2vrnn.lm.job import LanguageModelJob
from w2vrnn.lm.mixture import Mixture
from w2vrnn.lm.presets import Plan
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.lm.settings import Architecture, Mixing, Recipe
from w2vrnn.lm.starting import Start
from w2vrnn.nn.settings import Descent
from w2vrnn.nn.training import Trainer
from w2vrnn.progress import log
from w2vrnn.settings import CheckpointSettings, ClusterSettings, RunSettings, split_options
from w2vrnn.text import datasets, prepare
from w2vrnn.text.corpus import Corpus, encode, fingerprint, slices
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.sources import Source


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


def _read(
    corpus: Source | None, valid: Source | None, test: Source | None, text: TextSettings, start: Start, seed: int
) -> tuple[Corpus, np.ndarray, Corpus | None]:
    """The text to train on, the ids to validate on, and any text to test on."""
    splits = datasets.resolve(corpus, text)
    train = prepare.prepare(splits.train, splits.settings, prepare.LANGUAGE_MODEL, start.base)
    if len(train.ids) < 3:
        raise W2vrnnError("The text is too short: a language model needs at least 2 tokens.")
    valid = splits.other("valid") if valid is None else valid
    test = splits.other("test") if test is None else test
    tested = None if test is None else encode(test, train.codec, splits.settings)
    if valid is None:
        return *_split(train, splits.dataset.valid_tail if splits.dataset else 0, seed), tested
    return train, encode(valid, train.codec, splits.settings).ids, tested


def _announce(trainer: Trainer, architecture: Architecture) -> None:
    job = trainer.job
    log.info(
        f"Model: {architecture.layers} x {architecture.hidden} {architecture.cell.upper()} "
        f"with embeddings of {architecture.dim}, {job.parameters.count:,} parameters; "
        f"{trainer.total / job.steps_per_epoch:.3g} epochs of {job.steps_per_epoch:,} steps."
    )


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

    Options: `Architecture`, `Recipe`, `Descent`, `TextSettings`, `CheckpointSettings`, `ClusterSettings` and
    `RunSettings`.
    """
    began = time.perf_counter()
    architecture, recipe, descent, text, saving, cluster, run = split_options(
        options, Architecture, Recipe, Descent, TextSettings, CheckpointSettings, ClusterSettings, RunSettings
    )
    with joined(cluster.distributed) as ranks:
        run = ranks.fitted(run)
        checkpoints = Checkpoints(output, saving, ranks)
        exact_ops = backend(run, frozen=True)  # a missing GPU is reported before any reading
        start = Start(architecture, recipe)
        train, held_out, tested = _read(corpus, valid, test, text, start, run.seed)

        asked = Plan(start.architecture, recipe, descent)
        characters = train.codec.tokenizer.name == "char"
        plan = presets.complete(asked, len(train.ids), len(train.counts), characters)
        job = LanguageModelJob(train, held_out, plan, run, len(tested.ids) if tested else 0, ranks)
        trainer = Trainer(job, plan.descent, checkpoints, began)
        _announce(trainer, plan.architecture)
        identity = {"corpus": train.fingerprint(), "validation": fingerprint(held_out), "seed": run.seed}
        record = trainer.fit(identity | plan.described(), lambda: start.initial_weights(job.network, train, plan, run))

        speed = record.tokens / record.seconds
        best = math.exp(record.best["valid_loss"])
        figures = {"tokens": len(train.ids), "seed": run.seed, "valid_perplexity": best, "tokens_per_second": speed}
        details = job.model.details | {"training": figures | ranks.figures(record.tokens), "history": record.history}
        model = RecurrentModel(train.codec, job.network, exact_ops, details)
        checkpoints.finish(model.save, overwrite)
        if not tested:
            return TrainedLanguageModel(model, best, None, None, speed, time.perf_counter() - began)
        result = evaluation.measure(Mixture(model, None, Mixing(), plan.recipe.independent_lines), tested)
        return TrainedLanguageModel(model, best, result.perplexity, result.tokens, speed, time.perf_counter() - began)
