"""A trainer with no corpus learns bundled data. It must not do so while the user's text waits on standard input."""

import os
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from w2vrnn import progress

MOMENT_SECONDS, PATIENCE_SECONDS = 0.5, 10


def _in_pipeline() -> bool:
    """Whether standard input is another command's output, as opposed to a pipe that a parent process keeps open.

    Linux lists each process's output. Elsewhere, a typed pipeline shows by having its first command's process group.
    """
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            pipe = os.fstat(sys.stdin.fileno())
            if stat.S_ISFIFO(pipe.st_mode) and os.path.samestat((process / "fd/1").stat(), pipe):
                return True
    return hasattr(os, "getpgid") and os.getpgid(0) not in (os.getpid(), os.getpgid(os.getppid()))


@contextmanager
def unused(applies: bool) -> Iterator[None]:
    """Refuses to go on once standard input holds anything, before the block or during it.

    A pipe that stays open may be slow, or idle, as those of editors and CI runners are. A pipeline is waited
    for; any other pipe, only for a while.
    """
    if not applies or sys.stdin is None or sys.stdin.isatty():
        yield
        return
    stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)  # a buffer's lock would hold up the process's end
    has_text = threading.Event()

    def watch() -> None:
        with suppress(OSError, ValueError):
            if stream.read(1):
                has_text.set()

    def check() -> None:
        if has_text.is_set():
            name = click.get_current_context().info_name
            raise click.UsageError(f"There is text on standard input. To use it, add -, as in: w2vrnn {name} -")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    watcher.join(MOMENT_SECONDS)
    if watcher.is_alive():
        progress.log.info("Waiting for standard input, since no file was given. --dataset skips this.")
        watcher.join(None if _in_pipeline() else PATIENCE_SECONDS)
    check()
    with progress.before_each_report(check):
        yield
