"""The rules for a command's output: it is never an input, one run writes it at a time, and finished work is kept."""

import os
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.storage import atomic, model_file, tensor_file
from w2vrnn.storage.atomic import WriteError
from w2vrnn.storage.paths import FilePath, compression, unused_name

Input = FilePath | int | None
"""A path, "-" for standard input, or a descriptor."""

_existing: ContextVar[tuple[FilePath, ...]] = ContextVar("outputs", default=())


def checkpoint_path(output: FilePath) -> Path:
    return Path(f"{os.fspath(output)}.checkpoint")


def require_not_output(file: Input) -> None:
    """Readers call this too, since an iterator names its files only as they are read."""
    for output in _existing.get():
        with suppress(OSError, ValueError, AttributeError):  # a file that is missing is reported by its reader
            if file and os.path.samestat(os.stat(sys.stdin.fileno() if file == "-" else file), os.stat(output)):
                raise W2vrnnError(
                    f"{output} is an input of this command, so it cannot be its output too. "
                    "Name another file with `output`."
                )


@contextmanager
def _protected(paths: Iterable[FilePath], inputs: Iterable[Input]) -> Iterator[None]:
    """Refuses `inputs`, and any file read inside the block, that writing `paths` would replace."""
    token = _existing.set(tuple(path for path in paths if os.path.exists(path)))
    try:
        if _existing.get():
            for file in inputs:
                require_not_output(file)
        yield
    finally:
        _existing.reset(token)


def check_for_model(paths: Sequence[FilePath], model: object) -> None:
    """The rules for a short command that makes files from a `model`, which is a path or is open.

    An open model does not know its file, so then no model's file is replaced.
    """
    inputs: list[Input] = [model] if isinstance(model, str | os.PathLike) else []
    for path in paths:
        if not inputs and model_file.is_ours(path):
            raise W2vrnnError(
                f"{path} holds a model, which may be an input of this command. "
                "Name another file with `output`, or give `model` as a path."
            )
    with _protected(paths, inputs):
        for path in paths:
            with _locked(path) if _lock_path(path).exists() else nullcontext():
                pass


def unless_continued(init_from: FilePath | None, kind: str) -> Input:
    """A model or checkpoint may be continued in place. It counts as an input only if it is of another `kind`."""
    if not (init_from and tensor_file.is_tensor_file(init_from)):
        return init_from
    return None if model_file.open_file(init_from).kind in (kind, model_file.CHECKPOINT) else init_from


@contextmanager
def claimed(output: FilePath | None, inputs: Iterable[Input]) -> Iterator[None]:
    """Checks before any long work that `output` can be written, and keeps other runs from it during the block."""
    if not output:
        yield
        return
    with _protected([output, checkpoint_path(output)], inputs):
        atomic.check_writable(output)
        with _locked(output):
            yield


@contextmanager
def claimed_for_model(output: FilePath | None, inputs: Iterable[Input]) -> Iterator[None]:
    """`claimed`, for a command that makes a model. A name that promises another format would mislead other tools."""
    with claimed(output, inputs):
        if output and (compression(output) or Path(output).suffix.lower() in (".arpa", ".vec", ".onnx")):
            raise SettingsError(
                f"This command writes a .safetensors file. Name that with `output`, "
                f"and then make {output} with `w2vrnn export`."
            )
        yield


def _lock_path(output: FilePath) -> Path:
    target = Path(output).resolve()
    return target.with_name(f".{target.name[:50]}.{zlib.crc32(os.fsencode(target.name)):08x}.w2vrnn-lock")


@contextmanager
def _locked(output: FilePath) -> Iterator[None]:
    """The system holds the lock, so it ends with the process, however that ends."""
    import filelock

    path = _lock_path(output)
    lock = filelock.FileLock(path, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise W2vrnnError(
            f"Another run is writing {output}. Wait for it, or name another file with `output`."
        ) from None
    except OSError:  # some network file systems have no locks
        yield
        return
    try:
        yield
    finally:
        with suppress(OSError):  # on Windows, releasing removes it
            path.unlink()
        lock.release()


def save_finished(save: Callable[[FilePath, bool], None], output: FilePath, overwrite: bool) -> None:
    """Calls save(output, overwrite). If that fails, the work is kept beside `output`, or else in a temporary folder."""
    try:
        save(output, overwrite)
    except WriteError as error:
        for place in _other_places(Path(output)):
            with suppress(WriteError):
                save(place, False)
                raise W2vrnnError(f"{error} The finished work is kept as {place}.") from error
        raise


def _other_places(output: Path) -> Iterator[Path]:
    yield unused_name(output.with_stem(f"{output.stem}.new"))
    with suppress(OSError):
        folder = Path(tempfile.mkdtemp(prefix="w2vrnn-"))
        yield folder / output.name
        folder.rmdir()
