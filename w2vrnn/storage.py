"""The model file: one safetensors file that describes itself. Also the safe writing of any output file."""

import dataclasses
import itertools
import json
import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from w2vrnn.errors import W2vrnnError
from w2vrnn.progress import log
from w2vrnn.settings import Settings

FORMAT_VERSION = 1
METADATA_KEY = "w2vrnn"
DTYPES = {"F32": "<f4", "F64": "<f8", "I32": "<i4", "I64": "<i8", "U8": "u1", "U32": "<u4", "U64": "<u8"}

FilePath = str | os.PathLike[str]
Saved = TypeVar("Saved", bound=Settings)


@dataclass(frozen=True)
class ModelFile:
    """`tensors` are read-only views of the mapped file."""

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
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise self.damaged(f"its description is incomplete ({error})") from error


def is_model_file(path: FilePath) -> bool:
    """Whether the file starts as a safetensors file does: a 64-bit length, then JSON."""
    with open(path, "rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def load(path: FilePath, *kinds: str) -> ModelFile:
    """Opens a model of one of `kinds`, or of any kind if none is given."""
    path = Path(path)
    if not path.is_file():
        raise W2vrnnError(f"There is no model at {path}. Train one first, or name another file.")
    if not is_model_file(path):
        raise W2vrnnError(f"{path} is not a w2vrnn model: it is no safetensors file.")
    try:
        with safetensors.safe_open(path, "numpy") as checked:
            metadata = json.loads((checked.metadata() or {})[METADATA_KEY])
        version, kind = int(metadata.pop("format_version")), str(metadata.pop("kind"))
    except safetensors.SafetensorError as error:
        raise W2vrnnError(f"{path} is truncated or damaged ({error}). Copy or train it again.") from error
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        raise W2vrnnError(f"{path} is a safetensors file, but not a w2vrnn model.") from error
    if version > FORMAT_VERSION:
        raise W2vrnnError(f"{path} has format {version}, newer than this w2vrnn's {FORMAT_VERSION}. Upgrade w2vrnn.")
    if kinds and kind not in kinds:
        raise W2vrnnError(f"{path} holds a model of kind {kind!r}, and this needs {' or '.join(map(repr, kinds))}.")
    return ModelFile(path, kind, metadata, _map_tensors(path))


def _map_tensors(path: Path) -> dict[str, np.ndarray]:
    """safetensors copies what it reads, so the tensors are mapped by the offsets in the header that it checked."""
    with open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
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
    with replacing(path, overwrite) as draft:
        try:
            safetensors.numpy.save_file(contiguous, draft, header)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error


def check_writable(path: FilePath) -> None:
    """Fails now, before any long work, if `path` could not be written later."""
    with _draft_beside(Path(path)):
        pass


@contextmanager
def replacing(path: FilePath, overwrite: bool = False) -> Iterator[Path]:
    """Yields a draft to write, which becomes `path` only if the block succeeds.

    A file already there is kept as a numbered backup, unless `overwrite` is set.
    """
    target = Path(path).resolve() if Path(path).is_symlink() else Path(path)
    with _draft_beside(target) as draft:
        draft.touch()
        usual_mode = draft.stat().st_mode
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(target.stat().st_mode if target.exists() else usual_mode)
        if target.exists() and not overwrite:
            keep_backup(target)
        os.replace(draft, target)


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    if target.exists() and not target.is_file():
        raise W2vrnnError(f"Cannot write {target}: it is a folder or a device. Name a file.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".w2vrnn-", dir=target.parent) as folder:
            yield Path(folder, target.name)
    except OSError as error:
        raise W2vrnnError(
            f"Cannot write {target}: {error.strerror or error}. Free space, or choose another place."
        ) from error


def keep_backup(target: Path) -> None:
    """Gives the file a second, numbered name. It keeps the first, so there is no moment without it."""
    names = (target.with_name(f"{target.stem}.{number}{target.suffix}") for number in itertools.count(1))
    backup = next(name for name in names if not os.path.lexists(name))
    try:
        os.link(target, backup)
    except OSError:  # FAT and some network file systems have no links
        shutil.copy2(target, backup)
    log.info("Kept the earlier %s as %s", target, backup)
