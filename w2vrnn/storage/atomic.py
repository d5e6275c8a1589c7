"""Writing any output file so that a crash, a full disk or Ctrl-C leaves the earlier one whole."""

import glob
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from w2vrnn.errors import W2vrnnError
from w2vrnn.progress import log
from w2vrnn.storage.paths import FilePath, compression, unused_name

ABANDONED_SECONDS = 600  # a temporary file untouched for this long was left by a process that was killed


class WriteError(W2vrnnError):
    """A file could not be written, and whatever had its name is unchanged."""


def check_writable(path: FilePath) -> None:
    """Fails now, before any long work, if `path` could not be written later."""
    with _temporary_beside(Path(path)):
        pass


@contextmanager
def replacing(path: FilePath, overwrite: bool = False) -> Iterator[Path]:
    """Yields a temporary file to write, which becomes `path` only if the block succeeds.

    A file already there is kept as a numbered backup, unless `overwrite` is set.
    """
    target = Path(path).resolve() if Path(path).is_symlink() else Path(path)
    with _temporary_beside(target) as temporary:
        temporary.touch()
        usual_mode = temporary.stat().st_mode
        yield temporary
        with open(temporary, "rb+") as file:
            os.fsync(file.fileno())
        temporary.chmod(target.stat().st_mode if target.exists() else usual_mode)
        backup = _keep_backup(target) if target.exists() and not overwrite else None
        try:
            os.replace(temporary, target)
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

    with replacing(path, overwrite) as temporary, xopen(temporary, "wb", format=compression(path), threads=0) as file:
        yield file


@contextmanager
def _temporary_beside(target: Path) -> Iterator[Path]:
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
    for temporary in folder.glob(glob.escape(prefix) + "*"):
        with suppress(OSError):
            if (
                time.time() - max(path.stat().st_mtime for path in (temporary, *temporary.iterdir()))
                > ABANDONED_SECONDS
            ):
                shutil.rmtree(temporary)


def _sync_folder(folder: Path) -> None:
    """Makes a rename outlast a power cut."""
    with suppress(OSError):  # Windows opens no folders
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _keep_backup(target: Path) -> Path:
    """Gives the file a second, numbered name. It keeps the first, so there is no moment without it."""
    backup = unused_name(target)
    try:
        os.link(target, backup)
    except OSError:  # FAT and some network file systems have no links
        with _temporary_beside(backup) as temporary:
            os.replace(shutil.copy2(target, temporary), backup)
    return backup
