"""CSV, TSV and JSON Lines as spreadsheets and scripts save them."""

import csv
import itertools
import json
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from w2vrnn.errors import W2vrnnError

DELIMITERS = "\t,;|"
SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson"}
HEAD_LINES = 60
QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
OPEN_QUOTE = re.compile(r'(?:^|\t)"(?:[^"]|"")*+$')
COLUMN_NAME = re.compile(r"[^\W\d][\w .-]{0,30}")

csv.field_size_limit(2**31 - 1)


class Row(NamedTuple):
    cells: list[str]
    """The wanted ones; none for the header."""
    written: str
    """The whole row, as the file has it."""


def _cells(line: str, delimiter: str) -> list[str]:
    return line.split("\t") if delimiter == "\t" else next(csv.reader([line], delimiter=delimiter), [])


def column_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().strip('"').casefold()


def _json_object(line: str) -> dict[str, object] | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _first_record(head: Sequence[str], name: str) -> dict[str, object] | None:
    """The first object of a JSON Lines file, even one with a stray line above it."""
    if re.match(r'\s*(\[\s*\{|\{\n)\s*"', "\n".join(head[:3])):
        raise W2vrnnError(f"{name} is one JSON document. Save it as JSON Lines, an object on each line: jq -c '.[]'")
    return _json_object(head[0]) or (_json_object(head[1]) if head[1:] and ".json" in name.lower() else None)


def _head_rows(head: Sequence[str], delimiter: str) -> list[list[str]]:
    if delimiter == "\t":
        return [line.split("\t") for line in head]
    return list(csv.reader((line + "\n" for line in head), delimiter=delimiter))


def _usual_width(head: Sequence[str], delimiter: str) -> int:
    return Counter(map(len, _head_rows(head, delimiter))).most_common(1)[0][0]


def columns_if_table(name: str, head: Sequence[str]) -> list[str] | None:
    """The columns of a file that starts with the lines `head`, or None if it is plain text."""
    head = [line.strip(" ") for line in head if line.strip()]
    if not head:
        return None
    if record := _first_record(head, name):
        return list(record)
    named_as_table = bool(SUFFIXES & set(PurePath(name.lower()).suffixes[-2:]))
    for delimiter in DELIMITERS:
        rows = _head_rows(head, delimiter)
        total, width = len(rows), _usual_width(head, delimiter)
        rows = [cells for cells in rows if len(cells) == width]
        header = next((cells for cells in rows if any(cells[1:])), rows[0])  # a title fills only the first cell
        if delimiter == "\t":  # but tabs also indent prose
            plausible = (
                any(cell.strip() for cell in header[1:]) and sum(line[0] == "\t" for line in head) < len(rows) / 2
            )
        else:  # prose has a space after its commas
            numbers = len(rows) > 2 and any(all(map(str.isdecimal, column)) for column in zip(*rows[1:]))
            named = all(COLUMN_NAME.fullmatch(cell) for cell in header[not header[0] :])
            plausible = named or (numbers and any(map(str.isalpha, "".join(rows[1]))))
        if width > 1 and (named_as_table or (plausible and len(rows) >= max(2, 0.7 * total))):
            return [cell.strip()[:30] for cell in header]
    return [head[0][:30]] if named_as_table else None


def read_rows(lines: Iterable[str], wanted: Sequence[str], name: str) -> Iterator[Row]:
    """Any header, then each row that is not empty. A column is a header's name in any case, or a number."""
    lines = iter(lines)
    head = list(itertools.islice(lines, HEAD_LINES))
    filled = [line for line in head if line.strip()]
    if not filled:
        return
    if _first_record(filled, name):
        yield from _json_columns(itertools.chain(head, lines), wanted, name)
        return
    start, delimiter, width, places = _layout(head, wanted, name)
    body = itertools.chain(head[start:], lines)
    header = _cells(head[start - 1], delimiter) if start else None
    if start:
        yield Row([], head[start - 1])
    rows = _tab_rows(body, width) if delimiter == "\t" else _quoted_rows(body, delimiter, name, start)
    for number, (cells, written) in rows:
        if not any(cell.strip() for cell in cells) and (width, cells) != (1, [""]):  # "" is an empty text
            continue
        if width == 1:
            cells = [delimiter.join(cells)]
        if any(cell.strip() for cell in cells[width:]) or len(cells) <= max(places):
            raise W2vrnnError(
                f"{name}, line {start + number}: {len(cells)} cells, where the table has {width}. "
                "Quote text that holds the separator or a line break."
            )
        if width == 1 or cells != header:  # files that were joined repeat it
            yield Row([cells[place] for place in places], written)


def _layout(head: Sequence[str], wanted: Sequence[str], name: str) -> tuple[int, str, int, list[int]]:
    """The first line of data, the delimiter, the number of columns, and where the wanted ones are."""
    filled = [line for line in head if line.strip()]
    delimiter = next((each for each in DELIMITERS if _usual_width(filled, each) > 1), ",")
    width = _usual_width(filled, delimiter)
    headers = []
    for (number, line), each in itertools.product(enumerate(head), DELIMITERS):
        keys = [column_key(cell) for cell in _cells(line, each)]
        if all(column_key(column) in keys for column in wanted):
            headers.append(
                (number + 1, each if len(keys) > 1 else ",", len(keys), [keys.index(column_key(c)) for c in wanted])
            )
    if all(column.isdecimal() and 1 <= int(column) <= width for column in wanted):
        return 0, delimiter, width, [int(column) - 1 for column in wanted]
    if headers:  # a title above the table may repeat a column's name
        return next((header for header in headers if header[2] > 1 or width == 1), headers[0])
    columns = columns_if_table(name, head)
    found = f"Its columns are: {', '.join(columns)}." if columns else "It does not look like a table."
    raise W2vrnnError(f"{name} has no column {' or '.join(map(repr, wanted))}. {found}")


def _quoted_rows(lines: Iterable[str], delimiter: str, name: str, start: int) -> Iterator[tuple[int, Row]]:
    lines, written = itertools.tee(lines)
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, strict=True, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            yield number, Row(cells, "\n".join(itertools.islice(written, reader.line_num + 1 - number)))
            number = reader.line_num + 1
    except csv.Error as error:
        raise W2vrnnError(
            f'{name}, line {start + number}: a quote is not closed properly ({error}). Write " as "".'
        ) from error


def _tab_rows(lines: Iterator[str], width: int) -> Iterator[tuple[int, Row]]:
    """Most TSV has no quoting, so a quote opens a cell only if that makes a row of the right width."""
    ahead: deque[str] = deque()
    number = 1
    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        cells, used = line.split("\t"), 1
        if '"' in line and (len(cells) != width or OPEN_QUOTE.search(line)):
            ahead.extend(itertools.islice(lines, HEAD_LINES - len(ahead)))
            stray = len(cells) == width and (not ahead or ahead[0].count("\t") == width - 1)
            reader = csv.reader((each + "\n" for each in (line, *ahead)), delimiter="\t", strict=True)
            try:
                if not stray and len(quoted := next(reader)) == width:
                    cells, used = quoted, reader.line_num
            except csv.Error:
                pass
        elif '"' in line:
            cells = [match[1].replace('""', '"') if (match := QUOTED.fullmatch(cell)) else cell for cell in cells]
        yield number, Row(cells, "\n".join([line, *(ahead.popleft() for _ in range(used - 1))]))
        number += used


def _json_columns(lines: Iterable[str], wanted: Sequence[str], name: str) -> Iterator[Row]:
    keys = [column_key(column) for column in wanted]
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if (record := _json_object(line)) is None:
            raise W2vrnnError(f"{name}, line {number}: this is not a JSON object. JSON Lines has one on each line.")
        values = {column_key(key): value for key, value in record.items()}
        if not values.keys() >= set(keys):
            raise W2vrnnError(f"{name}, line {number}: no {' or '.join(wanted)}. Its keys are: {', '.join(record)}.")
        if any(isinstance(values[key], list | dict) for key in keys):
            raise W2vrnnError(f"{name}, line {number}: {' or '.join(wanted)} holds a list or an object, not text.")
        yield Row(["" if values[key] is None else str(values[key]) for key in keys], line)
