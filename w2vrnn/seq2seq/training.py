"""Training a sequence-to-sequence model."""

import dataclasses
import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from w2vrnn.checkpoints import Checkpoints
from w2vrnn.compute.backends import backend
from w2vrnn.drafts import FilePath
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.nn.examples import ExampleJob, complete, hold_out, padded
from w2vrnn.nn.settings import Descent
from w2vrnn.nn.training import Batch, Trainer
from w2vrnn.progress import log
from w2vrnn.seq2seq.model import Agreement, Seq2seq, compare_translations, require_short, source_inputs
from w2vrnn.seq2seq.network import Network
from w2vrnn.seq2seq.settings import PairSettings, Seq2seqSettings
from w2vrnn.settings import CheckpointSettings, RunSettings, split_options
from w2vrnn.text import datasets, labelled, prepare, sequences, tasks
from w2vrnn.text.codec import Codec
from w2vrnn.text.labelled import Pairs
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.tokenizers import Tokenizer, WordTokenizer
from w2vrnn.text.vocabulary import EOS

Data = Pairs | tuple[FilePath, FilePath]
"""A table, pairs of strings, or a tuple of two parallel files."""

PURPOSE = dataclasses.replace(prepare.LANGUAGE_MODEL, min_counts=(1, 2, 2), max_vocab=30_000)
WORDS = {
    "dim": 256,
    "hidden": 128,
    "tie": True,
    "dropout": 0.2,
    "lr": 0.006,
    "weight_decay": 0.1,
    "batch_size": 64,
    "epochs": 6,
}
SYMBOLS = {"dim": 32, "hidden": 64, "tie": False, "dropout": 0.0, "lr": 0.01, "weight_decay": 0.05, "batch_size": 64}
SYMBOLS_TO_READ = 4_000_000  # over all epochs


@dataclass(frozen=True, eq=False)
class PairExamples:
    sources: Sequence[np.ndarray]
    targets: Sequence[np.ndarray]
    reverse: bool

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(target) + len(source) / 4 for source, target in zip(self.sources, self.targets)])

    def batch(self, rows: np.ndarray, multiple: int) -> Batch:
        targets, lengths = padded([self.targets[row] for row in rows], multiple)
        previous = np.concatenate([np.full_like(targets[:1], EOS), targets[:-1]])
        inputs = {
            "targets": targets,
            "previous": previous,
            "padding": (np.arange(len(targets))[:, None] >= lengths).astype(np.float32).ravel(),
        }
        return Batch(
            inputs | source_inputs([self.sources[row] for row in rows], self.reverse, multiple), int(lengths.sum())
        )


def _pairs(data: Data | None, encoding: str, layout: PairSettings) -> list[tuple[str, str]]:
    if data is None:
        return []
    if isinstance(data, tuple) and len(data) == 2 and all(isinstance(side, str | os.PathLike) for side in data):
        pairs = labelled.read_parallel(data[0], data[1], encoding)  # type: ignore[arg-type]
    else:
        pairs = labelled.read_pairs(data, encoding, **vars(layout))  # type: ignore[arg-type]
    pairs = [(source.strip(), target.strip()) for source, target in pairs if source.strip() or target.strip()]
    if not pairs:
        raise W2vrnnError("There are no examples.")
    if halves := sum(not all(pair) for pair in pairs):
        log.warning("%d examples have an empty side. They are kept; check that the two sides are in step.", halves)
    return pairs


def _dataset_split(dataset: datasets.Dataset, role: str) -> Data:
    if dataset.task:
        return tasks.split(dataset.task, role)
    if f"{role}_source" not in dataset.files:
        raise SettingsError(
            f"The data set {dataset.name} has no sources and targets. Take addition, dates or multi30k."
        )
    return dataset.fetch(f"{role}_source"), dataset.fetch(f"{role}_target")


def _codecs(pairs: Sequence[tuple[str, str]], text: TextSettings) -> list[Codec]:
    """`auto` takes characters for both sides where targets are single words, as numbers and dates are; and
    `space` for targets that are not spaced as prose, which `word` could not write back."""
    if text.vocab:
        raise SettingsError("--vocab is one vocabulary, and this model has two. Use --min-count or --max-vocab.")
    if text.tokenizer == "auto" and np.mean([len(target.split()) for _, target in pairs]) < 1.5:
        text = dataclasses.replace(text, tokenizer="char")
    word = WordTokenizer()
    sample = [" ".join(Tokenizer().tokens(target)) for _, target in pairs[:2000]]
    spacing_survives = np.mean(["".join(word.pieces(word.tokens(target))) == target for target in sample]) >= 0.8
    for_targets = text if spacing_survives or text.tokenizer != "auto" else dataclasses.replace(text, tokenizer="space")
    return [
        sequences.learn_vocabulary(side, each, PURPOSE).codec for side, each in zip(zip(*pairs), (text, for_targets))
    ]


def _examples(pairs: Sequence[tuple[str, str]], codecs: Sequence[Codec], reverse: bool) -> PairExamples:
    sources, targets = (sequences.LineEncoder(codec)(side) for codec, side in zip(codecs, zip(*pairs)))
    require_short(sources, "source")
    require_short(targets, "target")
    return PairExamples(sources, targets, reverse)


@dataclass(frozen=True)
class TrainedSeq2seq:
    model: Seq2seq
    valid_perplexity: float
    test: Agreement | None
    """By greedy decoding."""
    seconds: float


def train_seq2seq(
    data: Data | None = None,
    output: FilePath | None = None,
    *,
    valid: Data | None = None,
    test: Data | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TrainedSeq2seq:
    """Trains on a table, on (source, target) pairs or on a tuple of two files, and saves to any `output`.

    Options: `Seq2seqSettings`, `PairSettings`, `Descent`, `TextSettings`, `CheckpointSettings` and `RunSettings`.
    """
    began = time.perf_counter()
    classes = Seq2seqSettings, PairSettings, Descent, TextSettings, CheckpointSettings, RunSettings
    settings, layout, descent, text, saving, run = split_options(options, *classes)
    checkpoints = Checkpoints(output, saving)
    ops = backend(run, frozen=True)
    given = [data, valid, test]
    if data is not None and text.dataset:
        raise SettingsError("Give examples or --dataset, not both.")
    if data is None:
        dataset = datasets.find(text.dataset or "dates")
        log.info("Using %s: %s.", dataset.name, dataset.about)
        text = datasets.with_settings(dataset, text)
        given = [
            _dataset_split(dataset, role) if each is None else each
            for each, role in zip(given, ("train", "valid", "test"))
        ]
    train, held_out, tested = (_pairs(each, text.encoding, layout) for each in given)
    if not held_out:
        train, held_out = ([train[row] for row in rows] for rows in hold_out(len(train), run.seed))
    source, target = codecs = _codecs(train, text)
    examples, valid_examples = (_examples(pairs, codecs, settings.reverse) for pairs in (train, held_out))
    sequences.require_known(source, (each for each, _ in tested), "The test text")
    require_short(sequences.LineEncoder(source)([each for each, _ in tested]), "test source")

    tokens = sum(map(len, [*examples.sources, *examples.targets]))
    defaults = (
        WORDS
        if len(target.vocabulary) > 200
        else SYMBOLS | {"epochs": min(max(round(SYMBOLS_TO_READ / tokens), 1), 12)}
    )
    settings, descent = complete(settings, descent, defaults, len(train))
    network = Network(settings, len(source.vocabulary), len(target.vocabulary))
    described = vars(settings) | vars(descent)
    job = ExampleJob(network, examples, valid_examples, settings.batch_size, descent.precision, run)
    job.closing_steps = job.closing_steps + len(tested) / settings.batch_size
    job.unit = "tokens"
    identity = {
        "examples": sequences.fingerprint(train + held_out),
        "parameters": network.parameters.count,
        "seed": run.seed,
    }
    record = Trainer(job, descent, checkpoints, began).fit(
        identity | described, lambda: network.initial_weights(np.random.default_rng(run.seed), target.vocabulary.counts)
    )

    stretch = max(len(long) / len(short) for short, long in zip(examples.sources, examples.targets))
    details = {"settings": described, "training": {"examples": len(train), "seed": run.seed}, "history": record.history}
    model = Seq2seq(source, target, network, ops, stretch, details)
    checkpoints.finish(model.save, overwrite)
    agreement = (
        compare_translations(model.translate([each for each, _ in tested]), [each for _, each in tested])
        if tested
        else None
    )
    return TrainedSeq2seq(model, math.exp(record.best["valid_loss"]), agreement, time.perf_counter() - began)
