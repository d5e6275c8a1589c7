"""Training a text classifier."""

import dataclasses
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2vrnn import storage
from w2vrnn.checkpoints import Checkpoints
from w2vrnn.classifier import examples
from w2vrnn.classifier.model import BagReader, Classifier, Report, TokenReader, build_network
from w2vrnn.classifier.settings import ClassifierSettings
from w2vrnn.compute.backends import backend
from w2vrnn.drafts import FilePath
from w2vrnn.embeddings.loading import load_vectors
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.lm import recurrent, starting
from w2vrnn.lm.settings import Architecture
from w2vrnn.nn.examples import ExampleJob, complete, hold_out
from w2vrnn.nn.settings import Descent
from w2vrnn.nn.training import Trainer
from w2vrnn.progress import log
from w2vrnn.settings import CheckpointSettings, RunSettings, inherit, split_options
from w2vrnn.text import datasets, labelled, prepare, sequences
from w2vrnn.text.codec import Codec
from w2vrnn.text.labelled import Pairs
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.tokenizers import Tokenizer, WordTokenizer

MOST_LABELS = 10_000
TOTALS = "", "total", "합계"
VECTOR_DEVIATION = 0.3  # large beside the learning rate, so that few examples change the vectors little
PURPOSE = dataclasses.replace(prepare.LANGUAGE_MODEL, min_counts=(1, 2, 2), folds_case=True)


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


class _Start:
    """The word vectors or language model that the settings name."""

    def __init__(self, settings: ClassifierSettings) -> None:
        if (settings.embeddings and settings.init_from) or (
            settings.arch == "bow" and (settings.embeddings or settings.init_from)
        ):
            raise SettingsError("Give at most one of --embeddings and --init-from, and only with --arch rnn.")
        self.settings = settings
        self.vectors = load_vectors(settings.embeddings) if settings.embeddings else None
        self.base: prepare.Base | None = None
        self.weights: dict[str, np.ndarray] = {}
        if self.vectors:
            self.settings = inherit(settings, {"dim": self.vectors.dim}, str(settings.embeddings))
            self.base = self.vectors.tokenizer if self.vectors.details else None, self.vectors.words[:50_000]
        if settings.init_from:
            file = storage.load(settings.init_from, recurrent.KIND)
            architecture, codec = file.settings(Architecture), Codec.restore(file)
            self.settings = inherit(
                settings,
                {name: value for name, value in vars(architecture).items() if name != "tie"},
                settings.init_from,
            )
            self.base = (codec.tokenizer, codec.vocabulary.words)
            self.weights = recurrent.read_weights(file, codec)

    def apply(self, weights: dict[str, np.ndarray], codec: Codec) -> None:
        if self.vectors:
            starting.copy_vectors(self.vectors, codec, codec.vocabulary.counts, weights["embedding"], VECTOR_DEVIATION)
        elif self.base:
            weights["embedding"][[codec.vocabulary.index[word] for word in self.base[1]]] = self.weights["embedding"]
            weights |= {name: array for name, array in self.weights.items() if name.startswith("layers.")}


def _read(
    data: Pairs | None, valid: Pairs | None, test: Pairs | None, text: TextSettings, column: str | None
) -> tuple[list[list[tuple[str, str]]], TextSettings]:
    """The training, validation and test examples, of which the last two may be empty."""
    given, label_first = [data, valid, test], False
    if (data is None) == (text.dataset is None):
        raise SettingsError("Give either a file of labelled examples or --dataset (nsmc or sst2).")
    if text.dataset:
        dataset = datasets.find(text.dataset)
        if not dataset.labels:
            raise SettingsError(f"The data set {dataset.name} has no labels. Take nsmc or sst2.")
        text = datasets.with_settings(dataset, text)
        label_first = dataset.labels == "first"
        roles = ("labelled_" * label_first + role for role in ("train", "valid", "test"))
        given = [
            dataset.fetch(role) if each is None and role in dataset.files else each for each, role in zip(given, roles)
        ]
    return [[] if each is None else labelled.read_labelled(each, text, column, label_first) for each in given], text


def _labels(pairs: Sequence[tuple[str, str]]) -> list[str]:
    labels = sorted({label for _, label in pairs})
    if not 2 <= len(labels) <= MOST_LABELS or (len(labels) > 20 and len(labels) > len(pairs) / 2):
        raise W2vrnnError(
            f"The {len(pairs):,} examples have {len(labels):,} different labels, such as "
            f"{labels[0][:30]!r}. A classifier takes "
            f"2 to {MOST_LABELS:,}, each with several examples. Check --label-column."
        )
    if len(set(map(_meaning, labels))) < len(labels):
        log.warning("Some labels differ only in how they are written, and are kept apart: %s", ", ".join(labels[:10]))
    counts = Counter(label for _, label in pairs)
    for place, (text, label) in ("first", pairs[0]), ("last", pairs[-1]):
        if counts[label] == 1 and text.strip().casefold() in TOTALS:
            raise W2vrnnError(
                f"The {place} example has {repr(text) if text.strip() else 'no text'} and a label of its own, "
                f"{label[:30]!r}. It looks like a row of totals or units: remove it."
            )
    return labels


def _meaning(label: str) -> float | str:
    try:
        return float(label)
    except ValueError:
        return label.casefold()


@dataclass(frozen=True)
class TrainedClassifier:
    model: Classifier
    valid: Report
    test: Report | None
    seconds: float


def train_classifier(
    data: Pairs | None = None,
    output: FilePath | None = None,
    *,
    valid: Pairs | None = None,
    test: Pairs | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TrainedClassifier:
    """Trains on a file or on (text, label) pairs, and saves to `output` if that is given.

    Options: `ClassifierSettings`, `Descent`, `TextSettings`, `CheckpointSettings` and `RunSettings`.
    """
    began = time.perf_counter()
    settings, descent, text, saving, run = split_options(
        options, ClassifierSettings, Descent, TextSettings, CheckpointSettings, RunSettings
    )
    checkpoints = Checkpoints(output, saving)
    start = _Start(settings)
    ops = backend(run, frozen=True)
    (train, held_out, tested), text = _read(data, valid, test, text, settings.label_column)
    labels = _labels(train)
    if not held_out:
        train, held_out = ([train[row] for row in rows] for rows in hold_out(len(train), run.seed))
    log.info("%s examples of %d labels.", f"{len(train):,}", len(labels))
    index = {label: n for n, label in enumerate(labels)}
    texts = [each for each, _ in train]
    known = [pair for pair in held_out if pair[1] in index]
    if not known:
        raise W2vrnnError(f"No validation example has one of the training labels, such as {labels[0]!r}.")
    targets, valid_targets = (np.array([index[label] for _, label in pairs], np.int32) for pairs in (train, known))

    reader: TokenReader | BagReader
    if settings.arch == "bow":
        if text.tokenizer not in ("auto", "word", "space") or text.vocab or text.max_vocab:
            raise SettingsError(
                "--arch bow hashes its features: it takes only the word and space tokenisers, and no vocabulary."
            )
        tokenizer = (Tokenizer if text.tokenizer == "space" else WordTokenizer)(text.lowercase is not False)
        bags = examples.hashed_bags(texts, tokenizer)
        reader = BagReader(tokenizer, examples.frequent_buckets(bags, text.min_count or 1 + (len(train) > 1000)))
        data_set: examples.Sequences = examples.Bags(examples.known_features(bags, reader.rows), targets)
        del bags
    else:
        reader = TokenReader(sequences.learn_vocabulary(texts, text, PURPOSE, start.base).codec)
        data_set = reader(texts, targets)
        for role, pairs in ("validation", held_out if valid else []), ("test", tested):
            sequences.require_known(reader.codec, [each for each, _ in pairs], f"The {role} text")

    settings, descent = complete(start.settings, descent, _defaults(settings, len(train), len(labels)), len(train))
    network = build_network(settings, reader.size, len(labels))
    job = ExampleJob(
        network,
        data_set,
        reader([each for each, _ in known], valid_targets),
        settings.batch_size,
        descent.precision,
        run,
    )
    job.closing_steps += (len(held_out) + len(tested)) / settings.batch_size / 2

    def initial_weights() -> dict[str, np.ndarray]:
        weights = network.initial_weights(np.random.default_rng(run.seed))
        if isinstance(reader, TokenReader):
            start.apply(weights, reader.codec)
        return weights

    described = vars(settings) | vars(descent)
    identity = {"examples": sequences.fingerprint(train + known), "features": reader.size, "seed": run.seed} | described
    record = Trainer(job, descent, checkpoints, began).fit(identity, initial_weights)
    details = {"settings": described, "training": {"examples": len(train), "seed": run.seed}, "history": record.history}
    model = Classifier(labels, reader, network, ops, details)
    checkpoints.finish(model.save, overwrite)
    return TrainedClassifier(
        model, model.evaluate(held_out), model.evaluate(tested) if tested else None, time.perf_counter() - began
    )
