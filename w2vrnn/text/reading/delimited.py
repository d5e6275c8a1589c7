"""Tables in text files, as spreadsheets and scripts save them: CSV, TSV, JSON Lines, and `label text` lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from w2vrnn.errors import W2vrnnError
from w2vrnn.text.reading import columns, files, formats, headers
from w2vrnn.text.reading.columns import Chooser, Column
from w2vrnn.text.reading.files import HEAD_LINES, Lookahead, TextFile
from w2vrnn.text.reading.tables import Grid, Records, Row, Table

DELIMITERS = "\t;,|"
SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson"}
JSON_RECORD = re.compile(r'\s*\{\s*"(?:[^"\\]|\\.)*+"\s*:')
QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
OPEN_QUOTE = re.compile(r'(?:^|\t)"(?:[^"]|"")*+$')
THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
LEAST_ROWS_TO_TELL = 20  # that lines which could be prose have a column of labels
MOST_LEADING_LABELS = 100
ROWS_AT_ONCE = 10_000

csv.field_size_limit(2**31 - 1)


class Dialect(NamedTuple):
    delimiter: str
    rows: list[list[str]]
    """The file's first rows."""
    width: int
    """The commonest."""
    spaced: bool
    """Whether the first lines use the delimiter as prose does: before a space, or between thousands."""

    @property
    def even_rows(self) -> list[list[str]]:
        return [row for row in self.rows if len(row) == self.width > 1]


def open_table(file: TextFile, chooser: Chooser, expected: bool) -> Table | None:
    """The file as a table, or None if it is plain text. Where a table is `expected`, less evidence will do."""
    if not file.head:
        return None
    if formats.JSON_DOCUMENT.match(file.start[:1000]):
        raise W2vrnnError(
            f"{file.name} is one JSON document. Save it as JSON Lines, an object on each line: jq -c '.[]'"
        )
    lines = Lookahead(files.line_batches(file.blocks))
    if any(map(JSON_RECORD.match, file.head[: 2 if ".json" in file.name.lower() else 1])):
        return Records(file.name, _batched(_json_rows(lines, file.name), lines), file.patient)

    expected = expected or bool(SUFFIXES & set(PurePath(file.name.lower()).suffixes[-2:]))
    dialect = _dialect(file.head, chooser)
    rows: Iterator[Row]
    if not _is_plain_table(dialect) and _starts_with_labels(file, chooser):
        rows = (Row(number, [*line.split(None, 1), "", ""][:2], line) for number, line in enumerate(lines, 1))
        return Grid(file.name, _batched(rows, lines), chooser, partial(_unsplit, " "), file.patient)
    if not (expected or _is_plain_table(dialect)):
        return None
    if _is_one_column(dialect, chooser):
        rows = (row._replace(cells=[_unsplit(",", row, 0)]) for row in _quoted_rows(lines, ",", file.name))
    elif dialect.delimiter == "\t":
        rows = _tab_rows(lines, dialect.width)
    else:
        rows = _quoted_rows(lines, dialect.delimiter, file.name)
    return Grid(file.name, _batched(rows, lines), chooser, partial(_unsplit, dialect.delimiter), file.patient)


def _dialect(head: list[str], chooser: Chooser) -> Dialect:
    """The delimiter that sets apart the wanted names, or else splits most rows into as many cells."""
    wanted = {columns.key(column) for column in chooser.wanted if not column.isdecimal()}
    splittings = [("\t", [line.split("\t") for line in head])]  # most TSV has no quoting
    for delimiter in DELIMITERS:
        reader = csv.reader((line + "\n" for line in head), delimiter=delimiter, skipinitialspace=True)
        splittings.append((delimiter, list(reader)))
    dialects = []
    for delimiter, rows in splittings:
        split_lines = [THOUSANDS.sub("", line) for line in head if delimiter in line]
        spaced = all(line.count(delimiter) == line.count(delimiter + " ") for line in split_lines[:3])
        dialects.append(Dialect(delimiter, rows, Counter(map(len, rows)).most_common(1)[0][0], spaced))

    def merit(dialect: Dialect) -> tuple[bool, float]:
        named = bool(wanted) and any(len(row) > 1 and wanted <= set(map(columns.key, row)) for row in dialect.rows)
        return named, len(dialect.even_rows) / len(dialect.rows)

    return max(dialects, key=merit)


def _is_plain_table(dialect: Dialect) -> bool:
    """Whether the rows could not well be prose, which also has commas, and tabs to indent it."""
    rows = dialect.even_rows
    if len(rows) < max(2, 0.7 * len(dialect.rows)):
        return False
    first = next((row for row in rows if any(row[1:])), rows[0])  # a title fills only the first cell
    if dialect.delimiter == "\t":
        return any(map(str.strip, first[1:])) and sum(not row[0].strip() for row in rows) < len(rows) / 2
    if dialect.spaced:
        return _has_names(first) and len(columns.USUAL_NAMES & set(map(columns.key, first))) > 1
    return _has_names(first) or _has_codes(rows)


def _has_names(row: list[str]) -> bool:
    names = row if row[0] else row[1:]  # pandas gives its index no name
    while len(names) > 2 and not names[-1]:
        names = names[:-1]
    return all(headers.NAME.fullmatch(" ".join(name.split())) for name in names)


def _has_codes(rows: list[list[str]]) -> bool:
    """Whether there are words in one column, and whole numbers or labels in another."""
    each = [Column(rows[1:], place) for place in range(len(rows[0]))]
    numbers = len(rows) > 2 and any(column.share(str.isdecimal) == 1 for column in each)
    labels = len(rows) >= LEAST_ROWS_TO_TELL and any(column.repeats and column.words == 1 for column in each)
    return (numbers or labels) and any(column.is_language for column in each)


def _is_one_column(dialect: Dialect, chooser: Chooser) -> bool:
    """Whether the commas of a file that should be a table are only those of its prose."""
    names = chooser.known_names | set(map(columns.key, chooser.wanted))
    if any(len(row) > 1 and names & set(map(columns.key, row)) for row in dialect.rows[:12]):
        return False
    first = dialect.rows[0]
    named = len(first) == 1 and columns.key(first[0]) in names
    return len(dialect.even_rows) < len(dialect.rows) / 2 or (dialect.delimiter == "," and named and dialect.spaced)


def _starts_with_labels(file: TextFile, chooser: Chooser) -> bool:
    """Whether each line is a label, a space and a text, as in SST-2.

    Sentences and recipes also start with few words or numbers. So unless labels are wanted, they must be the chooser's
    `leading_labels`; and a word must be one that the texts themselves hardly use.
    """
    lines = [line.split(None, 1) for line in file.start[: files.BLOCK].split("\n", 5000)[:-1] if line.strip()]
    if len({line[0] for line in lines}) > MOST_LEADING_LABELS:
        return False
    labels, texts = Column(lines, 0), Column(lines, 1)
    if not (labels.repeats and texts.is_language):
        return False
    if "label" not in chooser.given:
        is_known = any(
            set(labels.counts) <= set(known) and known[0] in labels.counts for known in chooser.leading_labels
        )
        return is_known and len(lines) >= LEAST_ROWS_TO_TELL
    if all(re.fullmatch(r"[-+]?\d{1,3}", label) for label in labels.counts):
        return True
    if len(labels.counts) > len(lines) / 5:
        return False
    folded = {label.casefold() for label in labels.counts}
    return sum(word in folded for text in texts.values for word in text.casefold().split()) < len(lines) / 20


def _batched(rows: Iterator[Row], lines: Lookahead) -> Iterator[list[Row]]:
    """A batch ends where the next row has not arrived yet."""
    batch = []
    for row in rows:
        batch.append(row)
        if not lines.waiting or len(batch) == ROWS_AT_ONCE:
            yield batch
            batch = []
    yield batch


def _unsplit(delimiter: str, row: Row, place: int) -> str:
    """Read again, to keep the spaces after the delimiters."""
    if len(row.cells) <= place + 1:
        return "".join(row.cells[place:])
    cells = row.cells
    if delimiter != "\t":
        lines = (line + "\n" for line in str(row.written).split("\n"))
        again = list(csv.reader(lines, delimiter=delimiter))
        if len(again) == 1 and len(again[0]) == len(cells):  # a quote after a space may have changed its meaning
            cells = again[0]
    while len(cells) > place + 1 and not cells[-1]:
        cells = cells[:-1]
    return delimiter.join(cells[place:]).lstrip(" ")


def _quoted_rows(lines: Lookahead, delimiter: str, name: str) -> Iterator[Row]:
    taken: list[str] = []

    def noted() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line + "\n"

    number = 1
    try:
        for cells in csv.reader(noted(), delimiter=delimiter, strict=True, skipinitialspace=True):
            yield Row(number, cells, "\n".join(taken))
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise W2vrnnError(f'{name}, line {number}: a quote is not closed properly ({error}). Write " as "".') from error


def _tab_rows(lines: Lookahead, width: int) -> Iterator[Row]:
    """Most TSV has no quoting, so a quote opens a cell only if that makes a row of the right width."""
    number = 1
    for line in lines:
        cells, more = line.split("\t"), []
        if '"' in line and (len(cells) != width or OPEN_QUOTE.search(line)):
            stray = len(cells) == width and all(below.count("\t") == width - 1 for below in lines.peek(1))
            if not stray and (quoted := _quoted_tab_row([line, *lines.peek(HEAD_LINES)], width)):
                cells, used = quoted
                more = lines.skip(used - 1)
        elif '"' in line:
            cells = [match[1].replace('""', '"') if (match := QUOTED.fullmatch(cell)) else cell for cell in cells]
        yield Row(number, cells, "\n".join([line, *more]) if more else line)
        number += 1 + len(more)


def _quoted_tab_row(lines: list[str], width: int) -> tuple[list[str], int] | None:
    """The cells of the first row, and the number of lines that it takes."""
    reader = csv.reader((line + "\n" for line in lines), delimiter="\t", strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return None
    return (cells, reader.line_num) if len(cells) == width else None


def _json_rows(lines: Lookahead, name: str) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise W2vrnnError(f"{name}, line {number}: this is not a JSON object. JSON Lines has one on each line.")
        yield Row(number, record, line)
