"""A trained text classifier: its file, its answers, and how good they are."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from w2vrnn import storage
from w2vrnn.classifier import examples
from w2vrnn.classifier.network import BagNetwork, Network, RecurrentNetwork
from w2vrnn.classifier.settings import ClassifierSettings
from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.backends import backend
from w2vrnn.drafts import FilePath
from w2vrnn.errors import SettingsError
from w2vrnn.nn.decoding import log_softmax
from w2vrnn.nn.examples import by_length
from w2vrnn.progress import log
from w2vrnn.settings import RunSettings, split_options
from w2vrnn.text import labelled, sources
from w2vrnn.text.codec import Codec, Stored, restore_tokenizer, store_tokenizer
from w2vrnn.text.sequences import LineEncoder, known_batches
from w2vrnn.text.settings import ReadSettings
from w2vrnn.text.sources import Source
from w2vrnn.text.tokenizers import Tokenizer

KIND = "classifier"
MOST_TOKENS = 10_000
BATCH_SIZE = 128


def outputs(network: Network, ops: ArrayOps, data: examples.Sequences) -> np.ndarray:
    """The network's (examples, classes) outputs, in the examples' order."""
    step = ops.replayed(lambda inputs: network.outputs(ops, inputs))
    result = np.empty((len(data.items), network.head.bias.shape[0]), np.float32)
    for rows in by_length(data.lengths, BATCH_SIZE) if len(data.items) else ():
        result[rows] = ops.to_host(step(data.batch(rows, ops.step_multiple).inputs))
    return result


class TokenReader:
    """Texts as the recurrent network takes them."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self.size = len(codec.vocabulary)
        self.encode = LineEncoder(codec)

    def __call__(self, texts: Sequence[str], targets: np.ndarray) -> examples.Sequences:
        items = self.encode(texts)
        if long := sum(len(item) > MOST_TOKENS for item in items):
            log.warning(
                "Only the first %s tokens of a text are read, and %d texts are longer.", f"{MOST_TOKENS:,}", long
            )
        return examples.Sequences([item[:MOST_TOKENS] for item in items], targets)

    def stored(self) -> Stored:
        return self.codec.stored()


class BagReader:
    """Texts as the bag network takes them. `buckets` are the hashes that have a row."""

    def __init__(self, tokenizer: Tokenizer, buckets: np.ndarray) -> None:
        self.tokenizer = tokenizer
        self.buckets = buckets
        self.size = len(buckets)
        self.rows = examples.bucket_rows(buckets)

    def __call__(self, texts: Sequence[str], targets: np.ndarray) -> examples.Sequences:
        return examples.Bags(examples.known_features(examples.hashed_bags(texts, self.tokenizer), self.rows), targets)

    def stored(self) -> Stored:
        metadata, tensors = store_tokenizer(self.tokenizer)
        return metadata, tensors | {"buckets": self.buckets}


def build_network(settings: ClassifierSettings, words: int, classes: int) -> Network:
    return (BagNetwork if settings.arch == "bow" else RecurrentNetwork)(settings, words, classes)


@dataclass(frozen=True)
class ClassScore:
    precision: float
    recall: float
    f1: float
    examples: int


@dataclass(frozen=True)
class Report:
    accuracy: float
    classes: dict[str, ClassScore]
    confusion: list[list[int]]
    """A row for each true label and a column for each answer, in the order of `classes`."""
    unseen_labels: list[str]
    """Those that training never saw. Their examples count as wrong."""


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    labels: list[str]
    reader: TokenReader | BagReader
    network: Network
    ops: ArrayOps
    details: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Classifier: {len(self.labels):,} labels>"

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """(texts, labels)"""
        if isinstance(texts, str):
            raise SettingsError("Give a list of texts, not one string.")
        data = self.reader(texts, np.zeros(len(texts), np.int32))
        return np.exp(log_softmax(outputs(self.network, self.ops, data).astype(np.float64)))

    def evaluate(self, pairs: Sequence[tuple[str, str]]) -> Report:
        unseen = sorted({label for _, label in pairs} - set(self.labels))
        if unseen:
            log.warning("Training never saw these labels, so their examples count as wrong: %s", ", ".join(unseen[:10]))
        index = dict(zip([*self.labels, *unseen], itertools.count()))
        confusion = np.zeros((len(index), len(index)), int)
        np.add.at(
            confusion,
            ([index[label] for _, label in pairs], self.probabilities([text for text, _ in pairs]).argmax(axis=1)),
            1,
        )
        columns = (column.tolist() for column in (confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1)))
        scores = [
            ClassScore(right / max(said, 1), right / max(true, 1), 2 * right / max(said + true, 1), true)
            for right, said, true in zip(*columns)
        ]
        return Report(float(confusion.trace() / len(pairs)), dict(zip(index, scores)), confusion.tolist(), unseen)

    def save(self, path: FilePath, overwrite: bool = False) -> None:
        metadata, tensors = self.reader.stored()
        storage.save(
            path,
            KIND,
            metadata | {"labels": self.labels} | self.details,
            tensors | self.network.parameters.on_host(self.ops),
            overwrite,
        )


def load_classifier(path: FilePath, **options: Any) -> Classifier:
    """Options: `threads` and `device`."""
    ops = backend(split_options(options, RunSettings)[0], frozen=True)
    file = storage.load(path, KIND)
    settings = file.settings(ClassifierSettings, optional=("embeddings", "init_from", "label_column"))
    with file.reading():
        labels, reader = [str(label) for label in file.metadata["labels"]], None
        if settings.arch == "bow":
            reader = BagReader(restore_tokenizer(file), file.tensor("buckets", (None,), np.int32))
        chosen = reader or TokenReader(Codec.restore(file))
        if not (labels and chosen.size):
            raise file.damaged("it has no labels or no features")
    network = build_network(settings, chosen.size, len(labels))
    network.parameters.load(ops, file)
    return Classifier(labels, chosen, network, ops, file.details())


class Answer(NamedTuple):
    label: str
    probability: float


def classify(model: Classifier | FilePath, text: Source, **options: Any) -> Iterator[Answer]:
    """Each line's likeliest label, in order; `__label__` tokens are ignored. Options: `ReadSettings`, `RunSettings`."""
    reading, run = split_options(options, ReadSettings, RunSettings)
    opened = model if isinstance(model, Classifier) else load_classifier(model, **vars(run))
    batches = (list(map(labelled.without_labels, lines)) for lines in sources.line_batches(text, reading))
    known = known_batches(opened.reader.codec, batches) if isinstance(opened.reader, TokenReader) else batches
    return (
        Answer(opened.labels[best], probability)
        for rows in map(opened.probabilities, known)
        for best, probability in zip(rows.argmax(axis=1).tolist(), rows.max(axis=1).tolist())
    )
