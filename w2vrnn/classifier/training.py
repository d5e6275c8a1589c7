"""Training a text classifier."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2vrnn.classifier import bags, examples
from w2vrnn.classifier.model import BagReader, Classifier, TokenReader, build_network, hashed_groups
from w2vrnn.classifier.network import ClassifierConfig, ClassifierNetwork
from w2vrnn.classifier.reports import Report
from w2vrnn.classifier.settings import ClassifierSettings
from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.lm.starting import Start
from w2vrnn.nn import tasks
from w2vrnn.nn.examples import ExampleJob
from w2vrnn.nn.settings import OptimizerSettings
from w2vrnn.nn.tasks import Splits, TextTask
from w2vrnn.progress import log
from w2vrnn.settings import CheckpointSettings, OutputSettings, RunSettings, documented
from w2vrnn.storage import outputs
from w2vrnn.storage.paths import FilePath
from w2vrnn.text import datasets, prepare, purposes, sequences
from w2vrnn.text.numbering import Respelling
from w2vrnn.text.reading import labels, sources
from w2vrnn.text.reading.columns import Chooser
from w2vrnn.text.reading.examples import Example, Pairs, read_labelled
from w2vrnn.text.settings import Columns, TextSettings
from w2vrnn.text.tokenizers import Tokenizer, WordTokenizer

MOST_LABELS, MOST_VECTORS = 10_000, 50_000
TOTALS = "", "total", "합계"
VECTOR_STD = 0.3  # large beside the learning rate, so that few examples change the vectors little


def _defaults(settings: ClassifierSettings, count: int, classes: int) -> dict[str, Any]:
    if settings.arch == "bow":
        bow = {
            "dim": min(max(classes, 4), 64),
            "hidden": 1,
            "dropout": 0.3,
            "lr": 0.004 if count > 50_000 else 0.01,
            "weight_decay": 0.0,
        }
        return bow | {"batch_size": min(max(count // 300, 16), 512), "epochs": 2 if count > 50_000 else 3}
    rnn = {"dim": 64, "weight_decay": 0.05}
    if count >= 50_000:
        return rnn | {"hidden": 96, "dropout": 0.15, "lr": 0.006, "batch_size": 64, "epochs": 5}
    epochs = 2 if settings.embeddings or settings.init_from else 4
    return rnn | {"hidden": 64, "dropout": 0.5, "lr": 0.005, "batch_size": 32, "epochs": epochs}


def _classes(train: Sequence[Example]) -> dict[str, str]:
    """Each class's meaning and its label, in the order of the labels."""
    spellings = labels.spellings(example.answer for example in train)
    classes = dict(sorted(spellings.items(), key=lambda item: item[1]))
    if not 2 <= len(classes) <= MOST_LABELS or (len(classes) > 20 and len(classes) > len(train) / 2):
        raise W2vrnnError(
            f"The {len(train):,} examples have {len(classes):,} different labels, such as {train[0].answer[:30]!r}. "
            f"A classifier takes 2 to {MOST_LABELS:,}, each with several examples. Check `label_column`."
        )
    counts = Counter(example.answer for example in train)
    if others := [label for label in counts if label.strip() != classes[labels.meaning(label)]]:
        log.info("Labels that mean the same are one class: %r is %r.", others[0], classes[labels.meaning(others[0])])
    for place, (text, label, file, line, _) in ("first", train[0]), ("last", train[-1]):
        if counts[label] == 1 and text.strip().casefold() in TOTALS:
            raise W2vrnnError(
                f"{file}, line {line}: the {place} example has {repr(text) if text.strip() else 'no text'} and a label "
                f"of its own, {label[:30]!r}. It looks like a row of totals or units: remove it."
            )
    return classes


class ClassifierTask(TextTask[Classifier]):
    settings: ClassifierSettings
    reader: TokenReader | BagReader

    def __init__(self, given: list[Pairs | None], settings: ClassifierSettings, text: TextSettings) -> None:
        """`given` has the training, validation and test data."""
        if (given[0] is None) == (text.dataset is None):
            raise SettingsError("Give either a file of labelled examples or `dataset` (nsmc or sst2).")
        if settings.arch == "bow" and (text.tokenizer not in ("auto", "word", "space") or text.vocab or text.max_vocab):
            raise SettingsError(
                "`arch='bow'` hashes its features: it takes only the word and space tokenisers, and no vocabulary."
            )
        if settings.arch == "bow" and (settings.embeddings or settings.init_from):
            raise SettingsError("`embeddings` and `init_from` work only with `arch='rnn'`.")
        self.given, self.settings, self.text = given, settings, text

    def input_files(self) -> Iterable[outputs.Input]:
        starts = self.settings.embeddings, self.settings.init_from, self.text.vocab
        return sources.named_files(self.text, *self.given, *starts)

    def read(self) -> Splits[Example]:
        self.start = Start(self.settings.embeddings, self.settings.init_from)
        self.settings, given = self.start.with_sizes(self.settings), self.given
        if self.text.dataset:
            dataset = datasets.find(self.text.dataset)
            if not dataset.labels:
                raise SettingsError(f"The data set {dataset.name} has no labels. Take nsmc or sst2.")
            self.text = datasets.with_settings(dataset, self.text)
            roles = {role.removeprefix("labelled_"): role for role in dataset.files}
            given = [
                dataset.fetch(roles[role]) if data is None and role in roles else data
                for data, role in zip(given, ("train", "valid", "test"))
            ]
        label_columns = [self.settings.label_column] if self.settings.label_column else []
        chooser = Chooser(text=self.text.text_columns, label=label_columns)
        train = read_labelled(given[0], self.text, chooser)  # type: ignore[arg-type]
        self.classes = _classes(train)
        valid, test = (
            [] if data is None else read_labelled(data, self.text, chooser, self.classes) for data in given[1:]
        )
        return Splits(train, valid, test)

    def _targets(self, some: Sequence[Example]) -> np.ndarray:
        """-1 stands for a label that training lacks."""
        places = {meaning: place for place, meaning in enumerate(self.classes)}
        found = {label: places.get(labels.meaning(label), -1) for label in {example.answer for example in some}}
        return np.array([found[example.answer] for example in some], np.int32)

    def hold_out(self, some: Sequence[Example], seed: int) -> tuple[np.ndarray, np.ndarray]:
        """A class that would be left with no training example is not held out."""
        train, valid = super().hold_out(some, seed)
        targets = self._targets(some)
        lost = ~np.isin(targets, targets[train])
        return np.union1d(train, np.flatnonzero(lost)), valid[~lost[valid]]

    def _base(self) -> prepare.Base | None:
        if self.start.codec:
            return self.start.codec.tokenizer, self.start.codec.vocabulary.words
        if self.start.vectors:
            return self.start.vectors.trained_tokenizer, self.start.vectors.words[:MOST_VECTORS]
        return None

    def learn_encoding(self, splits: Splits[Example]) -> examples.Sequences:
        log.info("%s examples of %d labels.", f"{len(splits.train):,}", len(self.classes))
        texts, text = [example.text for example in splits.train], self.text
        if self.settings.arch != "bow":
            self.reader = TokenReader(sequences.learn_vocabulary(texts, text, purposes.CLASSIFIER, self._base()).codec)
            return self.encode(splits.train)
        tokenizer = (Tokenizer if text.tokenizer == "space" else WordTokenizer)(text.lowercase is not False)
        groups = list(hashed_groups(Respelling(tokenizer), texts))
        min_count = text.min_count or (2 if len(texts) > 1000 else 1)
        self.reader = BagReader(tokenizer, bags.frequent_buckets(groups, min_count))
        return self.reader.examples(groups, self._targets(splits.train))

    def encode(self, some: Sequence[Example]) -> examples.Sequences:
        targets = self._targets(some)
        if targets.max() < 0:
            first = next(iter(self.classes.values()))
            raise W2vrnnError(f"No validation example has one of the training labels, such as {first!r}.")
        known = np.flatnonzero(targets >= 0)
        return self.reader([some[row].text for row in known.tolist()], targets[known])

    def defaults(self, train: examples.Sequences) -> dict[str, Any]:
        return _defaults(self.settings, train.size, len(self.classes))

    def network(self, settings: dict[str, Any]) -> ClassifierNetwork:
        return build_network(ClassifierConfig.take(settings), self.reader.size, len(self.classes))

    def closing_size(self, splits: Splits[Example], job: ExampleJob) -> float:
        reading = 10 if self.settings.arch == "bow" else 1.5  # the report starts from the texts
        return reading * (job.valid_size + len(splits.test))

    def identity(self, some: Sequence[Example], network: ClassifierNetwork) -> dict[str, Any]:
        codecs = [self.reader.codec] if isinstance(self.reader, TokenReader) else []
        max_vocab = self.text.max_vocab or purposes.CLASSIFIER.max_vocab
        return self.text_identity(some, codecs, max_vocab) | {"features": self.reader.size}

    def initial_weights(self, network: ClassifierNetwork, rng: np.random.Generator) -> dict[str, np.ndarray]:
        weights = network.initial_weights(rng)
        if isinstance(self.reader, TokenReader):
            codec = self.reader.codec
            names = [name for name in weights if name.startswith(("embedding", "layers."))]
            self.start.copy_into(weights, names, codec, codec.vocabulary.counts, VECTOR_STD)
        return weights

    def model(self, network: ClassifierNetwork, ops: ArrayOps, details: dict[str, Any]) -> Classifier:
        return Classifier(list(self.classes.values()), self.reader, network, ops, details)


@dataclass(frozen=True)
class TrainedClassifier:
    model: Classifier
    valid: Report | None
    """None if there were too few examples to hold any out."""
    test: Report | None
    train: Report | None
    """Only where there is no `valid`."""
    seconds: float


@documented(
    ClassifierSettings,
    OptimizerSettings,
    CheckpointSettings,
    OutputSettings,
    TextSettings,
    RunSettings,
    shown=purposes.CLASSIFIER.shown(),
)
def train_classifier(
    data: Pairs | None = None,
    output: FilePath | None = None,
    *,
    valid: Pairs | None = None,
    test: Pairs | None = None,
    preset: str = ClassifierSettings.preset,
    cell: str | None = None,
    layers: int | None = None,
    hidden: int | None = None,
    dim: int | None = None,
    two_way: bool = ClassifierSettings.two_way,
    dropout: float | None = None,
    batch_size: int | None = None,
    arch: str = ClassifierSettings.arch,
    embeddings: FilePath | None = None,
    init_from: FilePath | None = None,
    label_column: str | int | None = None,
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
    min_count: int | None = None,
    max_vocab: int | None = None,
    vocab: FilePath | None = None,
    threads: int | None = None,
    seed: int = RunSettings.seed,
    device: str = RunSettings.device,
) -> TrainedClassifier:
    """Trains on a file or on (text, label) pairs, and saves to `output` if that is given.

    The weights that do best on `valid`, or on a held-out 5%, are kept. Any `test` examples are reported on at the end.
    """
    arguments, began = locals(), time.perf_counter()
    task = ClassifierTask([data, valid, test], ClassifierSettings.take(arguments), TextSettings.take(arguments))
    trained = tasks.train(task, arguments, began)
    model, splits = trained.model, trained.splits
    measured = model.evaluate(splits.measured)
    return TrainedClassifier(
        model,
        valid=measured if splits.valid else None,
        test=model.evaluate(splits.test) if splits.test else None,
        train=None if splits.valid else measured,
        seconds=time.perf_counter() - began,
    )
