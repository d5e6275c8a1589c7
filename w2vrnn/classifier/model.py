"""A trained text classifier: its file, its answers, and how good they are."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from w2vrnn.classifier import bags, examples, reports
from w2vrnn.classifier.network import BagNetwork, ClassifierConfig, ClassifierNetwork, RecurrentNetwork
from w2vrnn.classifier.reports import Report
from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.backends import for_use
from w2vrnn.compute.threads import one_step_behind, per_thread, run_parts, share
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.nn.decoding import log_softmax
from w2vrnn.nn.examples import by_length
from w2vrnn.progress import log
from w2vrnn.settings import UseSettings, documented
from w2vrnn.storage import model_file
from w2vrnn.storage.bits import PackedIntegers, unpack_all
from w2vrnn.storage.model_file import QUANTIZED, Model, ModelFile, Stored
from w2vrnn.storage.paths import FilePath
from w2vrnn.storage.quantized_tensors import restore_integers, store_integers
from w2vrnn.text.codec import Codec, restore_tokenizer, store_tokenizer
from w2vrnn.text.numbering import LF, Respelling
from w2vrnn.text.reading import labels, markup, sources
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.sequences import ForeignLines, LineEncoder
from w2vrnn.text.settings import Columns, ReadSettings
from w2vrnn.text.tokenizers import Tokenizer

MOST_TOKENS, MOST_CHARACTERS = 10_000, 1_000_000  # that the recurrent network reads of a text
BATCH_SIZE, BYTES_PER_THREAD = 128, 20_000
PROBABILITIES_AT_ONCE, CHARACTERS_AT_ONCE = 1 << 22, 1 << 20


def outputs(network: ClassifierNetwork, ops: ArrayOps, data: examples.Sequences) -> np.ndarray:
    """The network's (examples, classes) outputs, in the examples' order."""
    ops = ops.workspace
    step = ops.replayed(partial(network.outputs, ops))
    result = np.empty((len(data.items), network.head.bias.shape[0]), np.float32)
    for rows in by_length(data.lengths, BATCH_SIZE):
        result[rows] = ops.to_host(step(data.batch(rows, ops.step_multiple).inputs))
    return result


class TokenReader:
    """Texts as the recurrent network takes them."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self.size = len(codec.vocabulary)

    @per_thread
    def encode(self) -> LineEncoder:
        return LineEncoder(self.codec)

    def __call__(
        self, texts: Sequence[str], targets: np.ndarray, foreign: ForeignLines | None = None
    ) -> examples.Sequences:
        items = self.encode([text[:MOST_CHARACTERS] for text in texts], foreign)
        if long := sum(len(item) > MOST_TOKENS for item in items):
            log.warning(
                "Only the first %s tokens of a text are read, and %d texts are longer.", f"{MOST_TOKENS:,}", long
            )
        return examples.Sequences([item[:MOST_TOKENS] for item in items], targets)

    def stored(self) -> Stored:
        return self.codec.stored()


def hashed_groups(respelling: Respelling, texts: Sequence[str]) -> Iterator[bags.Features]:
    for some in examples.in_groups(texts, len(texts), CHARACTERS_AT_ONCE):
        yield bags.hashed(bags.spelled(respelling, some))


class BagReader:
    """Texts as the bag network takes them. `buckets` are the hashes that have a row."""

    def __init__(self, tokenizer: Tokenizer, buckets: np.ndarray | PackedIntegers) -> None:
        self.tokenizer, self._stored_buckets = tokenizer, buckets
        self.buckets = buckets if isinstance(buckets, np.ndarray) else unpack_all(buckets, np.int32)
        self.size = len(self.buckets)
        self.rows = bags.bucket_rows(self.buckets)

    @per_thread
    def respelling(self) -> Respelling:
        return Respelling(self.tokenizer)

    def __call__(self, texts: Sequence[str], targets: np.ndarray) -> examples.Sequences:
        return self.examples(hashed_groups(self.respelling, texts), targets)

    def examples(self, groups: Iterable[bags.Features], targets: np.ndarray) -> examples.Sequences:
        items = [item for group in groups for item in bags.one_by_one(bags.known_rows(group, self.rows))]
        return examples.Bags(items, targets)

    def stored(self) -> Stored:
        metadata, tensors = store_tokenizer(self.tokenizer)
        return metadata, tensors | store_integers("buckets", self._stored_buckets)

    @classmethod
    def restore(cls, file: ModelFile) -> "BagReader":
        if "buckets" in file.entries:
            return cls(restore_tokenizer(file), file.tensor("buckets", (None,), np.int32))
        return cls(restore_tokenizer(file), restore_integers(file, "buckets", None))


def build_network(config: ClassifierConfig, words: int, classes: int) -> ClassifierNetwork:
    return (BagNetwork if config.arch == "bow" else RecurrentNetwork)(config, words, classes)


class Answer(NamedTuple):
    label: str
    probability: float


class Answers(NamedTuple):
    labels: list[str]
    probabilities: list[float]


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(Model):
    kind = "classifier"

    labels: list[str]
    reader: TokenReader | BagReader
    network: ClassifierNetwork
    ops: ArrayOps
    details: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Classifier: {len(self.labels):,} labels>"

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """(texts, labels)"""
        if isinstance(texts, str):
            raise SettingsError("Give a list of texts, not one string.")
        batches = [self._probabilities(each) for each in self._read(list(texts), None)]
        return np.concatenate([np.zeros((0, len(self.labels))), *batches])

    def _read(self, texts: Sequence[str], foreign: ForeignLines | None) -> Iterator[Any]:
        """The texts as `_probabilities` takes them, in groups whose results are small."""
        for some in examples.in_groups(texts, PROBABILITIES_AT_ONCE // len(self.labels), CHARACTERS_AT_ONCE):
            if isinstance(self.reader, BagReader):
                yield bags.spelled(self.reader.respelling, some)
            else:
                yield self.reader(some, np.zeros(len(some), np.int32), foreign)

    def _probabilities(self, data: Any) -> np.ndarray:
        if isinstance(self.reader, BagReader):
            logits = self._bag_logits(data, self.reader)
        else:
            logits = outputs(self.network, self.ops, data)
        return np.exp(log_softmax(logits.astype(np.float64)))

    @cached_property
    def _host_weights(self) -> dict[str, Any]:
        parameters = self.network.parameters
        if self.ops.device == "cpu":  # without a copy, and a quantised table stays so
            return {name: each.value for name, each in parameters.named.items()}
        return parameters.on_host(self.ops)

    def _bag_logits(self, spelled: np.ndarray, reader: BagReader) -> np.ndarray:
        """A bag takes next to no arithmetic, so this is on the CPU in float32, whatever the back end."""
        weights, ends = self._host_weights, np.flatnonzero(spelled == LF) + 1
        parts = min(self.ops.threads, len(spelled) // BYTES_PER_THREAD + 1, len(ends))

        def sums(part: int) -> np.ndarray:
            first, last = share(len(ends), part, parts)
            features = bags.hashed(spelled[ends[first - 1] if first else 0 : ends[last - 1]])
            return bags.sums_of_rows(bags.known_rows(features, reader.rows), weights["embedding"])

        return (
            np.einsum("nd,cd->nc", np.concatenate(run_parts(sums, parts)), weights["output"]) + weights["output_bias"]
        )

    def _likeliest(self, data: Any) -> Answers:
        rows = self._probabilities(data)
        return Answers(list(map(self.labels.__getitem__, rows.argmax(axis=1).tolist())), rows.max(axis=1).tolist())

    def answers(self, batches: Iterable[tuple[Sequence[str], bool]], foreign: ForeignLines) -> Iterator[Answers]:
        """Each text's likeliest label. A batch comes with whether the next is at hand, so that reading can overlap."""
        overlaps = isinstance(self.reader, BagReader) and self.ops.threads > 1
        groups = (
            (data, overlaps and is_followed) for texts, is_followed in batches for data in self._read(texts, foreign)
        )
        return one_step_behind(self._likeliest, groups)

    def likeliest_labels(self, texts: Sequence[str], foreign: ForeignLines) -> list[str]:
        return [label for batch in self.answers([(texts, True)], foreign) for label in batch.labels]

    def evaluate(self, pairs: Sequence[Sequence[Any]]) -> Report:
        """Of (text, label) pairs. A label counts as the model's that means the same, as 1.0 does 1."""
        if not (pairs := list(pairs)):
            raise SettingsError("Give at least one pair of a text and its label.")
        written, known = [str(pair[1]) for pair in pairs], set(self.labels)
        if absent := set(filter(labels.is_never_a_class, set(written) - known)):
            raise W2vrnnError(f"Some labels are missing: {min(absent)!r} is no class. Label or remove those pairs.")
        spellings = labels.spellings(written) | labels.spellings(self.labels)
        true = {label: label if label in known else spellings[labels.meaning(label)] for label in set(written)}
        foreign = ForeignLines()
        answers = self.likeliest_labels([pair[0] for pair in pairs], foreign)
        foreign.report("examples")
        report = reports.compare([true[label] for label in written], answers, self.labels)
        if unseen := report.unseen_labels:
            log.warning("Training never saw these labels, so their examples count as wrong: %s", ", ".join(unseen[:10]))
        return report

    def stored(self) -> Stored:
        metadata, tensors = self.reader.stored()
        metadata |= {"config": self.network.config.as_dict(), "labels": self.labels} | self.details
        return metadata, tensors | self.network.parameters.stored(self.ops)


@documented(UseSettings)
def load_classifier(
    path: FilePath, *, threads: int | None = None, device: str | None = None, precision: str | None = None
) -> Classifier:
    """Reads a text classifier."""
    use, file = UseSettings.take(locals()), model_file.load(path, Classifier.kind)
    ops = for_use(use, is_quantized=QUANTIZED in file.metadata)
    config = file.config(ClassifierConfig)
    with file.reading():
        names, reader = [str(label) for label in file.metadata["labels"]], None
        if config.arch == "bow":
            reader = BagReader.restore(file)
        chosen = reader or TokenReader(Codec.restore(file))
        if not (names and chosen.size):
            raise file.damaged("it has no labels or no features")
    network = build_network(config, chosen.size, len(names))
    network.parameters.load(ops, file)
    return Classifier(names, chosen, network, ops, file.details())


@documented(ReadSettings, UseSettings)
def classify(
    model: Classifier | FilePath,
    text: Source,
    *,
    encoding: str = ReadSettings.encoding,
    text_column: Columns | None = None,
    threads: int | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Iterator[Answer]:
    """Each line's likeliest label, in order. `__label__` tokens are ignored."""
    batches = classify_batches(locals())
    return itertools.chain.from_iterable(map(Answer._make, zip(*batch)) for batch in batches)


def classify_batches(arguments: Mapping[str, Any]) -> Iterator[Answers]:
    """`arguments` are those of `classify`."""
    model, reading, use = arguments["model"], ReadSettings.take(arguments), UseSettings.take(arguments)
    if not isinstance(model, Classifier):
        model = load_classifier(model, **vars(use))
    elif (ops := for_use(use, model.ops, QUANTIZED in model.details)) is not model.ops:
        model = dataclasses.replace(model, ops=ops)
    foreign = ForeignLines()

    def batches() -> Iterator[tuple[list[str], bool]]:
        for lines in sources.line_batches(arguments["text"], reading, model.labels):
            yield list(map(markup.without_labels, lines.texts)), lines.is_followed
        foreign.report()

    return model.answers(batches(), foreign)
