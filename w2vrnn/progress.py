"""How the silent library tells a listener what it is doing, and how long work is stopped safely.

Notes go to the `w2vrnn` logger, and progress to the listener that `listening` installs.
"""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from w2vrnn.errors import Interrupted

log = logging.getLogger("w2vrnn")


class Task:
    """A piece of long work. This one tells nobody; a listener subclasses it."""

    def __init__(self, name: str, total: float | None, unit: str, done: float) -> None:
        self.name, self.total, self.unit, self.done = name, total, unit, done

    def advance(self, amount: float, **figures: float) -> None:
        """`amount` more units are done; `figures`, such as the loss, are current values to show."""
        self.done += amount

    def close(self) -> None:
        """The work has ended, finished or not."""


Listener = Callable[[str, float | None, str, float], Task]
_listener: ContextVar[Listener] = ContextVar("listener", default=Task)
listener = _listener.get


@contextmanager
def listening(new: Listener) -> Iterator[None]:
    token = _listener.set(new)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def before_each_report(check: Callable[[], None]) -> Iterator[None]:
    """Inside the block, `check` can end any long work by raising an error."""
    inner = listener()

    class Checked(Task):
        def __init__(self, name: str, total: float | None, unit: str, done: float) -> None:
            super().__init__(name, total, unit, done)
            self.shown = inner(name, total, unit, done)

        def advance(self, amount: float, **figures: float) -> None:
            check()
            self.done, self.shown.total = self.done + amount, self.total
            self.shown.advance(amount, **figures)

        def close(self) -> None:
            self.shown.close()

    with listening(Checked):
        yield


@contextmanager
def task(name: str, total: float | None, unit: str, done: float = 0) -> Iterator[Task]:
    current = listener()(name, total, unit, done)
    try:
        yield current
    finally:
        current.close()


def ending_signals() -> list[int]:
    """SIGTERM, and the SIGHUP of a terminal that closes, unless nohup has turned that off."""
    hangs_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGHUP] if hangs_up else [signal.SIGTERM]


class StopRequest:
    """True once Ctrl-C or an ending signal has arrived."""

    signal_number = 0

    def __bool__(self) -> bool:
        return self.signal_number != 0

    def error(self, message: str) -> Interrupted:
        return Interrupted(message, self.signal_number or signal.SIGINT)


@contextmanager
def deferred_stop(message: str = "Stopped.") -> Iterator[StopRequest]:
    """Holds back the first Ctrl-C or SIGTERM, so that a loop can end its step and write a checkpoint.

    If the block does not act on it, it ends with `message`.
    """
    request = StopRequest()
    arrived = False  # here; another rank may have made the request already

    def note(number: int, frame: FrameType | None) -> None:
        nonlocal arrived
        if arrived and number != getattr(signal, "SIGHUP", None):  # both the terminal and the shell send that
            raise request.error("Stopped.")
        arrived, request.signal_number = True, number

    in_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, *ending_signals()) if in_main}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if request:
        raise request.error(message)
