"""Results on stdout; notes and progress on stderr."""

import io
import json
import logging
import math
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any

import click

from w2vrnn import progress

BAR_DELAY_SECONDS, FLUSH_SECONDS = 0.5, 0.02
FIRST_LINE_SECONDS, LINE_SECONDS = 5, 30
JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


def json_line(value: Any) -> str:
    """Valid JSON, in which a number that is not finite is null."""
    try:
        return JSON.encode(value)
    except ValueError:
        return JSON.encode(_finite(value))


def print_json(value: Any) -> None:
    click.echo(json_line(value))


def print_lines(lines: Iterable[str], text: Iterable[Path]) -> None:
    """An answer for each line of `text`. If that is a pipe, its other end may be waiting for each one."""
    piped = any(path == Path("-") or path.is_fifo() or path.is_char_device() or path.is_socket() for path in text)
    for line in lines:
        sys.stdout.write(line + "\n")
        if piped:
            sys.stdout.flush()
    sys.stdout.flush()


def print_streamed(pieces: Iterable[str]) -> None:
    """A text as it comes, closed by a line end. To flush each piece would take longer than the model does."""
    last, due = "", 0.0
    for piece in filter(None, pieces):
        sys.stdout.write(last := piece)
        if time.perf_counter() > due:
            sys.stdout.flush()
            due = time.perf_counter() + FLUSH_SECONDS
    click.echo(nl=not last.endswith("\n"))


def padded(words: Sequence[str]) -> list[str]:
    """The words as a column of one width on a terminal, where Hangul takes two cells."""
    widths = [sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in word) for word in words]
    widest = max(widths, default=0)
    return [word + " " * (widest - width) for word, width in zip(words, widths)]


def print_ranking(rows: Sequence[Any], as_json: bool) -> None:
    """Named pairs of a word and a number."""
    if as_json:
        print_json([row._asdict() for row in rows])
        return
    for word, (_, number) in zip(padded([repr(word) if word.isspace() else word for word, _ in rows]), rows):
        click.echo(f"{word}  {number:.4f}")


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _describe(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in figures.items())


class Forgiving:
    """Standard error, for which a closed pipe or a full disk is no reason to end a run."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError):
            self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            self.stream.flush()


class Bar(progress.Task):
    """Progress on a terminal. Short work gets no bar; tqdm's own delay would let a note draw one and leave it there."""

    def __init__(self, name: str, total: float | None, unit: str, done: float) -> None:
        super().__init__(name, total, unit, done)
        self.due = time.perf_counter() + BAR_DELAY_SECONDS
        self.bar: Any = None

    def advance(self, amount: float, **figures: float) -> None:
        super().advance(amount)
        if self.bar is not None:
            self.bar.total = self.total and max(self.total, self.done)
            if figures:
                self.bar.set_postfix_str(_describe(figures), refresh=False)
            self.bar.update(amount)
        elif time.perf_counter() > self.due:
            from tqdm import tqdm

            self.bar = tqdm(
                desc=self.name,
                total=self.total,
                initial=self.done,
                unit=f" {self.unit}",
                unit_scale=True,
                leave=False,
                dynamic_ncols=True,
                bar_format="{l_bar}{bar}| {remaining} left, {rate_noinv_fmt}{postfix}" if self.total else None,
            )

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


class Lines(progress.Task):
    """Progress in a log: an occasional plain line."""

    def __init__(self, name: str, total: float | None, unit: str, done: float) -> None:
        super().__init__(name, total, unit, done)
        self.began = self.done_before = self.due = 0.0

    def advance(self, amount: float, **figures: float) -> None:
        super().advance(amount)
        now = time.perf_counter()
        if not self.due:  # the time before the first report may have gone to compiling
            self.began = now
            self.done_before = self.done
            self.due = now + FIRST_LINE_SECONDS
        if now < self.due or self.done == self.done_before:
            return
        self.due = now + LINE_SECONDS
        speed = (self.done - self.done_before) / (now - self.began)
        parts = [f"{self.done:,.0f} {self.unit}", f"{speed:,.0f} {self.unit}/s", _describe(figures)]
        if self.total:
            from tqdm import tqdm

            parts[0] = f"{self.done / self.total:.0%}"
            parts.append(f"{tqdm.format_interval(max(self.total - self.done, 0) / speed)} left")
        progress.log.info("%s: %s", self.name, ", ".join(filter(None, parts)))


class Notes(logging.Handler):
    def __init__(self, reword: Callable[[str], str]) -> None:
        super().__init__()
        self.reword = reword

    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        text = label + self.reword(self.format(record))
        if tqdm := sys.modules.get("tqdm"):  # a bar may be on the screen
            tqdm.tqdm.write(text, sys.stderr)
        else:
            sys.stderr.write(text + "\n")


def show_progress(quiet: bool = False) -> AbstractContextManager[None]:
    """Shows the library's notes and progress on stderr inside the block; only its warnings if `quiet`."""
    return messages_shown(quiet, reword=str)


@contextmanager
def messages_shown(quiet: bool, reword: Callable[[str], str]) -> Iterator[None]:
    log = progress.log
    before = log.handlers, log.level, log.propagate
    log.handlers, log.propagate = [Notes(reword)], False
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        with (
            redirect_stderr(Forgiving(sys.stderr or io.StringIO())),
            progress.listening(progress.Task if quiet else Bar if sys.stderr.isatty() else Lines),
        ):
            yield
    finally:
        log.handlers, level, log.propagate = before
        log.setLevel(level)
