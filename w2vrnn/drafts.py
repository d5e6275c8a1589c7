"""Writing any output file so that a crash, a full disk or Ctrl-C leaves the earlier one whole."""

import glob
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from w2vrnn.errors import W2vrnnError
from w2vrnn.progress import log

FilePath = str | os.PathLike[str]
ABANDONED_SECONDS = 600  # a draft untouched for this long was left by a process that was killed


class WriteError(W2vrnnError):
    """A file could not be written, and whatever had its name is unchanged."""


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
        backup = _keep_backup(target) if target.exists() and not overwrite else None
        try:
            os.replace(draft, target)
        except OSError:
            if backup:
                with suppress(OSError):
                    backup.unlink()
            raise
        if backup:
            log.info("Kept the earlier %s as %s", target, backup)
        _sync_folder(target.parent)


@contextmanager
def writing(path: FilePath, overwrite: bool = False) -> Iterator[BinaryIO]:
    """`replacing`, as an open file, which is compressed if the name ends in .gz, .bz2, .xz or .zst."""
    from xopen import xopen

    with replacing(path, overwrite) as draft, xopen(draft, "wb", format=compression(path), threads=0) as file:
        yield file


def compression(path: FilePath) -> Any:
    suffix = Path(path).suffix[1:].lower()
    return suffix if suffix in ("gz", "bz2", "xz", "zst") else None


def uncompressed_name(path: FilePath) -> Path:
    return Path(path).with_suffix("") if compression(path) else Path(path)


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    if target.exists() and not target.is_file():
        raise WriteError(f"Cannot write {target}: it is a folder or a device. Name a file.")
    prefix = f".{target.name[:60]}.w2vrnn-draft-"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target.parent, prefix)
        with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as folder:
            yield Path(folder, target.name)
    except OSError as error:
        cause = (
            "a file stands where its folder should be" if type(error) is FileExistsError else error.strerror or error
        )
        raise WriteError(f"Cannot write {target}: {cause}. Free the place, or choose another.") from error


def _remove_abandoned(folder: Path, prefix: str) -> None:
    for draft in folder.glob(glob.escape(prefix) + "*"):
        with suppress(OSError):
            if time.time() - max(path.stat().st_mtime for path in (draft, *draft.iterdir())) > ABANDONED_SECONDS:
                shutil.rmtree(draft)


def _sync_folder(folder: Path) -> None:
    """Makes a rename outlast a power cut."""
    with suppress(OSError):  # Windows opens no folders
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def unused_name(path: Path) -> Path:
    """`path`, or if that is taken, NAME.1.SUFFIX, NAME.2.SUFFIX and so on."""
    numbered = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in itertools.count(1))
    return next(name for name in itertools.chain([path], numbered) if not os.path.lexists(name))


def _keep_backup(target: Path) -> Path:
    """Gives the file a second, numbered name. It keeps the first, so there is no moment without it."""
    backup = unused_name(target)
    try:
        os.link(target, backup)
    except OSError:  # FAT and some network file systems have no links
        with _draft_beside(backup) as draft:
            os.replace(shutil.copy2(target, draft), backup)
    return backup
