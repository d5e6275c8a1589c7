"""Classifying sequences of numbers, and predicting numbers from them."""

import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from w2vrnn.classifier import windows
from w2vrnn.classifier.examples import Sequences
from w2vrnn.classifier.model import outputs
from w2vrnn.classifier.network import RecurrentNetwork
from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.backends import for_use
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.nn import tasks
from w2vrnn.nn.decoding import log_softmax
from w2vrnn.nn.encoder import EncoderConfig
from w2vrnn.nn.examples import ExampleJob
from w2vrnn.nn.settings import EncoderSettings, OptimizerSettings
from w2vrnn.nn.tasks import Splits, Task
from w2vrnn.settings import (
    CheckpointSettings,
    OutputSettings,
    RunSettings,
    UseSettings,
    documented,
    inherit,
)
from w2vrnn.storage import model_file
from w2vrnn.storage.model_file import QUANTIZED, Model, Stored
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.reading import labels

DEFAULTS = {"hidden": 32, "dropout": 0.0, "lr": 0.005, "weight_decay": 0.01, "batch_size": 32, "epochs": 10}

Numbers = np.ndarray | Sequence[Any]
"""An array, or a list of arrays, of lists or of values."""


def _arrays(sequences: Numbers, features: int | None = None) -> list[np.ndarray]:
    arrays = [np.asarray(each, np.float64) for each in sequences]
    arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
    for number, array in enumerate(arrays):
        if (
            array.ndim != 2
            or not array.size
            or array.shape[1] != (features or arrays[0].shape[1])
            or not np.isfinite(array).all()
        ):
            raise W2vrnnError(
                f"Sequence {number} has shape {array.shape}. Each must be (time,) or (time, features), not empty, "
                "with the same features as in training and no NaN."
            )
    return arrays


def _scaling(values: np.ndarray) -> np.ndarray:
    """Returns [mean, standard deviation] for each column."""
    stds = values.std(axis=0)
    return np.stack([values.mean(axis=0), np.where(stds > 0, stds, 1)])


def _scaled(values: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    return ((values - scaling[0]) / scaling[1]).astype(np.float32)


Data = tuple[Numbers, Numbers]
"""Sequences, and their targets."""


class Example(NamedTuple):
    sequence: np.ndarray
    target: Any


class Score(NamedTuple):
    """Of classes or of numbers; the other figure is None."""

    accuracy: float | None
    mean_absolute_error: float | None


@dataclass(frozen=True, eq=False, repr=False)
class SequenceModel(Model):
    """It has `classes`, or predicts numbers if that is empty. Inputs and numbers are standardised inside."""

    kind = "sequences"

    network: RecurrentNetwork
    ops: ArrayOps
    classes: list[Any]
    input_scaling: np.ndarray
    target_scaling: np.ndarray
    details: dict[str, Any]

    def __repr__(self) -> str:
        return f"<SequenceModel: {f'{len(self.classes):,} classes' if self.classes else 'numbers'}>"

    @property
    def valid(self) -> Score | None:
        """None if nothing could be held out."""
        return self._score("valid")

    @property
    def test(self) -> Score | None:
        return self._score("test")

    def _score(self, role: str) -> Score | None:
        score = Score(*(self.details.get("training", {}).get(f"{role}_{name}") for name in Score._fields))
        return None if score == (None, None) else score

    def _outputs(self, sequences: Numbers) -> np.ndarray:
        items = [_scaled(array, self.input_scaling) for array in _arrays(sequences, self.input_scaling.shape[1])]
        return outputs(self.network, self.ops, Sequences(items, np.zeros(len(items), np.int32))).astype(np.float64)

    def probabilities(self, sequences: Numbers) -> np.ndarray:
        """(sequences, classes)"""
        if not self.classes:
            raise W2vrnnError("This model predicts numbers, not classes. Call `predict`.")
        return np.exp(log_softmax(self._outputs(sequences)))

    def predict(self, sequences: Numbers) -> np.ndarray:
        """Each sequence's class or numbers, shaped as the targets were."""
        found = self._outputs(sequences)
        if self.classes:
            return np.array(self.classes)[found.argmax(axis=1)]
        return found.reshape(-1, *self.target_scaling.shape[1:]) * self.target_scaling[1] + self.target_scaling[0]

    def stored(self) -> Stored:
        metadata = {"config": self.network.config.as_dict(), "classes": self.classes} | self.details
        tensors = {"input_scaling": self.input_scaling, "target_scaling": self.target_scaling}
        return metadata, tensors | self.network.parameters.stored(self.ops)


def _network(config: EncoderConfig, classes: list[Any], target_scaling: np.ndarray) -> RecurrentNetwork:
    return RecurrentNetwork(config, 0, len(classes) or target_scaling[0].size, squared=not classes)


@documented(UseSettings)
def load_sequence_model(
    path: FilePath, *, threads: int | None = None, device: str | None = None, precision: str | None = None
) -> SequenceModel:
    """Reads a model of numeric sequences."""
    use, file = UseSettings.take(locals()), model_file.load(path, SequenceModel.kind)
    ops = for_use(use, is_quantized=QUANTIZED in file.metadata)
    config = file.config(EncoderConfig)
    with file.reading():
        classes, columns = file.metadata["classes"], file.entries["target_scaling"].unverified.shape[1:2]
    target_scaling = file.finite("target_scaling", (2, *columns), np.float64)
    input_scaling = file.finite("input_scaling", (2, config.dim), np.float64)
    if not (isinstance(classes, list) and target_scaling.size and input_scaling[1].all()):
        raise file.damaged("its classes or its scaling are malformed")
    network = _network(config, classes, target_scaling)
    network.parameters.load(ops, file)
    return SequenceModel(network, ops, classes, input_scaling, target_scaling, file.details())


class SequenceTask(Task[Example, SequenceModel]):
    hopeless_loss = 1e12  # an outlier's squared error can be huge

    def __init__(self, given: list[Data | None], has_classes: bool, settings: EncoderSettings) -> None:
        """`given` has the training, validation and test data."""
        self.given, self.has_classes, self.settings = given, has_classes, settings
        self.classes: list[Any] = []

    def read(self) -> Splits[Example]:
        train = self._examples(self.given[0], None)
        if self.has_classes:
            self.classes = np.unique([example.target for example in train]).tolist()
        valid, test = ([] if data is None else self._examples(data, train[0]) for data in self.given[1:])
        return Splits(train, valid, test)

    def _examples(self, data: Any, like: Example | None) -> list[Example]:
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise SettingsError("valid and test are each a tuple of sequences and their targets.")
        arrays = _arrays(data[0], like.sequence.shape[1] if like else None)
        targets = np.asarray(data[1], None if self.has_classes else np.float64)
        if (
            not 1 <= targets.ndim <= (1 if self.has_classes else 2)
            or not 0 < len(targets) == len(arrays)
            or (like and targets.shape[1:] != np.shape(like.target))
            or (targets.dtype.kind == "f" and not np.isfinite(targets).all())
        ):
            raise W2vrnnError(
                f"There are {len(arrays):,} sequences and targets of shape {targets.shape}. "
                "Each needs one target, shaped as in training, and no NaN."
            )
        if self.has_classes and targets.dtype.kind in "OU":
            written = ["" if target is None else str(target) for target in targets.tolist()]
            if absent := labels.missing(written, set(map(labels.meaning, map(str, self.classes)))):
                number = next(number for number, target in enumerate(written) if target in absent)
                raise W2vrnnError(
                    f"Sequence {number} has no class, but {targets[number]!s}. Give it one, or remove it."
                )
        return list(map(Example, arrays, targets.tolist()))

    def hold_out(self, examples: Sequence[Example], seed: int) -> tuple[np.ndarray, np.ndarray]:
        return windows.split([example.sequence for example in examples], seed)

    def overlap(self, train: Sequence[Example], other: Sequence[Example]) -> float:
        return windows.overlap([example.sequence for example in train], [example.sequence for example in other])

    def learn_encoding(self, splits: Splits[Example]) -> Sequences:
        sequences, targets = zip(*splits.train)
        self.input_scaling = _scaling(np.concatenate(sequences))
        self.target_scaling = np.ones(2) if self.classes else _scaling(np.array(targets))
        self.settings = inherit(self.settings, {"dim": self.input_scaling.shape[1]}, "The data")
        return self.encode(splits.train)

    def encode(self, examples: Sequence[Example]) -> Sequences:
        if self.classes:
            places = {name: place for place, name in enumerate(self.classes)}
            if not (examples := [example for example in examples if example.target in places]):
                raise W2vrnnError(
                    f"No validation sequence has one of the training classes, such as {self.classes[0]!r}."
                )
            targets = np.array([places[example.target] for example in examples], np.int32)
        else:
            targets = _scaled(np.array([example.target for example in examples]), self.target_scaling)
            targets = targets.reshape(len(examples), -1)
        return Sequences([_scaled(example.sequence, self.input_scaling) for example in examples], targets)

    def defaults(self, train: Sequences) -> dict[str, Any]:
        return DEFAULTS

    def network(self, settings: dict[str, Any]) -> RecurrentNetwork:
        return _network(EncoderConfig.take(settings), self.classes, self.target_scaling)

    def closing_size(self, splits: Splits[Example], job: ExampleJob) -> float:
        return len(splits.valid) + len(splits.test)

    def identity(self, examples: Sequence[Example], network: RecurrentNetwork) -> dict[str, Any]:
        sequences, targets = zip(*examples)
        return {"examples": zlib.crc32(np.concatenate(sequences).tobytes() + repr(targets).encode())}

    def initial_weights(self, network: RecurrentNetwork, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return network.initial_weights(rng)

    def model(self, network: RecurrentNetwork, ops: ArrayOps, details: dict[str, Any]) -> SequenceModel:
        return SequenceModel(network, ops, self.classes, self.input_scaling, self.target_scaling, details)

    def figures(self, model: SequenceModel, splits: Splits[Example]) -> dict[str, float]:
        figures = {}
        for role, examples in ("valid", splits.valid), ("test", splits.test):
            if examples:
                sequences, targets = zip(*examples)
                found = model.predict(sequences)
                if self.classes:
                    figures[f"{role}_accuracy"] = float(np.mean(found == np.array(targets)))
                else:
                    figures[f"{role}_mean_absolute_error"] = float(np.abs(found - targets).mean())
        return figures


@documented(EncoderSettings, OptimizerSettings, CheckpointSettings, OutputSettings, RunSettings)
def train_sequence_model(
    sequences: Numbers,
    targets: Numbers,
    output: FilePath | None = None,
    *,
    classes: bool,
    valid: Data | None = None,
    test: Data | None = None,
    preset: str = EncoderSettings.preset,
    cell: str | None = None,
    layers: int | None = None,
    hidden: int | None = None,
    dim: int | None = None,
    two_way: bool = EncoderSettings.two_way,
    dropout: float | None = None,
    batch_size: int | None = None,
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
    threads: int | None = None,
    seed: int = RunSettings.seed,
    device: str = RunSettings.device,
) -> SequenceModel:
    """Learns a target for each (time, features) array: one of some `classes`, or else a number or a row of them.

    `valid` and `test` are each a tuple of sequences and targets.
    """
    arguments, began = locals(), time.perf_counter()
    task = SequenceTask([(sequences, targets), valid, test], classes, EncoderSettings.take(arguments))
    return tasks.train(task, arguments, began).model
