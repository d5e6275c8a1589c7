"""The processes of a training run: one by itself, or several that MPI joins."""

import dataclasses
import functools
import logging
import operator
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from w2vrnn import progress
from w2vrnn.compute.threads import thread_count
from w2vrnn.errors import SettingsError, W2vrnnError, exit_code, import_extra
from w2vrnn.progress import log
from w2vrnn.settings import RunSettings

MESSAGE = 1 << 24  # elements: many MPI libraries count in 32 bits, and copy what they sum
FIRST_RANKS_HEAD_START = 2  # seconds; an error that all ranks meet is then reported once


class Ranks:
    """One process by itself. Where there are several, all must make the same calls in the same order."""

    rank, size = 0, 1
    summed_bytes = 0
    """The size of all arrays given to `add_up` so far."""

    def gather[Value](self, value: Value) -> list[Value]:
        """Every rank's small Python value."""
        return [value]

    def total(self, value: Any) -> Any:
        return functools.reduce(operator.add, self.gather(value))

    def add_up(self, array: np.ndarray) -> None:
        """Replaces a contiguous array by its sum over the ranks."""

    def broadcast(self, array: np.ndarray) -> None:
        """Gives a contiguous array the first rank's values."""

    def fitted(self, run: RunSettings) -> RunSettings:
        """The settings for this rank."""
        return run

    def figures(self, tokens: int) -> dict[str, float]:
        """What a run that has trained on `tokens` reports about its ranks."""
        return {"ranks": self.size, "bytes_per_token": self.summed_bytes / max(tokens, 1)} if self.size > 1 else {}


ALONE = Ranks()


class MpiRanks(Ranks):
    def __init__(self) -> None:
        try:
            self.mpi = import_extra("mpi4py.MPI", "`distributed`")
        except RuntimeError as error:
            raise W2vrnnError(
                "`distributed` needs an MPI library. Load your cluster's, or install one with: pip install mpich"
            ) from error
        self.world = self.mpi.COMM_WORLD
        self.rank, self.size = self.world.rank, self.world.size

    def gather[Value](self, value: Value) -> list[Value]:
        return list(self.world.allgather(value))

    def add_up(self, array: np.ndarray) -> None:
        self.summed_bytes += array.nbytes
        for part in _messages(array):
            self.world.Allreduce(self.mpi.IN_PLACE, part)

    def broadcast(self, array: np.ndarray) -> None:
        for part in _messages(array):
            self.world.Bcast(part)

    def fitted(self, run: RunSettings) -> RunSettings:
        """Ranks that may use the same cores divide them."""
        if run.device != "cpu":
            raise SettingsError("`distributed` trains on CPUs. Leave out `device`.")
        place = platform.node(), os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        threads = max(thread_count(None) // self.gather(place).count(place), 1)
        return dataclasses.replace(run, threads=run.threads or threads)

    def abort(self, error: BaseException) -> NoReturn:
        """Ends every rank, since the others would wait for this one for ever."""
        if self.rank:
            time.sleep(FIRST_RANKS_HEAD_START)
        if isinstance(error, KeyboardInterrupt):
            log.warning("%s", str(error) or "Stopped.")
        else:
            foreseen = isinstance(error, W2vrnnError | OSError | MemoryError)
            log.error("Rank %d on %s: %s", self.rank, platform.node(), error, exc_info=not foreseen)
        self.world.Abort(exit_code(error))
        os._exit(exit_code(error))  # under some launchers it returns


def _messages(array: np.ndarray) -> Iterator[np.ndarray]:
    flat = array.reshape(-1)
    return (flat[start : start + MESSAGE] for start in range(0, len(flat), MESSAGE))


@contextmanager
def joined(distributed: bool) -> Iterator[Ranks]:
    """Inside the block only the first rank reports, and a rank that fails ends them all."""
    ranks = MpiRanks() if distributed else ALONE
    if not isinstance(ranks, MpiRanks) or ranks.size == 1:
        if distributed:
            log.warning("There is one rank. For more, start this with the mpiexec of the MPI library that mpi4py uses.")
        yield ALONE
        return

    def audible(record: logging.LogRecord) -> bool:
        return ranks.rank == 0 or record.levelno >= logging.ERROR

    log.addFilter(audible)
    try:
        with progress.listening(progress.Task if ranks.rank else progress.listener()):
            log.info("Training on %d ranks.", ranks.size)
            yield ranks
            ranks.gather(None)  # none leaves while another may yet fail
    except BaseException as error:
        ranks.abort(error)
    finally:
        log.removeFilter(audible)
