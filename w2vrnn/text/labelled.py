"""Examples of two parts: texts with labels, and sources with targets."""

import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator

from w2vrnn.drafts import FilePath
from w2vrnn.errors import W2vrnnError
from w2vrnn.text import files, sources, tables
from w2vrnn.text.settings import ReadSettings
from w2vrnn.text.sources import Source

Pairs = FilePath | Iterable[tuple[str, object]]
"""A file, or the pairs themselves."""

LABEL = "__label__"
TEXT_NAMES = "text", "document", "sentence", "review", "content", "comment", "message", "리뷰", "내용", "문장", "본문"
LABEL_NAMES = "label", "class", "category", "sentiment", "target", "라벨", "레이블", "분류"
SOURCE_NAMES, TARGET_NAMES = ("source", "src", "input", "원문"), ("target", "tgt", "output", "번역문")


def _given(pairs: Iterable[tuple[str, object]]) -> list[tuple[str, str]]:
    listed = list(pairs)
    for pair in listed:
        if isinstance(pair, str | os.PathLike) or len(pair) != 2 or not isinstance(pair[0], str) or pair[1] is None:
            raise W2vrnnError(f"Examples are a file's path, or pairs of a text and its answer; not {pair!r:.60}.")
    return [(text, str(answer)) for text, answer in listed]


def _open(path: FilePath, encoding: str) -> tuple[str, list[str], Iterator[str]]:
    """The file's name, its first lines, and all its lines."""
    lines = files.lines(files.read_text(path, encoding))
    head = list(itertools.islice(lines, tables.HEAD_LINES))
    if not head:
        raise W2vrnnError(f"{files.display_name(path)} is empty.")
    return files.display_name(path), head, itertools.chain(head, lines)


def _columns(
    name: str, head: list[str], lines: Iterator[str], wanted: dict[str, tuple[str | None, tuple[str, ...]]]
) -> list[tuple[str, str]]:
    """`wanted` has, for each of two options, its value and the names to look for if that is None."""
    columns, chosen = tables.columns_if_table(name, head) or [], []
    for option, (given, usual) in wanted.items():
        found = [given] if given else [column for column in columns if tables.column_key(column) in usual]
        if len(found) != 1:
            listing = f"Its columns are: {', '.join(columns)}." if columns else "It does not look like a table."
            raise W2vrnnError(
                f"{name}: choose a column with {option} NAME, or its number if there is no header. {listing}"
            )
        chosen += found
    if tables.column_key(chosen[0]) == tables.column_key(chosen[1]):
        raise W2vrnnError(f"{' and '.join(wanted)} name the same column.")
    pairs = [(cells[0], cells[1]) for cells, _ in tables.read_rows(lines, chosen, name) if cells]
    if pairs and chosen[0].isdecimal() and tables.column_key(pairs[0][1]) in LABEL_NAMES + TARGET_NAMES:
        raise W2vrnnError(
            f"{name} has a header, with {pairs[0][1]!r} in it. Choose its columns by name, not by number."
        )
    return pairs


def without_labels(line: str) -> str:
    return re.sub(rf"(?<!\S){LABEL}\S+\s*", "", line).strip() if LABEL in line else line


def read_labelled(
    data: Pairs, reading: ReadSettings, label_column: str | None, label_first: bool = False
) -> list[tuple[str, str]]:
    """Texts and labels from a table, from `__label__` lines, or with `label_first` from `label text` lines."""
    if not isinstance(data, str | os.PathLike):
        name, pairs = "The examples", _given(data)
    else:
        name, head, lines = _open(data, reading.encoding)
        if label_first or (not reading.text_column and any(re.search(rf"(?<!\S){LABEL}", line) for line in head[:5])):
            pairs = [
                _labelled_line(LABEL * label_first + line, f"{name}, line {n}")
                for n, line in enumerate(lines, 1)
                if line.strip()
            ]
        else:
            wanted = {"--text-column": (reading.text_column, TEXT_NAMES), "--label-column": (label_column, LABEL_NAMES)}
            pairs = _columns(name, head, lines, wanted)
    pairs = [(text, unicodedata.normalize("NFC", label.strip())) for text, label in pairs]
    if not pairs:
        raise W2vrnnError(f"{name}: there are no examples.")
    if missing := [number for number, (_, label) in enumerate(pairs, 1) if not label]:
        raise W2vrnnError(
            f"{name}: {len(missing):,} examples have no label, the first being number "
            f"{missing[0]:,}. Label or remove them."
        )
    return pairs


def _labelled_line(line: str, place: str) -> tuple[str, str]:
    labels = [token.removeprefix(LABEL) for token in line.split() if token.startswith(LABEL)]
    if len(labels) != 1:
        raise W2vrnnError(f"{place}: expected one {LABEL}, but found {len(labels)}. Each example has one class.")
    return without_labels(line), labels[0]


def read_lines(text: Source, reading: ReadSettings) -> list[str]:
    return list(files.lines(sources.read(text, reading)))


def read_parallel(source: Source, target: Source, encoding: str) -> list[tuple[str, str]]:
    sides = [read_lines(side, ReadSettings(encoding, "none")) for side in (source, target)]
    for lines in sides:  # blank lines at the very end of one file are no misalignment
        while len(lines) > min(map(len, sides)) and not lines[-1].strip():
            lines.pop()
    if len(sides[0]) != len(sides[1]):
        raise W2vrnnError(
            f"The source has {len(sides[0]):,} lines and the target {len(sides[1]):,}. They must match line by line."
        )
    return list(zip(*sides))


def read_pairs(
    data: Pairs, encoding: str, source_column: str | None, target_column: str | None, separator: str | None
) -> list[tuple[str, str]]:
    """Sources and targets from a table, or from lines that `separator` splits in two."""
    if not isinstance(data, str | os.PathLike):
        return _given(data)
    name, head, lines = _open(data, encoding)
    if separator is None:
        return _columns(
            name,
            head,
            lines,
            {"--source-column": (source_column, SOURCE_NAMES), "--target-column": (target_column, TARGET_NAMES)},
        )
    pairs = []
    for number, line in enumerate(lines, 1):
        if len(cells := line.split(separator.replace("\\t", "\t"))) == 2:
            pairs.append((cells[0], cells[1]))
        elif line.strip():
            raise W2vrnnError(f"{name}, line {number}: expected one {separator!r}, but found {len(cells) - 1}.")
    return pairs
