"""Classifying sequences of numbers, and predicting numbers from them."""

import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from w2vrnn import storage
from w2vrnn.checkpoints import Checkpoints
from w2vrnn.classifier.examples import Sequences
from w2vrnn.classifier.model import outputs
from w2vrnn.classifier.network import RecurrentNetwork
from w2vrnn.compute.arrays import ArrayOps
from w2vrnn.compute.backends import backend
from w2vrnn.drafts import FilePath
from w2vrnn.errors import W2vrnnError
from w2vrnn.nn.decoding import log_softmax
from w2vrnn.nn.examples import ExampleJob, complete, hold_out
from w2vrnn.nn.settings import Descent, Encoding
from w2vrnn.nn.training import Trainer
from w2vrnn.settings import CheckpointSettings, RunSettings, inherit, split_options

KIND = "sequences"
DEFAULTS = {"hidden": 32, "dropout": 0.0, "lr": 0.005, "weight_decay": 0.01, "batch_size": 32, "epochs": 10}


def _arrays(sequences: Sequence[ArrayLike], features: int | None = None) -> list[np.ndarray]:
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
    """Each column's mean, over its deviation."""
    deviations = values.std(axis=0)
    return np.stack([values.mean(axis=0), np.where(deviations > 0, deviations, 1)])


def _scaled(values: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    return ((values - scaling[0]) / scaling[1]).astype(np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class SequenceModel:
    """It has `classes`, or predicts numbers if that is empty. Inputs and numbers are standardised inside."""

    network: RecurrentNetwork
    ops: ArrayOps
    classes: list[Any]
    input_scaling: np.ndarray
    target_scaling: np.ndarray
    details: dict[str, Any]

    def __repr__(self) -> str:
        return f"<SequenceModel: {f'{len(self.classes):,} classes' if self.classes else 'numbers'}>"

    def _outputs(self, sequences: Sequence[ArrayLike]) -> np.ndarray:
        items = [_scaled(array, self.input_scaling) for array in _arrays(sequences, self.input_scaling.shape[1])]
        return outputs(self.network, self.ops, Sequences(items, np.zeros(len(items), np.int32))).astype(np.float64)

    def probabilities(self, sequences: Sequence[ArrayLike]) -> np.ndarray:
        """(sequences, classes)"""
        if not self.classes:
            raise W2vrnnError("This model predicts numbers, not classes. Call `predict`.")
        return np.exp(log_softmax(self._outputs(sequences)))

    def predict(self, sequences: Sequence[ArrayLike]) -> np.ndarray:
        """Each sequence's class or numbers, shaped as the targets were."""
        found = self._outputs(sequences)
        if self.classes:
            return np.array(self.classes)[found.argmax(axis=1)]
        return found.reshape(-1, *self.target_scaling.shape[1:]) * self.target_scaling[1] + self.target_scaling[0]

    def save(self, path: FilePath, overwrite: bool = False) -> None:
        tensors = {"input_scaling": self.input_scaling, "target_scaling": self.target_scaling}
        storage.save(
            path,
            KIND,
            {"classes": self.classes} | self.details,
            tensors | self.network.parameters.on_host(self.ops),
            overwrite,
        )


def _network(settings: Encoding, classes: list[Any], target_scaling: np.ndarray) -> RecurrentNetwork:
    return RecurrentNetwork(settings, 0, len(classes) or target_scaling[0].size, squared=not classes)


def load_sequence_model(path: FilePath, **options: Any) -> SequenceModel:
    """Options: `threads` and `device`."""
    ops = backend(split_options(options, RunSettings)[0], frozen=True)
    file = storage.load(path, KIND)
    settings = file.settings(Encoding)
    with file.reading():
        classes = file.metadata["classes"]
        target_scaling = file.finite("target_scaling", (2, *file.tensors["target_scaling"].shape[1:2]), np.float64)
    input_scaling = file.finite("input_scaling", (2, settings.dim), np.float64)
    if not (isinstance(classes, list) and target_scaling.size and input_scaling[1].all()):
        raise file.damaged("its classes or its scaling are malformed")
    network = _network(settings, classes, target_scaling)
    network.parameters.load(ops, file)
    return SequenceModel(network, ops, classes, input_scaling, target_scaling, file.details())


def train_sequence_model(
    sequences: Sequence[ArrayLike],
    targets: ArrayLike,
    output: FilePath | None = None,
    *,
    classes: bool,
    overwrite: bool = False,
    **options: Any,
) -> SequenceModel:
    """Learns a target for each (time, features) array: one of some `classes`, or else a number or a row of them.

    Options: `Encoding`, `Descent`, `CheckpointSettings` and `RunSettings`.
    """
    began = time.perf_counter()
    settings, descent, saving, run = split_options(options, Encoding, Descent, CheckpointSettings, RunSettings)
    checkpoints = Checkpoints(output, saving)
    arrays = _arrays(sequences)
    answers = np.asarray(targets, None if classes else np.float64)
    if (
        not 1 <= answers.ndim <= 2 - classes
        or not 0 < len(answers) == len(arrays)
        or (answers.dtype.kind == "f" and not np.isfinite(answers).all())
    ):
        raise W2vrnnError(
            f"There are {len(arrays):,} sequences and targets of shape {answers.shape}. "
            "Each needs one target, and no NaN."
        )
    rows = hold_out(len(arrays), run.seed)
    scaling = _scaling(np.concatenate([arrays[row] for row in rows[0]]))
    target_scaling = np.ones(2)
    if classes:
        names, places = np.unique(answers, return_inverse=True)
        labels, answers = names.tolist(), places.astype(np.int32)
    else:
        labels, target_scaling = [], _scaling(answers[rows[0]])
        answers = _scaled(answers, target_scaling).reshape(len(arrays), -1)
    train, valid = (Sequences([_scaled(arrays[row], scaling) for row in each], answers[each]) for each in rows)

    settings, descent = complete(
        inherit(settings, {"dim": scaling.shape[1]}, "The data"), descent, DEFAULTS, len(rows[0])
    )
    network = _network(settings, labels, target_scaling)
    described = vars(settings) | vars(descent)
    job = ExampleJob(network, train, valid, settings.batch_size, descent.precision, run)
    job.hopeless_loss = 1e12  # an outlier's squared error can be huge
    identity = {
        "examples": zlib.crc32(np.concatenate(arrays).tobytes() + answers.tobytes()),
        "seed": run.seed,
    } | described
    record = Trainer(job, descent, checkpoints, began).fit(
        identity, lambda: network.initial_weights(np.random.default_rng(run.seed))
    )
    model = SequenceModel(
        network,
        backend(run, frozen=True),
        labels,
        scaling,
        target_scaling,
        {"settings": described, "history": record.history},
    )
    checkpoints.finish(model.save, overwrite)
    return model
