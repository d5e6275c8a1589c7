"""From a path to decoded text: compression, encodings and line ends."""

import codecs
import itertools
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator

from w2vrnn.errors import W2vrnnError
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.reading import formats

BLOCK = 1 << 20
START, HEAD_LINES = 1 << 16, 60  # the characters, and the lines, that a file is judged by
ENCODING_REMEDY = "Name its encoding: `encoding='cp949'` for Korean from Windows, or cp1252 for Western European."


def display_name(path: FilePath) -> str:
    return "standard input" if path == "-" else os.fspath(path)


def is_stream(path: FilePath) -> bool:
    """Whether it is a pipe or a terminal, whose other end may be waiting for an answer."""
    return path == "-" or not os.path.isfile(path)


def read_bytes(path: FilePath) -> Iterator[bytes]:
    """Blocks of a file, or of standard input for "-", decompressed. A pipe's lines come as they arrive."""
    from xopen import xopen

    try:
        if path == "-" and sys.stdin.isatty():
            yield from sys.stdin.buffer
            return
        with xopen(sys.stdin.buffer if path == "-" else path, "rb", threads=0) as file:
            read = file.read1 if is_stream(path) else file.read  # type: ignore[attr-defined]
            yield from iter(lambda: read(BLOCK), b"")
    except FileNotFoundError as error:
        raise W2vrnnError(f"There is no file {path}.") from error
    except Exception as error:  # each decompressor has error classes of its own
        cause = getattr(error, "strerror", None) or f"it is truncated or damaged ({error})"
        raise W2vrnnError(f"Cannot read {display_name(path)}: {cause}.") from error


def read_text(path: FilePath, encoding: str | None = None) -> Iterator[str]:
    """Blocks of text in which every line, the last too, ends with LF. With no `encoding`, it has to be UTF-8."""
    return decode(read_bytes(path), display_name(path), encoding)


def decode(blocks: Iterator[bytes], name: str, encoding: str | None = None) -> Iterator[str]:
    return _with_line_feeds(_decoded(blocks, name, encoding))


def _decoded(blocks: Iterator[bytes], name: str, encoding: str | None) -> Iterator[str]:
    import webencodings

    remedy = ENCODING_REMEDY if encoding else "Save it as UTF-8."
    encoding = encoding or "utf-8"
    start = next(blocks, b"")
    formats.refuse_binary_formats(start, name)
    decoder = webencodings.IncrementalDecoder(webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")
    lines_read = 0
    for block in itertools.chain([start], blocks, [b""]):
        # The decoder holds back fewer than three bytes, in case they begin a byte-order mark. A whole line does not.
        short_line = block is start and len(block) < 3 and block.endswith(b"\n")
        try:
            text = decoder.decode(block, final=short_line or not block)
        except UnicodeError as error:
            if not decoder.encoding.name.lower().startswith("utf-16") and (binary := formats.binary_file(start, name)):
                raise binary from error
            before = block[: getattr(error, "start", 0)]
            line = 1 + lines_read + (before.count(b"\n") or before.count(b"\r"))
            raise W2vrnnError(f"{name}, line {line}: this is not {decoder.encoding.name} text. {remedy}") from error
        if "\0" in text and (binary := formats.binary_file(start + b"\0", name)):
            raise binary
        lines_read += text.count("\n") or text.count("\r")
        yield text.replace("\ufeff", "")


def _with_line_feeds(blocks: Iterator[str]) -> Iterator[str]:
    """A CR by itself ends a line only in a file of such lines. Elsewhere it is a space, so lines count as in wc -l."""
    start = ""
    for block in blocks:
        start += block
        if "\n" in block or len(start) >= START:
            break
    lone_return = "\n" if start.count("\r") > 10 * start.count("\n") else " "
    held, last = "", "\n"
    for block in itertools.chain([start], blocks):
        text, held = held + block, ""
        if text.endswith("\r"):  # the next block may begin with its LF
            text, held = text[:-1], "\r"
        if text := replace_returns(text, lone_return):
            last = text[-1]
            yield text
    if last != "\n" or (held and lone_return == "\n"):
        yield "\n"


def replace_returns(text: str, lone_return: str = " ") -> str:
    if "\r" not in text:
        return text
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", lone_return)


def take_start(blocks: Iterator[str], size: int) -> str:
    """Takes blocks until they hold `size` characters."""
    taken = []
    while size > 0 and (block := next(blocks, None)) is not None:
        taken.append(block)
        size -= len(block)
    return "".join(taken)


def line_batches(blocks: Iterable[str]) -> Iterator[list[str]]:
    """The whole lines of each block, without their LF. No other character ends a line."""
    unfinished: list[str] = []
    for block in blocks:
        *whole, rest = block.split("\n")
        if whole:
            whole[0], unfinished = "".join([*unfinished, whole[0]]), []
            yield whole
        unfinished.append(rest)


def lines(blocks: Iterable[str]) -> Iterator[str]:
    return itertools.chain.from_iterable(line_batches(blocks))


class Lookahead:
    """Lines that come in batches. `waiting` holds those that have arrived, and not been taken yet."""

    def __init__(self, batches: Iterator[list[str]]) -> None:
        self.batches = batches
        self.waiting: deque[str] = deque()

    def __iter__(self) -> Iterator[str]:
        while self.waiting or self.peek(1):
            yield self.waiting.popleft()

    def peek(self, count: int) -> list[str]:
        while len(self.waiting) < count and (batch := next(self.batches, None)) is not None:
            self.waiting += batch
        return list(itertools.islice(self.waiting, count))

    def skip(self, count: int) -> list[str]:
        """Takes lines that `peek` has shown."""
        return [self.waiting.popleft() for _ in range(count)]


class TextFile:
    """A file whose `start` has been read, to judge what it holds. Its `blocks` still give all of it.

    Unless it is `patient`, it waits for no more than one line of a pipe.
    """

    def __init__(self, path: FilePath, encoding: str, patient: bool = True) -> None:
        self.name, self.is_stream = display_name(path), is_stream(path)
        self.patient = patient or not self.is_stream
        blocks = read_text(path, encoding)
        self.start = take_start(blocks, START if self.patient else 1)
        self.blocks = itertools.chain([self.start], blocks)
        *whole, rest = self.start[: 4 * START].lstrip("\n").split("\n", 4 * HEAD_LINES)
        self.head = [line for line in whole or [rest] if line.strip()][:HEAD_LINES]
        """Its first lines that are not blank."""
