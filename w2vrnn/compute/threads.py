"""The one thread pool. Kernels release the GIL, so plain Python threads run them side by side."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

MOST_PENDING = 10  # items made ahead, so that a slow start on the first holds nothing up
PATIENCE_SECONDS = 5


@cache
def available_cores(physical: bool = True) -> int:
    """Within the process's affinity and its container's quota."""
    import loky

    return int(loky.cpu_count(only_physical_cores=physical))


def thread_count(asked: int | None) -> int:
    """Threads that wait for each other lose much when they must share a CPU, so there are never more than CPUs."""
    if asked is None:
        return available_cores()
    return 1 if asked == 1 else min(asked, available_cores(physical=False))


class _Local(threading.local):
    def __reduce__(self) -> tuple[Any, ...]:
        return _Local, ()


class per_thread[Result]:
    """Like `cached_property`, but each thread has its own value, and a pickle or a deep copy starts with none."""

    def __init__(self, make: Callable[[Any], Result]) -> None:
        self.make, self.key = make, f"{make.__name__} per thread"

    def __get__(self, owner: Any, kind: type | None = None) -> Result:
        if owner is None:  # looked up on the class
            return self  # type: ignore[return-value]
        local = vars(owner).get(self.key) or vars(owner).setdefault(self.key, _Local())
        if not hasattr(local, "value"):
            local.value = self.make(owner)
        value: Result = local.value
        return value


class _BlasLimit:
    """The limit is the whole process's, so of several threads the first sets it and the last lifts it."""

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.limit: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        from threadpoolctl import threadpool_limits

        with self.lock:
            if not self.users:
                self.limit = threadpool_limits(1)
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.limit.restore_original_limits()


one_blas_thread = _BlasLimit()
"""A block in which NumPy's small products do not fight our threads."""


def share(total: int, part: int, parts: int) -> tuple[int, int]:
    """Where one of `parts` near-equal shares of range(total) starts and stops."""
    return total * part // parts, total * (part + 1) // parts


class _Worker:
    """A thread that runs one part at a time. Bare locks hand over several times faster than queues and futures."""

    def __init__(self) -> None:
        self.wake, self.finished = threading.Lock(), threading.Lock()
        self.wake.acquire()
        self.finished.acquire()
        self.job: Any = None
        self.result: Any = None
        self.error: BaseException | None = None
        threading.Thread(target=self._serve, name="w2vrnn", daemon=True).start()

    def _serve(self) -> None:
        while self.wake.acquire():
            try:
                self.result = self.job[0](self.job[1])
            except BaseException as error:
                self.error = error
            self.job = None
            self.finished.release()


_idle: list[_Worker] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # threads do not survive a fork


def _hire() -> _Worker:
    try:
        return _idle.pop()
    except IndexError:
        return _Worker()


def run_parts[Result](
    work: Callable[[int], Result], parts: int, abort: Callable[[], None] = lambda: None
) -> list[Result]:
    """Calls work(0) ... work(parts - 1) at the same time, the first on the calling thread, and waits for all.

    If a part fails or is interrupted, `abort` must release any part that waits for it.
    """
    if parts == 1:
        return [work(0)]
    workers = [_hire() for _ in range(parts - 1)]
    try:
        for part, worker in enumerate(workers, 1):
            worker.job = work, part
            worker.wake.release()
        results = [work(0)]
        for worker in workers:
            worker.finished.acquire()
            if worker.error:
                raise worker.error
            results.append(worker.result)
    except BaseException:
        abort()
        # Ctrl-C can land between any two lines above, so these workers are in no known state, and are not used again.
        deadline = time.perf_counter() + PATIENCE_SECONDS
        while any(worker.job for worker in workers) and time.perf_counter() < deadline:
            time.sleep(0.001)
        raise
    _idle.extend(reversed(workers))  # the same threads get the same parts, whose data their caches hold
    return results


def one_step_behind[Item, Result](
    work: Callable[[Item], Result], items: Iterable[tuple[Item, bool]]
) -> Iterator[Result]:
    """work(item) for each item, in order. Another thread works on one while this thread makes the next.

    Each item comes with whether the next is at hand. If it is not, as on a pipe, the result does not wait for it.
    """
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(1, "w2vrnn") as pool:
        pending: deque[Future[Result]] = deque()
        failure = None
        iterator = iter(items)
        while True:
            try:
                item, is_followed = next(iterator)
            except StopIteration:
                break
            except Exception as error:  # the results before it still come first
                failure = error
                break
            if is_followed or pending:
                pending.append(pool.submit(work, item))
            else:
                yield work(item)
            while len(pending) > (MOST_PENDING if is_followed else 0):
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
        if failure:
            raise failure
