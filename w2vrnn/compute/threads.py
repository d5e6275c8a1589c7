"""The one thread pool. Kernels release the GIL, so plain Python threads run them side by side."""

import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def share(total: int, part: int, parts: int) -> tuple[int, int]:
    """Where one of `parts` near-equal shares of range(total) starts and stops."""
    return total * part // parts, total * (part + 1) // parts


def _serve(jobs: "queue.SimpleQueue[tuple[Callable[[int], Any], int, Future[Any]]]") -> None:
    while True:
        work, part, future = jobs.get()
        try:
            future.set_result(work(part))
        except BaseException as error:
            future.set_exception(error)
        del work, future  # or an idle thread would keep the last job's arrays alive


class _Pool(threading.local):
    """Each calling thread has its own workers, because parts that meet at a barrier must all run at once."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.queues: list[queue.SimpleQueue[Any]] = []

    def workers(self, count: int) -> list["queue.SimpleQueue[Any]"]:
        if self.process != os.getpid():  # threads do not survive a fork
            self.process, self.queues = os.getpid(), []
        while len(self.queues) < count:
            self.queues.append(queue.SimpleQueue())
            threading.Thread(target=_serve, args=(self.queues[-1],), name="w2vrnn", daemon=True).start()
        return self.queues[:count]


_pool = _Pool()


def run_parts(work: Callable[[int], Result], parts: int, abort: Callable[[], None] = lambda: None) -> list[Result]:
    """Calls work(0) ... work(parts - 1) at the same time, the first on the calling thread, and waits for all.

    If the first part fails or is interrupted, `abort` must release any part that waits for it.
    """
    if parts == 1:
        return [work(0)]
    futures: list[Future[Result]] = []
    try:
        for part, jobs in enumerate(_pool.workers(parts - 1), 1):
            jobs.put((work, part, future := Future[Result]()))
            futures.append(future)
        return [work(0), *(future.result() for future in futures)]
    except BaseException:
        abort()
        for future in futures:
            future.exception()
        raise
