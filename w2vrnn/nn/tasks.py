"""The one script that trains on separate examples. A task supplies its reading, defaults, network and model."""

import dataclasses
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.backends import backend
from w2vrnn.nn.examples import ExampleJob, ExampleNetwork, Examples, complete
from w2vrnn.nn.settings import EncoderSettings, OptimizerSettings
from w2vrnn.nn.training import Trainer, TrainerConfig
from w2vrnn.progress import log
from w2vrnn.settings import CheckpointSettings, RunSettings
from w2vrnn.storage import outputs
from w2vrnn.storage.checkpoints import Checkpoints
from w2vrnn.storage.model_file import Model
from w2vrnn.text import holdout
from w2vrnn.text.codec import Codec


@dataclass(frozen=True)
class Splits[Example]:
    """`valid` and `test` may be empty."""

    train: list[Example]
    valid: list[Example]
    test: list[Example]

    @property
    def measured(self) -> list[Example]:
        """What is measured after each epoch: the validation examples, or failing those some training examples."""
        return self.valid or self.train[:: len(self.train) // holdout.MOST_EXAMPLES + 1]


class Task[Example, Made: Model](ABC):
    """The script calls these methods in the order in which they stand."""

    settings: EncoderSettings
    unit = "examples"
    """What the loss is a mean over."""
    hopeless_loss: float = 100

    def input_files(self) -> Iterable[outputs.Input]:
        return ()

    @abstractmethod
    def read(self) -> Splits[Example]: ...

    @abstractmethod
    def hold_out(self, examples: Sequence[Example], seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows for training and for validation, by the rule of `holdout`."""

    @abstractmethod
    def overlap(self, train: Sequence[Example], other: Sequence[Example]) -> float:
        """The share of the `other` examples that training also has."""

    @abstractmethod
    def learn_encoding(self, splits: Splits[Example]) -> Examples:
        """Learns a vocabulary or a scaling from the training examples alone, and returns those encoded."""

    @abstractmethod
    def encode(self, examples: Sequence[Example]) -> Examples: ...

    @abstractmethod
    def defaults(self, train: Any) -> dict[str, Any]:
        """For the settings that the user left open, given the encoded training examples."""

    @abstractmethod
    def network(self, settings: dict[str, Any]) -> ExampleNetwork:
        """From the resolved settings."""

    @abstractmethod
    def closing_size(self, splits: Splits[Example], job: ExampleJob) -> float:
        """The work of the final report, as so many units of validation."""

    @abstractmethod
    def identity(self, examples: Sequence[Example], network: Any) -> dict[str, Any]:
        """What must be the same for a run to resume, apart from the settings."""

    @abstractmethod
    def initial_weights(self, network: Any, rng: np.random.Generator) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def model(self, network: Any, ops: ArrayOps, details: dict[str, Any]) -> Made: ...

    def figures(self, model: Made, splits: Splits[Example]) -> dict[str, float]:
        """Any that the model's file is to record."""
        return {}


@dataclass(frozen=True)
class Trained[Example, Made: Model]:
    model: Made
    splits: Splits[Example]
    loss: float
    """That of the saved weights, on `splits.measured`."""


def _with_validation[Example](task: Task[Example, Any], splits: Splits[Example], seed: int) -> Splits[Example]:
    for role, given in ("validation", splits.valid), ("test", splits.test):
        if given:
            holdout.report_overlap(task.overlap(splits.train, given), role)
    if splits.valid:
        return splits
    train, valid = ([splits.train[row] for row in rows] for rows in task.hold_out(splits.train, seed))
    if not valid:
        holdout.report_none("data")
        return splits
    copies = len(splits.train) - len(train) - len(valid)
    more = f", and leaving out {copies:,} that repeat or overlap them" if copies else ""
    log.info("Holding out %s examples for validation%s.", f"{len(valid):,}", more)
    return dataclasses.replace(splits, train=train, valid=valid)


def train[Example, Made: Model](
    task: Task[Example, Made], arguments: Mapping[str, Any], began: float
) -> Trained[Example, Made]:
    """`arguments` are the public function's. `began` is the `time.perf_counter()` from which a time limit counts."""
    optimization, saving = OptimizerSettings.take(arguments), CheckpointSettings.take(arguments)
    output, run = arguments["output"], RunSettings.take(arguments)
    with outputs.claimed_for_model(output, task.input_files()):
        checkpoints = Checkpoints(output, saving)
        ops = backend(run, frozen=True)  # a missing GPU is reported before any reading
        splits = _with_validation(task, task.read(), run.seed)
        examples = task.learn_encoding(splits)
        measured = task.encode(splits.measured)

        settings = complete(task.settings, optimization, task.defaults(examples), len(splits.train))
        config, network = TrainerConfig.take(settings), task.network(settings)
        job = ExampleJob(network, examples, measured, settings["batch_size"], config.precision, run)
        job.holds_out, job.unit, job.hopeless_loss = bool(splits.valid), task.unit, task.hopeless_loss
        job.closing_size = task.closing_size(splits, job)

        identity = task.identity(splits.train + splits.valid, network) | {"seed": run.seed}
        record = Trainer(job, config, checkpoints, began).fit(
            identity | settings,
            initial_weights=lambda: task.initial_weights(network, np.random.default_rng(run.seed)),
            model=lambda: task.model(network, job.exact_ops, {"settings": settings}),
        )
        figures = {"examples": len(splits.train), "seed": run.seed} | task.figures(task.model(network, ops, {}), splits)
        model = task.model(network, ops, {"settings": settings, "training": figures, "history": record.history})
        checkpoints.finish(model.save, arguments["overwrite"])
    return Trained(model, splits, record.best(job.measure)[job.measure])


class TextTask[Made: Model](Task[Any, Made]):
    """Its examples are `reading.examples.Example`s, which are copies if their texts are."""

    def hold_out(self, examples: Sequence[Any], seed: int) -> tuple[np.ndarray, np.ndarray]:
        return holdout.split_examples([example.text for example in examples], seed)

    def overlap(self, train: Sequence[Any], other: Sequence[Any]) -> float:
        return holdout.examples_overlap([example.text for example in train], [example.text for example in other])

    def text_identity(self, examples: Sequence[Any], codecs: Sequence[Codec], max_vocab: int | None) -> dict[str, Any]:
        """In the form that release 0.1's checkpoints have. A vocabulary that is cut to size can change unnoticed."""
        checksum = zlib.crc32(b"[")
        for number, (text, answer, *_) in enumerate(examples, 1):
            checksum = zlib.crc32(f"{(text, answer)!r}{', ' if number < len(examples) else ']'}".encode(), checksum)
        full = [codec.vocabulary.words for codec in codecs if max_vocab and len(codec.vocabulary) >= max_vocab]
        return {
            "examples": f"{len(examples):,} examples with checksum {checksum:08x}",
            "vocabulary": f"one with checksum {zlib.crc32(repr(full).encode()):08x}" if full else None,
        }
