"""The model file: one safetensors file that describes itself, and carries checksums."""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import xxhash

from w2vrnn.errors import W2vrnnError
from w2vrnn.storage import tensor_file
from w2vrnn.storage.migrations import FORMAT_VERSION, MIGRATIONS
from w2vrnn.storage.paths import FilePath

if TYPE_CHECKING:
    from w2vrnn.config import Config

METADATA_KEY = "w2vrnn"
CHECKSUM_KEY = ', "checksum": '  # the description's last key, whose value is the checksum of the text before it
CHECKPOINT = "checkpoint"
QUANTIZED = "quantized"  # the key under which such a model says how

Stored = tuple[dict[str, Any], dict[str, np.ndarray]]
"""Metadata and tensors."""


class Model(ABC):
    """A model never changes. Threads may share it, and it can be copied and pickled."""

    kind: ClassVar[str]

    @abstractmethod
    def stored(self) -> Stored:
        """What its file holds."""

    def save(self, path: FilePath, overwrite: bool = False) -> None:
        """Writes a file for `w2vrnn.load`. One that is already there is kept as a backup, unless `overwrite` is set."""
        save(path, self.kind, *self.stored(), overwrite)


def damaged(path: FilePath, cause: str) -> W2vrnnError:
    return W2vrnnError(f"{path} is damaged: {cause}. Restore a copy, or train it again.")


@dataclass(frozen=True)
class Tensor:
    """A read-only view of a file. Format 1 has no checksums."""

    path: Path
    name: str
    unverified: np.ndarray
    checksum: str | None

    def verified(self) -> np.ndarray:
        if self.checksum is not None and tensor_file.checksum(self.unverified) != self.checksum:
            raise damaged(self.path, f"its tensor {self.name!r} does not match its checksum")
        return self.unverified


@dataclass(frozen=True)
class ModelFile:
    path: Path
    kind: str
    metadata: dict[str, Any]
    entries: dict[str, Tensor]

    def tensors(self) -> dict[str, np.ndarray]:
        """Reads and verifies them all."""
        return {name: entry.verified() for name, entry in self.entries.items()}

    def entry(self, name: str, shape: tuple[int | None, ...], dtype: type = np.float32) -> Tensor:
        """A tensor that is safe to hand to a kernel, still unread. None in `shape` stands for any size."""
        array = self.entries[name].unverified if name in self.entries else None
        if (
            array is None
            or array.dtype != dtype
            or array.ndim != len(shape)
            or any(wanted not in (None, found) for wanted, found in zip(shape, array.shape))
        ):
            raise self.damaged(f"its tensor {name!r} is missing or does not fit its config")
        return self.entries[name]

    def tensor(self, name: str, shape: tuple[int | None, ...], dtype: type = np.float32) -> np.ndarray:
        return self.entry(name, shape, dtype).verified()

    def finite(
        self, name: str, shape: tuple[int | None, ...], dtype: type = np.float32, largest: float = math.inf
    ) -> np.ndarray:
        array = self.tensor(name, shape, dtype)
        if not (array.min(initial=0) > -largest and array.max(initial=0) < largest):
            raise self.damaged(f"its tensor {name!r} holds numbers that are huge or not finite")
        return array

    def weights(self, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
        """Values so moderate that no sum of their products overflows."""
        return self.finite(name, shape, largest=1e9)

    def part(self, name: str) -> "ModelFile":
        """What `nested` put under that name."""
        with self.reading():
            metadata = dict(self.metadata[name])
        entries = {key.partition(".")[2]: each for key, each in self.entries.items() if key.startswith(f"{name}.")}
        return ModelFile(self.path, str(metadata.pop("kind", self.kind)), metadata, entries)

    def config[SomeConfig: Config](self, kind: type[SomeConfig]) -> SomeConfig:
        """Keys that the file lacks take their defaults. One that this version lacks might change the answers."""
        with self.reading():
            if unknown := sorted(self.metadata["config"].keys() - set(kind.__struct_fields__)):
                raise W2vrnnError(f"{self.path} uses {unknown[0]!r}, which this w2vrnn does not have. Upgrade w2vrnn.")
            return kind.take(self.metadata["config"])

    def details(self) -> dict[str, Any]:
        """The record of how the model was made. No answer depends on it."""
        keys = "settings", "training", "history", QUANTIZED
        return {key: self.metadata[key] for key in keys if key in self.metadata}

    def damaged(self, cause: str) -> W2vrnnError:
        return damaged(self.path, cause)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Reports metadata that is missing or of the wrong form as damage."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise self.damaged(f"its description is incomplete ({error})") from error


def nested(name: str, inner: Stored, outer: Stored) -> Stored:
    return outer[0] | {name: inner[0]}, outer[1] | {f"{name}.{key}": array for key, array in inner[1].items()}


def require_path(model: Any) -> FilePath:
    if not isinstance(model, str | os.PathLike):
        hint = " Pass its .model." if hasattr(model, "model") else ""
        raise W2vrnnError(f"This needs a model's path, or a model of another kind than {type(model).__name__}.{hint}")
    return model


def is_ours(path: FilePath) -> bool:
    """Whether it is a w2vrnn model or checkpoint that opens."""
    try:
        return bool(open_file(path))
    except W2vrnnError:
        return False


def missing(path: FilePath, what: str) -> W2vrnnError:
    others = sorted(str(each) for each in Path(path).parent.glob("*.safetensors") if not each.stem[-1:].isdecimal())
    choice = f" Models beside it: {', '.join(others[:6])}." if others else ""
    return W2vrnnError(f"There is no {what} at {path}. Train one first, or name another file.{choice}")


def load(path: FilePath, *kinds: str) -> ModelFile:
    """Opens a model of one of `kinds`, or of any kind if none is given. Of a checkpoint, it opens the model inside."""
    file = open_file(path)
    if file.kind == CHECKPOINT:
        if "model" not in file.metadata:
            raise W2vrnnError(
                f"{path} is a checkpoint of release 0.1, which holds no vocabulary. To make a model of it, "
                "repeat its run with `resume=True`."
            )
        file = file.part("model")
    if kinds and file.kind not in kinds:
        wanted = " or ".join(map(repr, kinds))
        raise W2vrnnError(f"{path} holds a model of kind {file.kind!r}, and this needs {wanted}.")
    return file


def open_file(path: FilePath, mapped: bool = True) -> ModelFile:
    """A model or a checkpoint, migrated to the present format. Windows cannot replace a file that is `mapped`."""
    path = Path(require_path(path))
    if not path.is_file():
        raise missing(path, "model")
    if not tensor_file.is_tensor_file(path):
        raise W2vrnnError(f"{path} is not a w2vrnn model: it is no safetensors file.")
    version, kind, metadata = _description(path)
    file = ModelFile(path, kind, metadata, {})
    with file.reading():
        tensors = tensor_file.read_tensors(path, mapped)
        checksums = metadata.pop("checksums") if version > 1 else dict.fromkeys(tensors)
        if strays := sorted(tensors.keys() ^ checksums.keys()):
            raise file.damaged(f"its tensors and its checksums disagree about {strays[0]!r}")
        file.entries.update({name: Tensor(path, name, array, checksums[name]) for name, array in tensors.items()})
        parts = [metadata.get("settings", {}), metadata.get("training", {}), *metadata.get("history", [])]
        if version < 1 or not all(isinstance(part, dict) for part in parts):
            raise file.damaged("its description is malformed")
        for older in range(version, FORMAT_VERSION):
            MIGRATIONS[older](kind, metadata)
    return file


def _description(path: Path) -> tuple[int, str, dict[str, Any]]:
    """The format's version, the kind, and the rest."""
    try:
        text = tensor_file.read_header(path)[METADATA_KEY]
        metadata = json.loads(text)
        version, kind = int(metadata.pop("format_version")), str(metadata.pop("kind"))
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise W2vrnnError(f"{path} is a safetensors file, but not a w2vrnn model, or a damaged one.") from error
    if version > FORMAT_VERSION:
        raise W2vrnnError(f"{path} has format {version}, newer than this w2vrnn's {FORMAT_VERSION}. Upgrade w2vrnn.")
    checksum = metadata.pop("checksum", None)
    if (checksum or version > 1) and checksum != xxhash.xxh3_64_hexdigest(text.rpartition(CHECKSUM_KEY)[0].encode()):
        raise damaged(path, "its description does not match its checksum")
    return version, kind, metadata


def _header(kind: str, metadata: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> dict[str, str]:
    checksums = {name: tensor_file.checksum(array) for name, array in tensors.items()}
    text = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **metadata, "checksums": checksums})
    text = text.removesuffix("}")
    return {METADATA_KEY: f'{text}{CHECKSUM_KEY}"{xxhash.xxh3_64_hexdigest(text.encode())}"}}'}


def size(kind: str, metadata: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> int:
    """The bytes that `save` would write."""
    tensors = tensor_file.contiguous(tensors)
    return tensor_file.size(_header(kind, metadata, tensors), tensors)


def save(
    path: FilePath, kind: str, metadata: Mapping[str, Any], tensors: Mapping[str, np.ndarray], overwrite: bool = False
) -> None:
    tensors = tensor_file.contiguous(tensors)
    tensor_file.write(path, _header(kind, metadata, tensors), tensors, overwrite)
