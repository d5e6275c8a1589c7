"""Training a sequence-to-sequence model."""

import dataclasses
import math
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.nn.examples import ExampleJob, padded
from w2vrnn.nn.settings import OptimizerSettings
from w2vrnn.nn.tasks import Splits, TextTask, train
from w2vrnn.nn.training import Batch
from w2vrnn.progress import log
from w2vrnn.seq2seq.model import Agreement, Seq2seq, compare_translations, encode_short, source_inputs
from w2vrnn.seq2seq.network import EncoderDecoder, PairBatch, Seq2seqConfig
from w2vrnn.seq2seq.settings import PairSettings, Seq2seqSettings
from w2vrnn.settings import CheckpointSettings, OutputSettings, RunSettings, documented
from w2vrnn.storage import outputs
from w2vrnn.storage.paths import FilePath
from w2vrnn.text import datasets, purposes, sequences, tasks
from w2vrnn.text.codec import Codec
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.columns import Chooser
from w2vrnn.text.reading.examples import Example, Pairs, read_pairs, read_parallel
from w2vrnn.text.sequences import ForeignLines, LineEncoder
from w2vrnn.text.settings import Columns, TextSettings
from w2vrnn.text.tokenizers import Tokenizer, WordTokenizer
from w2vrnn.text.vocabulary import EOS

Data = Pairs | tuple[FilePath, FilePath]
"""A table, pairs of strings, or a tuple of two parallel files."""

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

    @property
    def size(self) -> int:
        return sum(map(len, self.targets))

    def batch(self, rows: np.ndarray, multiple: int) -> Batch:
        targets, lengths = padded([self.targets[row] for row in rows], multiple)
        previous = np.concatenate([np.full_like(targets[:1], EOS), targets[:-1]])
        inputs: PairBatch = {
            **source_inputs([self.sources[row] for row in rows], self.reverse, multiple),
            "targets": targets,
            "previous": previous,
            "padding": (np.arange(len(targets))[:, None] >= lengths).astype(np.float32).ravel(),
        }
        return Batch(inputs, int(lengths.sum()))


def _is_parallel(data: Any) -> bool:
    return isinstance(data, tuple) and len(data) == 2 and all(isinstance(side, str | os.PathLike) for side in data)


def _dataset_split(dataset: datasets.Dataset, role: str) -> Data:
    if dataset.task:
        return tasks.split(dataset.task, role)
    if f"{role}_source" not in dataset.files:
        raise SettingsError(
            f"The data set {dataset.name} has no sources and targets. Take addition, dates or multi30k."
        )
    return dataset.fetch(f"{role}_source"), dataset.fetch(f"{role}_target")


def _codecs(pairs: Sequence[Example], text: TextSettings) -> list[Codec]:
    """`auto` takes characters for both sides where targets are single words, as numbers and dates are; and
    `space` for targets that are not spaced as prose, which `word` could not write back."""
    targets = [pair.answer for pair in pairs]
    if text.tokenizer == "auto" and np.mean([len(target.split(None, 9)) for target in targets]) < 1.5:
        text = dataclasses.replace(text, tokenizer="char")
    word = WordTokenizer()
    sample = [" ".join(Tokenizer().tokens(target[:10_000])) for target in targets[:2000]]
    spacing_survives = np.mean(["".join(word.pieces(word.tokens(target))) == target for target in sample]) >= 0.8
    for_targets = text if spacing_survives or text.tokenizer != "auto" else dataclasses.replace(text, tokenizer="space")
    return [
        sequences.learn_vocabulary((pair.text for pair in pairs), text, purposes.SEQ2SEQ).codec,
        sequences.learn_vocabulary(targets, for_targets, purposes.SEQ2SEQ).codec,
    ]


class Seq2seqTask(TextTask[Seq2seq]):
    settings: Seq2seqSettings
    unit = "tokens"

    def __init__(
        self, given: list[Data | None], settings: Seq2seqSettings, layout: PairSettings, text: TextSettings
    ) -> None:
        """`given` has the training, validation and test data."""
        if given[0] is not None and text.dataset:
            raise SettingsError("Give examples or `dataset`, not both.")
        self.given, self.settings, self.separator, self.text = given, settings, layout.separator, text
        self.chooser = Chooser(source=layout.source_column or (), target=layout.target_column or ())

    def input_files(self) -> Iterable[outputs.Input]:
        for data in self.given:
            yield from sources.named_files(self.text, *(data if _is_parallel(data) else [data]))  # type: ignore[misc]

    def read(self) -> Splits[Example]:
        given = self.given
        if given[0] is None:
            dataset = datasets.find(self.text.dataset or "dates")
            log.info("Using %s: %s.", dataset.name, dataset.about)
            self.text = datasets.with_settings(dataset, self.text)
            given = [
                _dataset_split(dataset, role) if data is None else data
                for data, role in zip(given, ("train", "valid", "test"))
            ]
        return Splits(*([] if data is None else self._pairs(data) for data in given))

    def _pairs(self, data: Any) -> list[Example]:
        if _is_parallel(data):
            pairs = read_parallel(data[0], data[1], self.text.as_it_is())
        else:
            pairs = read_pairs(data, self.text, self.chooser, self.separator)
        pairs = [Example(text.strip(), answer.strip(), *place) for text, answer, *place in pairs]  # type: ignore[arg-type]
        if not (pairs := [pair for pair in pairs if pair.text or pair.answer]):
            raise W2vrnnError("There are no examples.")
        if halves := [pair for pair in pairs if not (pair.text and pair.answer)]:
            log.warning(
                f"{len(halves):,} examples have an empty side, the first in {halves[0].file}, line {halves[0].line}. "
                "They are kept; check that the two sides are in step."
            )
        return pairs

    def learn_encoding(self, splits: Splits[Example]) -> PairExamples:
        self.source, self.target = _codecs(splits.train, self.text)
        foreign = ForeignLines()
        self._sources(splits.test, foreign)  # so that a line too long to translate is found now
        foreign.report("test sources")
        examples = self.encode(splits.train)
        self.stretch = max(len(long) / len(short) for short, long in zip(examples.sources, examples.targets))
        return examples

    def _sources(self, pairs: Sequence[Example], foreign: ForeignLines | None = None) -> list[np.ndarray]:
        texts = [pair.text for pair in pairs]
        return encode_short(
            LineEncoder(self.source), texts, lambda n: f"{pairs[n].file}, line {pairs[n].line}", foreign
        )

    def encode(self, pairs: Sequence[Example]) -> PairExamples:
        def place(row: int) -> str:
            return f"{pairs[row].answer_file or pairs[row].file}, line {pairs[row].line}"

        encoded = self._sources(pairs)
        targets = encode_short(LineEncoder(self.target), [pair.answer for pair in pairs], place)
        return PairExamples(encoded, targets, self.settings.reverse)

    def defaults(self, examples: PairExamples) -> dict[str, Any]:
        if len(self.target.vocabulary) > 200:
            return WORDS
        tokens = sum(map(len, examples.sources)) + examples.size
        return SYMBOLS | {"epochs": min(max(round(SYMBOLS_TO_READ / tokens), 1), 12)}

    def network(self, settings: dict[str, Any]) -> EncoderDecoder:
        return EncoderDecoder(Seq2seqConfig.take(settings), len(self.source.vocabulary), len(self.target.vocabulary))

    def closing_size(self, splits: Splits[Example], job: ExampleJob) -> float:
        """Translating takes some three times as long for a token as validating does."""
        return 3 * len(splits.test) * job.valid_size / len(splits.measured)

    def identity(self, pairs: Sequence[Example], network: EncoderDecoder) -> dict[str, Any]:
        max_vocab = self.text.max_vocab or purposes.SEQ2SEQ.max_vocab
        return self.text_identity(pairs, [self.source, self.target], max_vocab) | {
            "parameters": network.parameters.count
        }

    def initial_weights(self, network: EncoderDecoder, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return network.initial_weights(rng, self.target.vocabulary.counts)

    def model(self, network: EncoderDecoder, ops: ArrayOps, details: dict[str, Any]) -> Seq2seq:
        return Seq2seq(self.source, self.target, network, ops, self.stretch, details)


@dataclass(frozen=True)
class TrainedSeq2seq:
    model: Seq2seq
    valid_perplexity: float | None
    """None if there were too few examples to hold any out."""
    train_perplexity: float | None
    """Only where there is no `valid_perplexity`."""
    test: Agreement | None
    """By greedy decoding."""
    seconds: float


@documented(
    Seq2seqSettings,
    PairSettings,
    OptimizerSettings,
    CheckpointSettings,
    OutputSettings,
    TextSettings,
    RunSettings,
    shown=purposes.SEQ2SEQ.shown(),
)
def train_seq2seq(
    data: Data | None = None,
    output: FilePath | None = None,
    *,
    valid: Data | None = None,
    test: Data | None = None,
    preset: str = Seq2seqSettings.preset,
    cell: str | None = None,
    layers: int | None = None,
    hidden: int | None = None,
    dim: int | None = None,
    two_way: bool = Seq2seqSettings.two_way,
    dropout: float | None = None,
    batch_size: int | None = None,
    attention: str = Seq2seqSettings.attention,
    reverse: bool = Seq2seqSettings.reverse,
    peeky: bool = Seq2seqSettings.peeky,
    tie: bool | None = None,
    source_column: Columns | None = None,
    target_column: Columns | None = None,
    separator: str | None = None,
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
    dataset: str | None = None,
    tokenizer: str = TextSettings.tokenizer,
    lowercase: bool | None = None,
    min_count: int | None = None,
    max_vocab: int | None = None,
    threads: int | None = None,
    seed: int = RunSettings.seed,
    device: str = RunSettings.device,
) -> TrainedSeq2seq:
    """Trains on a table, on (source, target) pairs or on a tuple of two files, and saves to `output` if that is given.

    The weights that do best on `valid`, or on a held-out 5%, are kept. Any `test` examples are translated at the end.
    """
    arguments, began = locals(), time.perf_counter()
    settings, layout = Seq2seqSettings.take(arguments), PairSettings.take(arguments)
    trained = train(Seq2seqTask([data, valid, test], settings, layout, TextSettings.take(arguments)), arguments, began)
    model, splits, perplexity = trained.model, trained.splits, math.exp(trained.loss)
    agreement = None
    if splits.test:
        translations = model.translate([pair.text for pair in splits.test])
        agreement = compare_translations(translations, [pair.answer for pair in splits.test])
    return TrainedSeq2seq(
        model,
        valid_perplexity=perplexity if splits.valid else None,
        train_perplexity=None if splits.valid else perplexity,
        test=agreement,
        seconds=time.perf_counter() - began,
    )
