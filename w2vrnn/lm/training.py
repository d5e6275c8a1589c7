"""Training a recurrent language model."""

import dataclasses
import math
import time
from dataclasses import dataclass

import numpy as np

from w2vrnn.compute.backends import backend, compiling_ahead
from w2vrnn.compute.ranks import joined
from w2vrnn.errors import W2vrnnError
from w2vrnn.lm import evaluation, presets
from w2vrnn.lm.job import LanguageModelJob
from w2vrnn.lm.mixture import Mixture
from w2vrnn.lm.network import LanguageConfig
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.lm.settings import MixingSettings, NetworkSettings, TrainingSettings
from w2vrnn.lm.starting import LanguageModelStart
from w2vrnn.nn.cells import CELLS, DEFAULT_CELL
from w2vrnn.nn.settings import OptimizerSettings
from w2vrnn.nn.training import Trainer
from w2vrnn.nn.update_rules import RULES
from w2vrnn.progress import log
from w2vrnn.settings import CheckpointSettings, ClusterSettings, OutputSettings, RunSettings, documented
from w2vrnn.storage import outputs
from w2vrnn.storage.checkpoints import Checkpoints
from w2vrnn.storage.paths import FilePath
from w2vrnn.text import datasets, holdout, prepare, purposes
from w2vrnn.text.corpus import Corpus, encode, fingerprint, slices
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import Columns, TextSettings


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
    corpus: Source | None,
    valid: Source | None,
    test: Source | None,
    text: TextSettings,
    start: LanguageModelStart,
    seed: int,
) -> tuple[Corpus, np.ndarray, Corpus | None]:
    """The text to train on, the ids to validate on (which may be none), and any text to test on."""
    splits = datasets.resolve(corpus, text)
    train = prepare.prepare(splits.train, splits.settings, start.purpose, start.base(splits.settings))
    if len(train.ids) < 3:
        raise W2vrnnError("The text is too short: a language model needs at least 2 tokens.")

    def given(source: Source | None, role: str, name: str) -> Corpus | None:
        if source is None:
            split = splits.other(role)
            return None if split is None else encode(split, train.codec, splits.settings)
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


def _with_line_handling(training: TrainingSettings, start: LanguageModelStart, corpus: Corpus) -> TrainingSettings:
    """In a list, one line tells nothing of the next, except through the order in which the list was sorted."""
    if training.independent_lines is not None:
        return training
    if corpus.is_list:
        log.info(
            "This is a list, so each line is learned by itself. Pass `independent_lines=False` if its lines run on."
        )
    inherited = start.config is not None and start.config.independent_lines
    return dataclasses.replace(training, independent_lines=corpus.is_list or inherited)


def _announce(trainer: Trainer, config: LanguageConfig) -> None:
    job = trainer.job
    log.info(
        f"Model: {config.layers} x {config.hidden} {config.cell.upper()} "
        f"with embeddings of {config.dim}, {job.parameters.count:,} parameters; "
        f"{trainer.total / job.steps_per_epoch:.3g} epochs of {job.steps_per_epoch:,} steps."
    )


@documented(
    TrainingSettings,
    NetworkSettings,
    OptimizerSettings,
    CheckpointSettings,
    OutputSettings,
    TextSettings,
    RunSettings,
    ClusterSettings,
    shown=purposes.LANGUAGE_MODEL.shown(),
)
def train_lm(
    corpus: Source | None = None,
    output: FilePath | None = None,
    *,
    valid: Source | None = None,
    test: Source | None = None,
    preset: str = TrainingSettings.preset,
    bptt: int | None = None,
    batch_size: int | None = None,
    dropout: float | None = None,
    input_dropout: float | None = None,
    layer_dropout: float | None = None,
    weight_dropout: float | None = None,
    word_dropout: float | None = None,
    variational: bool | None = None,
    activation_penalty: float | None = None,
    softmax: str = TrainingSettings.softmax,
    noise_words: int | None = None,
    embeddings: FilePath = TrainingSettings.embeddings,
    independent_lines: bool | None = None,
    reset_chance: float = TrainingSettings.reset_chance,
    init_from: FilePath | None = None,
    epoch_samples: str | None = None,
    cell: str | None = None,
    layers: int | None = None,
    hidden: int | None = None,
    dim: int | None = None,
    tie: bool | None = None,
    optimizer: str = OptimizerSettings.optimizer,
    lr: float | None = None,
    momentum: float = OptimizerSettings.momentum,
    weight_decay: float | None = None,
    clip: float = OptimizerSettings.clip,
    precision: str = OptimizerSettings.precision,
    epochs: float | None = None,
    max_steps: int | None = None,
    time_limit: str | None = None,
    checkpoint_every: str = CheckpointSettings.checkpoint_every,
    resume: bool = CheckpointSettings.resume,
    overwrite: bool = OutputSettings.overwrite,
    encoding: str = TextSettings.encoding,
    text_column: Columns | None = None,
    dataset: str | None = None,
    tokenizer: str = TextSettings.tokenizer,
    lowercase: bool | None = None,
    unit: str = TextSettings.unit,
    keep_blank_lines: bool = TextSettings.keep_blank_lines,
    min_count: int | None = None,
    max_vocab: int | None = None,
    vocab: FilePath | None = None,
    threads: int | None = None,
    seed: int = RunSettings.seed,
    device: str = RunSettings.device,
    distributed: bool = ClusterSettings.distributed,
) -> TrainedLanguageModel:
    """Trains a recurrent language model, and saves it to `output` if that is given.

    `corpus` is a path, or an iterable of `Path`s, lines or token lists.
    The weights that do best on `valid`, or on a held-out 5%, are kept. Any `test` text is scored once, at the end.
    """
    arguments, began = locals(), time.perf_counter()
    network, training = NetworkSettings.take(arguments), TrainingSettings.take(arguments)
    optimization, saving = OptimizerSettings.take(arguments), CheckpointSettings.take(arguments)
    text, run = TextSettings.take(arguments), RunSettings.take(arguments)
    starts = training.vector_file, outputs.unless_continued(training.init_from, RecurrentModel.kind), text.vocab
    inputs = sources.named_files(text, corpus, valid, test, *starts)
    with (
        joined(distributed) as ranks,
        outputs.claimed_for_model(None if ranks.rank else output, inputs),
        compiling_ahead(device, run.threads, "training", CELLS[cell or DEFAULT_CELL], RULES[optimizer], precision),
    ):
        run = ranks.fitted(run)
        checkpoints = Checkpoints(output, saving, ranks)
        exact_ops = backend(run, frozen=True)  # a missing GPU is reported before any reading
        start = LanguageModelStart(training)
        network = start.with_sizes(network)
        train, held_out, tested = _read(corpus, valid, test, text, start, run.seed)

        training = _with_line_handling(training, start, train)
        characters = train.codec.tokenizer.name == "char"
        plan = presets.complete(network, training, optimization, len(train.ids), len(train.counts), characters)
        measured = held_out if len(held_out) else train.ids[: holdout.MOST_TOKENS]
        job = LanguageModelJob(train, measured, plan, run, len(tested.ids) if tested else 0, ranks)
        job.holds_out = bool(len(held_out))
        trainer = Trainer(job, plan.trainer, checkpoints, began)
        _announce(trainer, plan.network)
        identity = {"corpus": train.fingerprint(), "validation": fingerprint(held_out), "seed": run.seed}
        record = trainer.fit(
            identity | plan.settings,
            initial_weights=lambda: start.initial_weights(job.network, train, plan, run.seed),
            model=lambda: job.model,
        )

        speed = record.tokens / record.seconds
        best = math.exp(record.best(job.measure)[job.measure])
        perplexities = {"valid_perplexity": best} if job.holds_out else {"train_perplexity": best}
        figures = {"tokens": len(train.ids), "seed": run.seed, **perplexities, "tokens_per_second": speed}
        details = job.model.details | {"training": figures | ranks.figures(record.tokens), "history": record.history}
        model = RecurrentModel(start.with_earlier_unknowns(train.codec), job.network, exact_ops, details)
        checkpoints.finish(model.save, overwrite)
        result = evaluation.measure(Mixture(model, None, MixingSettings(), False), tested) if tested else None
        return TrainedLanguageModel(
            model,
            valid_perplexity=perplexities.get("valid_perplexity"),
            train_perplexity=perplexities.get("train_perplexity"),
            test_perplexity=result.perplexity if result else None,
            test_tokens=result.tokens if result else None,
            tokens_per_second=speed,
            seconds=time.perf_counter() - began,
        )
