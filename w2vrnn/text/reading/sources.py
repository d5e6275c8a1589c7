"""Whatever a caller gives as text: as one stream for a corpus, or as numbered lines that each get an answer."""

import itertools
import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from w2vrnn.errors import W2vrnnError
from w2vrnn.progress import log
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.reading import delimited, files, formats, markup, paragraphs, paths, sheets
from w2vrnn.text.reading.columns import Chooser
from w2vrnn.text.reading.files import TextFile
from w2vrnn.text.reading.tables import Records, Row, Table
from w2vrnn.text.settings import ReadSettings

Item = os.PathLike[str] | str | Sequence[str | int] | Mapping[str, Any]
Source = FilePath | Iterable[Item]
"""A path, or an iterable of `Path`s (files and folders), strings (lines), token lists and dictionaries (rows)."""

USUAL_LEADING_LABELS = [["0", "1", "2", "3", "4"], ["-1", "0", "1", "+1"]]
GIVEN_TEXT = "The text"
AS_IT_IS = "To read it as it is, pass `text_column='none'`."


class Lines(NamedTuple):
    """A batch of lines, or the texts of a batch of a table's rows."""

    name: str
    numbers: Sequence[int]
    texts: list[str]
    table: Table | None = None
    rows: Sequence[Row] = ()
    is_followed: bool = False
    """Whether it is a large batch, after which more can be read without waiting for anyone."""

    def place(self, row: int) -> str:
        return f"{self.name}, line {self.numbers[row]}"

    def written(self, row: int) -> str:
        return self.table.written(self.rows[row]) if self.table else self.texts[row]


def items(source: Source) -> Iterator[Item]:
    if isinstance(source, str | os.PathLike):
        return iter([Path(source)])
    if isinstance(source, bytes) or not (isinstance(source, Iterable) or hasattr(source, "__getitem__")):
        raise W2vrnnError(f"Text is a path, or an iterable of paths, strings or token lists; not {source!r:.60}.")
    if hasattr(source, "columns") or isinstance(source, Mapping):
        raise W2vrnnError("This is a table, which would be read as its column names. Pass one column, as table[name].")
    if isinstance(source, list | tuple) and source and all(isinstance(s, str) and os.path.isfile(s) for s in source):
        raise W2vrnnError("Strings in a list are lines of text, but these name files. Pass pathlib.Path objects.")
    return iter(source)


def is_token_list(item: Item) -> bool:
    return not isinstance(item, str | os.PathLike | Mapping)


def named_files(reading: ReadSettings, *sources: Any) -> Iterator[FilePath | int]:
    """The files, or descriptors, that `sources` are known to read, without using up an iterator."""
    for source in sources:
        if isinstance(source, str | os.PathLike):
            yield from paths.files_of([source], reading, report=False)
        elif isinstance(source, list | tuple):
            yield from paths.files_of((item for item in source if isinstance(item, os.PathLike)), reading, report=False)
        else:
            with suppress(AttributeError, OSError, ValueError):
                yield source.fileno()


def open_file(path: FilePath, reading: ReadSettings, chooser: Chooser, patient: bool = True) -> Table | TextFile:
    """The one place that decides whether a file is a table."""
    if sheets.is_binary_table(path):
        return sheets.open_table(path, chooser)
    file = TextFile(path, reading.encoding, patient)
    if chooser.wanted:
        return delimited.open_table(file, chooser, expected=True) or file
    if reading.verbatim or markup.recognise(file) or formats.other_than_prose(file.start, file.head):
        return file
    wants_examples = len(chooser.given) > 1
    if not wants_examples and formats.are_printed_lists(file.head):
        return file
    return delimited.open_table(file, chooser, expected=wants_examples) or file


def records(given: Iterable[Any]) -> Table:
    rows = itertools.starmap(Row, enumerate(given, 1))
    return Records("The list of records", iter(lambda: list(itertools.islice(rows, 256)), []))


def _parts(source: Source, reading: ReadSettings, chooser: Chooser, patient: bool) -> Iterator[Any]:
    """Each table and text file, and each run of strings; token lists become strings."""
    for kind, group in itertools.groupby(items(source), type):
        run: Iterator[Any] = group
        if issubclass(kind, os.PathLike):
            for path in paths.files_of(run, reading):
                yield open_file(path, reading, chooser, patient)
        elif issubclass(kind, Mapping):
            yield records(run)
        elif issubclass(kind, str):
            yield run
        else:
            yield map(_spaced, run)


def _spaced(item: Any) -> str:
    """White space inside a token becomes an underscore, and a whole number its digits."""
    try:
        tokens = list(item)
        if not isinstance(item, bytes | bytearray) and all(isinstance(token, numbers.Integral) for token in tokens):
            tokens = list(map(str, tokens))
        line = " ".join(tokens)
    except TypeError as error:
        raise W2vrnnError(
            f"A corpus holds paths, strings, rows, or lists of strings or of whole numbers; not {item!r:.60}."
        ) from error
    return line if line.split() == tokens else " ".join("_".join(token.split()) for token in tokens)


def one_line(text: str) -> str:
    return re.sub("\r\n|[\r\n]", " ", text.rstrip("\r\n")) if "\n" in text or "\r" in text else text


def _blocks(strings: Iterator[str], keep_breaks: bool) -> Iterator[str]:
    """Strings as lines, read as a file's would be."""
    block, size = [], 0
    for string in strings:
        block.append(string)
        size += len(string) + 1
        if size >= files.BLOCK:
            yield _block(block, keep_breaks)
            block, size = [], 0
    if block:
        yield _block(block, keep_breaks)


def _block(strings: list[str], keep_breaks: bool) -> str:
    text = "\n".join([*strings, ""])
    if text.count("\n") > len(strings) or "\r" in text:
        lines = [string.removesuffix("\n") if keep_breaks else one_line(string) for string in strings]
        text = files.replace_returns("\n".join([*lines, ""]))
    return text.replace("\ufeff", "")


def line_batches(source: Source, reading: ReadSettings, labels: Sequence[str] = ()) -> Iterator[Lines]:
    """Lines for work that answers each one, as soon as they arrive. A string is one line, whatever breaks it holds.

    If every line of a file starts with one of a classifier's `labels`, that is left out.
    """
    chooser = Chooser([labels] if labels else [], text=reading.text_columns)
    for part in _parts(source, reading, chooser, patient=False):
        if isinstance(part, Table):
            for rows, (texts,) in part.read(chooser):
                yield Lines(part.name, [row.line for row in rows], list(map(one_line, texts)), part, rows)
            continue
        name, blocks = (part.name, part.blocks) if isinstance(part, TextFile) else (GIVEN_TEXT, _blocks(part, False))
        first = 1
        is_at_hand = not part.is_stream if isinstance(part, TextFile) else isinstance(source, list | tuple)
        least = files.BLOCK // 2  # a source's last batch is mostly smaller, and a pipe may come next
        for texts in files.line_batches(blocks):
            yield Lines(
                name, range(first, first + len(texts)), texts, is_followed=is_at_hand and sum(map(len, texts)) > least
            )
            first += len(texts)


def read(source: Source, reading: ReadSettings, unit: str = "line") -> Iterator[str]:
    """A corpus as blocks of text, with LF after every `unit`. With `auto`, that is the paragraph in wrapped files."""
    parts, told = _corpus_parts(source, reading), False
    for wrapped, blocks in paragraphs.judged(parts) if unit == "auto" else ((False, blocks) for _, blocks in parts):
        if wrapped and not told:
            log.info("Joining the lines of hard-wrapped paragraphs. Train with `unit='line'` to keep them.")
            told = True
        yield from paragraphs.unwrapped(blocks) if wrapped or unit == "paragraph" else blocks


def _corpus_parts(source: Source, reading: ReadSettings) -> Iterator[tuple[bool, Iterator[str]]]:
    """Whether each part may be hard-wrapped, and its text without markup."""
    chooser, told = Chooser(USUAL_LEADING_LABELS, text=reading.text_columns), set()
    blocks: Iterator[str]
    for part in _parts(source, reading, chooser, patient=True):
        name, may_be_wrapped = getattr(part, "name", GIVEN_TEXT), isinstance(part, TextFile)
        if isinstance(part, Table):
            blocks = (_block(texts, keep_breaks=False) for _, (texts,) in part.read(chooser))
        elif not isinstance(part, TextFile):
            blocks = _blocks(part, keep_breaks=True)
        elif reading.verbatim:
            blocks = part.blocks
        elif found := markup.recognise(part):
            if found.what not in told:
                log.info("%s: leaving out %s. %s", name, found.what, AS_IT_IS)
                told.add(found.what)
            may_be_wrapped, blocks = found.may_be_wrapped, _blocks(found.text_lines(part), keep_breaks=True)
        elif what := formats.other_than_prose(part.start, part.head):
            raise W2vrnnError(f"{name} is {what}. {AS_IT_IS}")
        else:
            blocks = part.blocks
        yield may_be_wrapped, blocks if reading.verbatim else _refusing_printed_lists(name, blocks)


def _refusing_printed_lists(name: str, blocks: Iterator[str]) -> Iterator[str]:
    for first in itertools.islice(blocks, 1):
        if formats.are_printed_lists(first.split("\n", files.HEAD_LINES)[:-1]):
            raise W2vrnnError(f"{name} holds {formats.PRINTED_LISTS}; in Python, pass the lists themselves.")
        yield first
    yield from blocks
