"""Finds a table's header, and tells it from a title above it and from a first row of data."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from w2vrnn.text.reading import columns, labels
from w2vrnn.text.reading.columns import Chooser, Column

MOST_TITLE_ROWS = 10
NAME = re.compile(r"[^\W\d][\w.()/#:-]{0,30}(?<!\.)( [\w()/#-]{1,20}){0,2}")
# Where every column is words, only the words themselves tell a header from a short first row.
LANGUAGE = "english|korean|german|french|spanish|japanese|chinese|한국어|영어"
COLUMN_WORD = re.compile(
    r"\w+_\w+|[^\W\d]+ ?\d|[a-z]|first|second|question|answer|reply|prompt|response|title|body|summary|original"
    r"|translation|premise|hypothesis|word|name|(text|document|sentence|review|comment|message|tweet|email)s?"
    rf"|en|eng|ko|kr|kor|de|fr|es|ja|zh|({LANGUAGE})( [\w()/ ]+)?|질문|답변|제목"
)


def _could_name(cell: str, column: Column) -> bool:
    """A survey names its columns by its questions."""
    is_question = "?" in cell and column.share(lambda value: "?" in value) < 0.1
    return is_question or bool(NAME.fullmatch(cell))


def _is_known(cell: str, column: Column, known_names: Collection[str]) -> bool:
    heads_prose = column.words >= 4 and " " not in cell and bool(COLUMN_WORD.fullmatch(cell.casefold()))
    return (heads_prose or columns.key(cell) in known_names) and column.counts[cell] < 2


def _stands_apart(cell: str, column: Column) -> bool:
    """Whether it is the one cell that is no number, no date, or none of a few labels."""
    if labels.is_never_a_class(cell) or cell in column.counts:
        return False
    if column.is_numbers or column.is_dates:
        return not columns.DATE.match(cell)
    return column.repeats and min(column.counts.values()) > 1


def _is_header(row: Sequence[str], below: Sequence[Sequence[str]], known_names: Collection[str]) -> bool:
    """Each cell is weighed against its column in the rows `below`. A column that is nearly empty says nothing."""
    cells = {place: " ".join(cell.split()) for place, cell in enumerate(row) if cell.strip()}
    if len(cells) > 1 and list(cells.values()) == [str(number) for number in range(len(cells))]:
        return not all(Column(below, place).is_numbers for place in cells)  # as pandas names columns by default
    below = [other for other in below if other != row]
    pairs = [(cell, Column(below, place)) for place, cell in cells.items()]
    pairs = [(cell, column) for cell, column in pairs if 4 * len(column.values) >= len(below)] or pairs
    if not pairs or any(columns.NUMBER.fullmatch(cell) or columns.DATE.match(cell) for cell, _ in pairs):
        return False
    names = sum(_could_name(cell, column) for cell, column in pairs)
    known = sum(_is_known(cell, column, known_names) for cell, column in pairs)
    apart = [(cell, column) for cell, column in pairs if _stands_apart(cell, column)]
    recurring = sum(column.counts[cell] > 0 and columns.key(cell) not in known_names for cell, column in pairs)
    if known:
        return known + len(apart) >= recurring and (2 * names >= len(pairs) or bool(apart))
    if len(apart) <= recurring:
        return not recurring and all(COLUMN_WORD.fullmatch(cell.casefold()) for cell, _ in pairs)
    typed = any((column.is_numbers and NAME.fullmatch(cell)) or column.is_dates for cell, column in apart)
    describes = any(column.repeats and len(cell.split()) >= column.words + 3 for cell, column in apart)
    return typed or describes or len(apart) > 1 or names == len(pairs)


def header_place(rows: list[list[str]], width: int, chooser: Chooser) -> int | None:
    """Rows above a header are a title. They have few cells, unless the header's names are beyond doubt."""
    filled = [[columns.key(cell) for cell in row if cell.strip()] for row in rows]
    if wanted := {columns.key(column) for column in chooser.wanted if not column.isdecimal()}:
        places = [place for place, names in enumerate(filled) if wanted <= set(names)]
        if places:  # a title may repeat a column's name
            return next((place for place in places if len(filled[place]) > 1), places[0])
    known = chooser.known_names
    usual = Counter(map(len, filled)).most_common(1)[0][0] if rows else 0
    under_title = True
    for place, (row, names) in enumerate(zip(rows[: MOST_TITLE_ROWS + 1], filled)):
        sparse = len(names) + (not row[0].strip()) < min(usual, width) and (len(names) < 2 or not known & set(names))
        if sparse and len(names) < 2:
            continue
        if (under_title or known & set(names)) and _is_header(row, rows[place + 1 :], known):
            below = place + 1  # under a row of headings for groups of columns
            is_second = below < len(rows) and len(known & set(filled[below])) > len(known & set(names))
            return below if is_second and _is_header(rows[below], rows[below + 1 :], known) else place
        under_title = under_title and sparse
    return None
