"""Examples of two parts: texts with labels, and sources with targets. Each remembers the line that it came from."""

import itertools
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from w2vrnn.errors import W2vrnnError
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.reading import files, formats, labels, markup, paths, sources
from w2vrnn.text.reading.columns import Chooser
from w2vrnn.text.reading.files import TextFile
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.reading.tables import Table
from w2vrnn.text.settings import ReadSettings

Pairs = FilePath | Iterable[tuple[str, object] | Mapping[str, Any] | os.PathLike[str]]
"""A file; or several `Path`s, the pairs themselves, or dictionaries."""

GIVEN_PAIRS = "The list of examples"
PAIR_REMEDY = "Give two files that match line by line, or name the text between the two with `separator`."


class Example(NamedTuple):
    text: str
    answer: str
    file: str
    line: int
    answer_file: str | None = None
    """If the answer is on that line of another file."""


def _read(
    data: Pairs, reading: ReadSettings, chooser: Chooser, of_file: Callable[[FilePath], Iterable[Example]]
) -> list[Example]:
    if hasattr(data, "columns") or not isinstance(data, str | os.PathLike | Iterable):
        raise W2vrnnError("Examples are a file's path, or pairs. For a data frame, pass zip(texts, answers).")
    items: list[Any] = [data] if isinstance(data, str | os.PathLike) else list(data)
    if items and (isinstance(data, str) or all(isinstance(item, os.PathLike) for item in items)):
        names = list(paths.files_of(items, reading))
        name = ", ".join(map(files.display_name, names[:3]))
        examples = [example for path in names for example in of_file(path)]
    elif items and all(isinstance(item, Mapping) for item in items):
        name, examples = GIVEN_PAIRS, list(_of_table(sources.records(items), chooser))
    else:
        name, examples = GIVEN_PAIRS, list(itertools.starmap(_of_pair, enumerate(items, 1)))
    if not examples:
        raise W2vrnnError(f"{name}: there are no examples.")
    return examples


def _of_pair(number: int, pair: Any) -> Example:
    sized = hasattr(pair, "__len__") and not isinstance(pair, str | Mapping)
    if not sized or len(pair) != 2 or not isinstance(pair[0], str) or pair[1] is None:
        raise W2vrnnError(
            f"Examples are a file's path, or pairs of a text and its answer; but number {number} is {pair!r:.60}."
        )
    return Example(pair[0], str(pair[1]), GIVEN_PAIRS, number)


def _of_table(table: Table, chooser: Chooser) -> Iterator[Example]:
    table.read_ahead(math.inf)  # a table that is sorted by label shows its labels only as a whole
    if len(table.names) == 1:
        raise W2vrnnError(
            f"{table.name} has one column, and examples need two: the {' and the '.join(chooser.given)}. "
            + ("Put a tab or a comma between them." if "label" in chooser.given else PAIR_REMEDY)
        )
    for rows, (texts, answers) in table.read(chooser):
        yield from map(Example, texts, answers, itertools.repeat(table.name), (row.line for row in rows))


def _numbered_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    if what := formats.other_than_prose(file.start, file.head):
        raise W2vrnnError(f"{file.name} is {what}.")
    return ((number, line) for number, line in enumerate(files.lines(file.blocks), 1) if line.strip())


def read_labelled(data: Pairs, reading: ReadSettings, chooser: Chooser, classes: Collection[str] = ()) -> list[Example]:
    """Texts and labels from tables or from `__label__` lines. `classes` are the meanings of the training labels."""

    def of_file(path: FilePath) -> Iterable[Example]:
        opened = sources.open_file(path, reading, chooser)
        if isinstance(opened, Table):
            return _of_table(opened, chooser)
        return (_labelled_line(line, opened.name, number) for number, line in _numbered_lines(opened))

    examples = _read(data, reading, chooser, of_file)
    if not any(example.text.strip() for example in examples):
        raise W2vrnnError(f"{examples[0].file}: every text is empty. Check `text_column`.")
    absent = labels.missing((example.answer for example in examples), classes)
    if unlabelled := [example for example in examples if example.answer in absent]:
        _, written, file, line, _ = unlabelled[0]
        instead = f" ({written.strip()!r} is no class)" if written.strip() else ""
        more = f" {len(unlabelled):,} examples have none." if unlabelled[1:] else ""
        raise W2vrnnError(f"{file}, line {line}: the label is missing{instead}.{more} Label or remove such rows.")
    return examples


def _labelled_line(line: str, name: str, number: int) -> Example:
    found = [token.removeprefix(markup.LABEL) for token in line.split() if token.startswith(markup.LABEL)]
    if len(found) != 1:
        raise W2vrnnError(
            f"{name}, line {number}: expected one {markup.LABEL}, but found {len(found)}. Each example has one class."
        )
    return Example(markup.without_labels(line), found[0], name, number)


def read_pairs(data: Pairs, reading: ReadSettings, chooser: Chooser, separator: str | None) -> list[Example]:
    """Sources and targets from tables, or from lines that `separator` splits in two."""

    def of_file(path: FilePath) -> Iterator[Example]:
        opened = TextFile(path, reading.encoding) if separator else sources.open_file(path, reading, chooser)
        if isinstance(opened, Table):
            yield from _of_table(opened, chooser)
            return
        for number, line in _numbered_lines(opened):
            if not separator:
                raise W2vrnnError(f"{opened.name} is not a table of sources and targets. {PAIR_REMEDY}")
            if len(cells := line.split(separator.replace("\\t", "\t"))) != 2:
                raise W2vrnnError(
                    f"{opened.name}, line {number}: expected one {separator!r}, but found {len(cells) - 1}."
                )
            yield Example(cells[0], cells[1], opened.name, number)

    return _read(data, reading, chooser, of_file)


def read_parallel(source: Source, target: Source, reading: ReadSettings) -> list[Example]:
    """Two texts that match line by line. Only the source can be a table, and only if `reading` does not forbid it."""
    sides = [
        [(text, lines.name, number) for lines in batches for text, number in zip(lines.texts, lines.numbers)]
        for batches in (sources.line_batches(source, reading), sources.line_batches(target, reading.as_it_is()))
    ]
    for side in sides:  # blank lines at the very end of one file are no misalignment
        while len(side) > min(map(len, sides)) and not side[-1][0].strip():
            side.pop()
    if len(sides[0]) != len(sides[1]):
        raise W2vrnnError(
            f"The source has {len(sides[0]):,} lines and the target {len(sides[1]):,}. They must match line by line."
        )
    return [Example(text, answer, file, line, other) for (text, file, line), (answer, other, _) in zip(*sides)]
