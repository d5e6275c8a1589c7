"""Training a recurrent language model."""

import dataclasses
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2vrnn.compute.backends import backend, compiling_ahead
from w2vrnn.compute.ranks import joined
from w2vrnn.errors import W2vrnnError
from w2vrnn.lm import evaluation, presets
from w2vrnn.lm.job import LanguageModelJob
from w2vrnn.lm.mixture import Mixture
from w2vrnn.lm.presets import Plan
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.lm.settings import Architecture, Mixing, Recipe
from w2vrnn.lm.starting import Start
from w2vrnn.nn.cells import CELLS
from w2vrnn.nn.settings import Descent
from w2vrnn.nn.training import Trainer
from w2vrnn.nn.update_rules import RULES
from w2vrnn.progress import log
from w2vrnn.settings import CheckpointSettings, ClusterSettings, RunSettings, split_options
from w2vrnn.storage import outputs
from w2vrnn.storage.checkpoints import Checkpoints
from w2vrnn.storage.paths import FilePath
from w2vrnn.text import datasets, holdout, prepare, purposes
from w2vrnn.text.corpus import Corpus, encode, fingerprint, slices
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import TextSettings


@dataclass(frozen=True)
class TrainedLanguageModel:
    model: RecurrentModel
    valid_perplexity: float | None
    """None if the text was too short to hold any out."""
    train_perplexity: float | None
    """Only where there is no `valid_perplexity`."""
    test_perplexity: float | None
    test_tokens: int | None
    tokens_per_second: float
    """While updating, so without reading, validation and saving."""
    seconds: float


def _read(
    corpus: Source | None, valid: Source | None, test: Source | None, text: TextSettings, start: Start, seed: int
) -> tuple[Corpus, np.ndarray, Corpus | None]:
    """The text to train on, the ids to validate on (which may be none), and any text to test on."""
    splits = datasets.resolve(corpus, text)
    train = prepare.prepare(splits.train, splits.settings, purposes.LANGUAGE_MODEL, start.base(splits.settings))
    if len(train.ids) < 3:
        raise W2vrnnError("The text is too short: a language model needs at least 2 tokens.")

    def given(source: Source | None, role: str, name: str) -> Corpus | None:
        if source is None:
            own = splits.other(role)
            return None if own is None else encode(own, train.codec, splits.settings)
        encoded = encode(source, train.codec, splits.settings)
        holdout.report_overlap(holdout.text_overlap(train.ids, encoded.ids, train.codec), name)
        return encoded

    tested, validated = given(test, "test", "test"), given(valid, "valid", "validation")
    if validated:
        return train, validated.ids, tested
    if splits.dataset and splits.dataset.valid_tail:
        ids, held_out = np.split(train.ids, [int(len(train.ids) * (1 - splits.dataset.valid_tail))])
    else:
        ids, held_out = holdout.split_text(train.ids, train.codec, seed)
    if not len(held_out):
        holdout.report_none("text")
        return train, held_out, tested
    copies = len(train.ids) - len(ids) - len(held_out)
    more = f", and leaving out {copies:,} that repeat them" if copies else ""
    log.info("Holding out %s tokens for validation%s.", f"{len(held_out):,}", more)
    counts = np.zeros_like(train.counts)
    for part in slices(ids):
        counts += np.bincount(part, minlength=len(counts))
    return dataclasses.replace(train, ids=ids, counts=counts), held_out, tested


def _with_line_handling(recipe: Recipe, start: Start, corpus: Corpus) -> Recipe:
    """In a list, one line tells nothing of the next, except through the order in which the list was sorted."""
    if recipe.independent_lines is not None:
        return recipe
    if corpus.is_list:
        log.info("This is a list, so each line is learned by itself. Pass --running-text if its lines run on.")
    return dataclasses.replace(recipe, independent_lines=corpus.is_list or start.independent_lines)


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
    starts = recipe.vector_file, outputs.unless_continued(recipe.init_from, RecurrentModel.kind), text.vocab
    inputs = sources.named_files(text, corpus, valid, test, *starts)
    with (
        joined(cluster.distributed) as ranks,
        outputs.claimed_for_model(None if ranks.rank else output, inputs),
        compiling_ahead(run, CELLS[architecture.cell or "lstm"], RULES[descent.optimizer], descent.precision),
    ):
        run = ranks.fitted(run)
        checkpoints = Checkpoints(output, saving, ranks)
        exact_ops = backend(run, frozen=True)  # a missing GPU is reported before any reading
        start = Start(architecture, recipe)
        train, held_out, tested = _read(corpus, valid, test, text, start, run.seed)

        asked = Plan(start.architecture, _with_line_handling(recipe, start, train), descent)
        characters = train.codec.tokenizer.name == "char"
        plan = presets.complete(asked, len(train.ids), len(train.counts), characters)
        measured = held_out if len(held_out) else train.ids[: holdout.MOST_TOKENS]
        job = LanguageModelJob(train, measured, plan, run, len(tested.ids) if tested else 0, ranks)
        job.holds_out = bool(len(held_out))
        trainer = Trainer(job, plan.descent, checkpoints, began)
        _announce(trainer, plan.architecture)
        identity = {"corpus": train.fingerprint(), "validation": fingerprint(held_out), "seed": run.seed}
        record = trainer.fit(identity | plan.described(), lambda: start.initial_weights(job.network, train, plan, run))

        speed = record.tokens / record.seconds
        best = math.exp(record.best(job.measure)[job.measure])
        perplexities = {"valid_perplexity": best} if job.holds_out else {"train_perplexity": best}
        figures = {"tokens": len(train.ids), "seed": run.seed, **perplexities, "tokens_per_second": speed}
        details = job.model.details | {"training": figures | ranks.figures(record.tokens), "history": record.history}
        model = RecurrentModel(start.with_earlier_unknowns(train.codec), job.network, exact_ops, details)
        checkpoints.finish(model.save, overwrite)
        result = evaluation.measure(Mixture(model, None, Mixing(), False), tested) if tested else None
        return TrainedLanguageModel(
            model,
            valid_perplexity=perplexities.get("valid_perplexity"),
            train_perplexity=perplexities.get("train_perplexity"),
            test_perplexity=result.perplexity if result else None,
            test_tokens=result.tokens if result else None,
            tokens_per_second=speed,
            seconds=time.perf_counter() - began,
        )
