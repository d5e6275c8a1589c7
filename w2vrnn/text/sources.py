"""Whatever a caller gives as a corpus, as one stream of text."""

import glob
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from w2vrnn import progress
from w2vrnn.drafts import FilePath
from w2vrnn.errors import W2vrnnError
from w2vrnn.text import files, paragraphs, tables
from w2vrnn.text.settings import ReadSettings

Item = os.PathLike[str] | str | Sequence[str]
Source = FilePath | Iterable[Item]
"""A path, or an iterable of `Path`s (files and folders), strings (lines) and token lists."""

STDIN = Path("-")


def items(source: Source) -> Iterator[Item]:
    if isinstance(source, str | os.PathLike):
        return iter([Path(source)])
    if isinstance(source, bytes) or not (isinstance(source, Iterable) or hasattr(source, "__getitem__")):
        raise W2vrnnError(f"Text is a path, or an iterable of paths, strings or token lists; not {source!r:.60}.")
    if hasattr(source, "columns"):
        raise W2vrnnError("This is a table, which would be read as its column names. Pass one column, as table[name].")
    if isinstance(source, list | tuple) and source and all(isinstance(s, str) and os.path.isfile(s) for s in source):
        raise W2vrnnError("Strings in a list are lines of text, but these name files. Pass pathlib.Path objects.")
    return iter(source)


def read(source: Source, settings: ReadSettings, unit: str = "line", keep_breaks: bool = True) -> Iterator[str]:
    """Blocks of text, with LF after every `unit`. With `auto`, that is the paragraph in each hard-wrapped file."""
    parts, told = _parts(source, settings, keep_breaks), False
    for wrapped, blocks in paragraphs.judged(parts) if unit == "auto" else ((False, blocks) for _, blocks in parts):
        if wrapped and not told:
            progress.log.info("Joining the lines of hard-wrapped paragraphs. Train with --unit line to keep them.")
            told = True
        yield from paragraphs.unwrapped(blocks) if wrapped or unit == "paragraph" else blocks


def _parts(source: Source, settings: ReadSettings, keep_breaks: bool) -> Iterator[tuple[bool, Iterator[str]]]:
    """Each file, and each run of strings or token lists; and whether it is a file that is no table."""
    for kind, group in itertools.groupby(items(source), type):
        if issubclass(kind, os.PathLike):
            for path in _files(group, settings.encoding):
                yield not settings.reads_tables, _read_file(path, settings)
        elif issubclass(kind, str):
            yield False, _gathered(_joined(group, keep_breaks))
        else:
            yield False, _gathered(_joined(map(_spaced, group), True))


def _files(given: Iterable[Any], encoding: str) -> Iterator[FilePath]:
    paths = [path for item in given for path in _expanded(Path(item))]
    for path in paths:
        yield from ["-"] if path == STDIN else files.text_files(path, encoding) if path.is_dir() else [path]


def table_rows(source: Source, settings: ReadSettings) -> Iterator[tables.Row]:
    """The rows of files that are tables, each with its text as its one cell. A header that repeats comes once."""
    header = None
    for path in _files(items(source), settings.encoding):
        lines = files.lines(files.read_text(path, settings.encoding))
        for row in tables.read_rows(lines, [str(settings.text_column)], files.display_name(path)):
            if row != header:
                yield row
            header = header if row.cells else row


def _expanded(path: Path) -> list[Path]:
    """Windows shells leave patterns such as *.txt to the program."""
    if path == STDIN or os.path.exists(path):
        return [path]
    if not (matches := sorted(glob.glob(str(path)))):
        hint = " In Python, text itself goes in a list." * (" " in path.name)
        raise W2vrnnError(f"There is no file or folder {str(path)[:300]}.{hint}")
    return list(map(Path, matches))


def _spaced(item: Any) -> str:
    try:
        line = " ".join(tokens := list(item))
    except TypeError as error:
        raise W2vrnnError(f"A corpus holds paths, strings or lists of strings, not {item!r:.60}.") from error
    return line if line.split() == tokens else " ".join("_".join(token.split()) for token in tokens)


def _joined(strings: Iterator[Any], keep_breaks: bool) -> Iterator[str]:
    """Strings as lines, a few hundred at a time, read as a file's would be."""
    while batch := list(itertools.islice(strings, 256)):
        text = "\n".join([*batch, ""])
        if text.count("\n") > len(batch) or "\r" in text:
            lines = [string.removesuffix("\n") if keep_breaks else one_line(string) for string in batch]
            text = "\n".join([*lines, ""]).replace("\r\n", "\n").replace("\r", "\n")
        yield text.replace("\ufeff", "")


def _gathered(texts: Iterable[str]) -> Iterator[str]:
    block, size = [], 0
    for text in texts:
        block.append(text)
        size += len(text)
        if size >= files.BLOCK:
            yield "".join(block)
            block, size = [], 0
    if block:
        yield "".join(block)


def _read_file(path: FilePath, settings: ReadSettings) -> Iterator[str]:
    if settings.reads_tables:
        yield from _gathered(one_line(cells[0]) + "\n" for cells, _ in table_rows(path, settings) if cells)
        return
    name = files.display_name(path)
    blocks = files.read_text(path, settings.encoding)
    first = next(blocks, "")
    head = first[: 1 << 18].split("\n", tables.HEAD_LINES)[: tables.HEAD_LINES]
    if settings.text_column is None and (columns := tables.columns_if_table(name, head)):
        raise W2vrnnError(
            f"{name} is a table, with the columns: {', '.join(columns)}. Choose one with --text-column NAME "
            "(its number, if there is no header), or pass --text-column none to read it as plain text."
        )
    yield first
    yield from blocks


def line_batches(source: Source, settings: ReadSettings) -> Iterator[list[str]]:
    """Lines, for work that answers each one. Here a string is one line, whatever breaks it holds."""
    return files.line_batches(read(source, settings, keep_breaks=False))


def one_line(text: str) -> str:
    return re.sub("\r\n|[\r\n]", " ", text.rstrip("\r\n"))


def whole_words(blocks: Iterable[str]) -> Iterator[str]:
    """The same text, cut after white space into blocks of at most twice `files.BLOCK` characters."""
    rest = ""
    for block in blocks:
        for start in range(0, len(block), files.BLOCK):
            text = rest + block[start : start + files.BLOCK]
            cut = text.rfind("\n") + 1
            if len(text) - cut >= files.BLOCK:
                cut = _cut_in_line(text)
            rest = text[cut:]
            if cut:
                yield text[:cut]
    if rest:
        yield rest


def _cut_in_line(text: str) -> int:
    """After the last white space; in unspaced text, before a character that NFC joins to no other."""
    places = range(len(text) - 1, max(len(text) - 4096, 0), -1)
    after_space = (at + 1 for at in places if text[at].isspace())
    unjoined = (
        at for at in places if unicodedata.category(text[at])[0] != "M" and not "\u1160" <= text[at] <= "\u11ff"
    )
    return next(itertools.chain(after_space, unjoined), len(text))


def split_off(blocks: Iterator[str], size: int) -> tuple[str, Iterator[str]]:
    """Whole words of at most `size` characters from the start, and the rest, wherever the blocks were cut."""
    text = files.take_start(blocks, size + 1)
    cut = len(text) if len(text) <= size else text.rfind("\n", size // 2, size) + 1 or _cut_in_line(text[:size])
    return text[:cut], itertools.chain([text[cut:]], blocks)


def reported(blocks: Iterable[str]) -> Iterator[str]:
    with progress.task("Reading", None, "characters") as task:
        for block in blocks:
            task.advance(len(block))
            yield block
