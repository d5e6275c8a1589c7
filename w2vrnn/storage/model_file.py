"""The model file: one safetensors file that describes itself."""

import dataclasses
import json
import math
import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from w2vrnn.errors import W2vrnnError
from w2vrnn.settings import Settings
from w2vrnn.storage.atomic import replacing
from w2vrnn.storage.paths import FilePath

FORMAT_VERSION = 2
METADATA_KEY = "w2vrnn"
DTYPES = {"F32": "<f4", "F64": "<f8", "I32": "<i4", "I64": "<i8", "U8": "u1", "U32": "<u4", "U64": "<u8"}

Saved = TypeVar("Saved", bound=Settings)


@dataclass(frozen=True)
class ModelFile:
    """`tensors` are read-only views of the file."""

    path: Path
    kind: str
    metadata: dict[str, Any]
    tensors: dict[str, np.ndarray]

    def tensor(self, name: str, shape: tuple[int | None, ...], dtype: type = np.float32) -> np.ndarray:
        """A tensor that is safe to hand to a kernel. None in `shape` stands for any size."""
        array = self.tensors.get(name)
        if (
            array is None
            or array.dtype != dtype
            or array.ndim != len(shape)
            or any(wanted not in (None, found) for wanted, found in zip(shape, array.shape))
        ):
            raise self.damaged(f"its tensor {name!r} is missing or does not fit its settings")
        return array

    def finite(
        self, name: str, shape: tuple[int | None, ...], dtype: type = np.float32, largest: float = math.inf
    ) -> np.ndarray:
        """`tensor`, after reading all its values."""
        array = self.tensor(name, shape, dtype)
        if not (array.min(initial=0) > -largest and array.max(initial=0) < largest):
            raise self.damaged(f"its tensor {name!r} holds numbers that are huge or not finite")
        return array

    def weights(self, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
        """Values so moderate that no sum of their products overflows."""
        return self.finite(name, shape, largest=1e9)

    def amount(self, name: str, kind: type = int) -> Any:
        """A number in the metadata that cannot be negative."""
        value = self.metadata.get(name)
        if type(value) not in (int, kind) or not 0 <= value < 2**62:  # type: ignore[operator]
            raise self.damaged(f"its {name} is missing or out of range")
        return value

    def history(self, key: str) -> list[dict[str, float]]:
        """Entries of numbers, each of which has `key`."""
        entries = self.metadata.get("history", [])
        if not all(key in entry and all(type(value) in (int, float) for value in entry.values()) for entry in entries):
            raise self.damaged("its history is incomplete")
        return list(entries)

    def settings(self, kind: type[Saved], optional: tuple[str, ...] = ()) -> Saved:
        with self.reading():
            values = {field.name: self.metadata["settings"][field.name] for field in dataclasses.fields(kind)}
            if any(value is None and name not in optional for name, value in values.items()):
                raise self.damaged("its settings are incomplete")
            return kind(**values)

    def details(self) -> dict[str, Any]:
        """How the model was trained."""
        return {key: self.metadata[key] for key in ("settings", "training", "history") if key in self.metadata}

    def damaged(self, cause: str) -> W2vrnnError:
        return W2vrnnError(f"{self.path} is damaged: {cause}. Restore a copy, or train it again.")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Reports metadata that is missing or of the wrong form as damage."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise self.damaged(f"its description is incomplete ({error})") from error


def require_path(model: Any) -> FilePath:
    if not isinstance(model, str | os.PathLike):
        hint = " Pass its .model." * hasattr(model, "model")
        raise W2vrnnError(f"This needs a model's path, or a model of another kind than {type(model).__name__}.{hint}")
    return model


def is_model_file(path: FilePath) -> bool:
    """Whether the file starts as a safetensors file does: a 64-bit length, then JSON. A pipe is left unread."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def is_ours(path: FilePath) -> bool:
    """Whether it is a w2vrnn model that opens."""
    try:
        return bool(load(path))
    except W2vrnnError:
        return False


def missing(path: FilePath, what: str) -> W2vrnnError:
    others = sorted(str(each) for each in Path(path).parent.glob("*.safetensors") if not each.stem[-1:].isdecimal())
    choice = f" Models beside it: {', '.join(others[:6])}." if others else ""
    return W2vrnnError(f"There is no {what} at {path}. Train one first, or name another file with -m.{choice}")


def load(path: FilePath, *kinds: str, mapped: bool = True) -> ModelFile:
    """Opens a model of one of `kinds`, or of any kind if none is given. Windows cannot replace a `mapped` file."""
    path = Path(require_path(path))
    if not path.is_file():
        raise missing(path, "model")
    if not is_model_file(path):
        raise W2vrnnError(f"{path} is not a w2vrnn model: it is no safetensors file.")
    try:
        with safetensors.safe_open(path, "numpy") as checked:
            metadata = json.loads((checked.metadata() or {})[METADATA_KEY])
        version = int(metadata.pop("format_version"))
        kind = str(metadata.pop("kind"))
    except safetensors.SafetensorError as error:
        raise W2vrnnError(f"{path} is truncated or damaged ({error}). Copy or train it again.") from error
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise W2vrnnError(f"{path} is a safetensors file, but not a w2vrnn model.") from error
    if version > FORMAT_VERSION:
        raise W2vrnnError(f"{path} has format {version}, newer than this w2vrnn's {FORMAT_VERSION}. Upgrade w2vrnn.")
    if kinds and kind not in kinds:
        raise W2vrnnError(f"{path} holds a model of kind {kind!r}, and this needs {' or '.join(map(repr, kinds))}.")
    file = ModelFile(path, kind, metadata, {})
    with file.reading():
        file.tensors.update(_tensors(path, mapped))
        parts = [metadata.get("settings", {}), metadata.get("training", {}), *metadata.get("history", [])]
        if version < 1 or not all(isinstance(part, dict) for part in parts):
            raise file.damaged("its description is malformed")
        for older in range(version, FORMAT_VERSION):
            MIGRATIONS[older](metadata)
    return file


def _keep_first_word_rules(metadata: dict[str, Any]) -> None:
    """Format 1 knew one way to split words, and so did not name it. A seq2seq model has a second tokeniser."""
    for part in metadata, metadata.get("source", {}):
        if "tokenizer" in part:
            part["word_rules"] = 1


MIGRATIONS = {1: _keep_first_word_rules}
"""Each changes the metadata of its format into that of the next."""


def _tensors(path: Path, mapped: bool) -> dict[str, np.ndarray]:
    """safetensors copies what it reads, so the tensors are mapped by the offsets in the header that it checked."""
    with open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else file.read()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.frombuffer(
            data, DTYPES[entry["dtype"]], math.prod(entry["shape"]), start + entry["data_offsets"][0]
        ).reshape(entry["shape"])
        for name, entry in json.loads(data[8:start]).items()
        if name != "__metadata__" and entry["dtype"] in DTYPES
    }


def save(
    path: FilePath, kind: str, metadata: Mapping[str, Any], tensors: Mapping[str, np.ndarray], overwrite: bool = False
) -> None:
    description = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **metadata})
    save_tensors(path, {METADATA_KEY: description}, tensors, overwrite)


def save_tensors(path: FilePath, header: dict[str, str], tensors: Mapping[str, np.ndarray], overwrite: bool) -> None:
    # safetensors writes a strided array's memory as it lies, without a word.
    contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    with replacing(path, overwrite) as temporary:
        try:
            safetensors.numpy.save_file(contiguous, temporary, header)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
