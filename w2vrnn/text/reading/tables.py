"""A table, whatever file it came from: a grid of cells under a header, or records with keys."""

import itertools
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from w2vrnn.errors import W2vrnnError
from w2vrnn.text.reading import columns, headers
from w2vrnn.text.reading.columns import Chooser, Column
from w2vrnn.text.reading.files import HEAD_LINES

SAMPLE_ROWS = 1000


class Row(NamedTuple):
    line: int
    cells: Any
    """A list of strings, or a mapping."""
    written: str | None = None
    """The whole row as a text file has it."""


def cell_text(value: Any) -> str:
    """A spreadsheet's 1.0 is 1, and pandas's NaN is an empty cell."""
    if isinstance(value, float):
        return "" if value != value else str(int(value)) if value.is_integer() else str(value)
    return "" if value is None else str(value)


class Table(ABC):
    """Its rows come in batches, as they arrive. Unless it is `patient`, it is judged by those that are there."""

    names: list[str]
    heading: str | None = None
    """The header, as a text file has it."""

    def __init__(self, name: str, batches: Iterator[list[Row]], patient: bool = True) -> None:
        self.name, self._batches = name, batches
        self._head: list[Row] = []
        self.read_ahead(SAMPLE_ROWS if patient else 1)

    def read_ahead(self, rows: float) -> None:
        while len(self._head) < rows and (batch := next(self._batches, None)) is not None:
            self._head += batch

    @abstractmethod
    def sample(self) -> list[list[str]]:
        """The cells of the rows that have been read ahead."""

    @abstractmethod
    def _reader(self, places: Sequence[int], text_places: Collection[int]) -> Callable[[Row], Sequence[str] | None]:
        """A function that gives a row's cells at `places`, or None for a row that holds no data."""

    def written(self, row: Row) -> str:
        """The whole row. That of a file that is not text becomes a line of JSON."""
        if row.written is not None:
            return row.written
        record = row.cells
        if not isinstance(record, Mapping):
            record = {name or str(place): cell for place, (name, cell) in enumerate(zip(self.names, record), 1)}
        return json.dumps({str(name): value for name, value in record.items()}, ensure_ascii=False, default=str)

    def read(self, chooser: Chooser) -> Iterator[tuple[list[Row], list[list[str]]]]:
        """Batches of rows, and for each of the chooser's roles their values. Several columns of a role are joined."""
        self.read_ahead(1)
        if not self._head:
            return
        roles = chooser.choose(self)
        texts = {place for role, places in zip(chooser.given, roles) if role != "label" for place in places}
        cells_of = self._reader(list(itertools.chain.from_iterable(roles)), texts)
        head, self._head = self._head, []
        for batch in itertools.chain([head], self._batches):
            found = list(map(cells_of, batch))
            if rows := [row for row, cells in zip(batch, found) if cells is not None]:
                values = iter(zip(*(cells for cells in found if cells is not None)))
                yield rows, [_joined([next(values) for _ in places]) for places in roles]


def _joined(parts: list[Sequence[str]]) -> list[str]:
    return list(parts[0]) if len(parts) == 1 else [" ".join(filter(None, cells)) for cells in zip(*parts)]


class Records(Table):
    """JSON Lines, Parquet, or Python's dictionaries."""

    def __init__(self, name: str, batches: Iterator[list[Row]], patient: bool = True) -> None:
        super().__init__(name, batches, patient)
        spellings = {columns.key(str(name)): name for row in self._head[:SAMPLE_ROWS] for name in row.cells}
        self._keys = list(spellings.values())
        self.names = list(map(str, self._keys))

    def sample(self) -> list[list[str]]:
        values = ([row.cells.get(name) for name in self._keys] for row in self._head)
        return [["" if isinstance(value, bytes) else cell_text(value) for value in row] for row in values]

    def _reader(self, places: Sequence[int], text_places: Collection[int]) -> Callable[[Row], Sequence[str] | None]:
        keys = [self._keys[place] for place in places]
        return lambda row: [self._value(row, name) for name in keys]

    def _value(self, row: Row, name: Any) -> str:
        record = row.cells
        if None in record:  # where csv.DictReader puts them
            raise W2vrnnError(f"{self.name}, line {row.line}: the row has more cells than the header. Quote its text.")
        if name not in record:
            spellings = {columns.key(str(each)): each for each in record}
            if columns.key(str(name)) not in spellings:
                keys = ", ".join(map(str, record))
                raise W2vrnnError(f"{self.name}, line {row.line}: there is no {name}. Its keys are: {keys}.")
            name = spellings[columns.key(str(name))]
        if isinstance(record[name], list | tuple | dict | bytes):
            raise W2vrnnError(f"{self.name}, line {row.line}: {name} holds a list or an object, not text.")
        return cell_text(record[name])


class Grid(Table):
    """Rows of cells, perhaps under a title and a header.

    Text that held the delimiter without quotes has spilt into unnamed columns on its right. `unsplit` gives a row's
    text from a column to its end.
    """

    def __init__(
        self,
        name: str,
        batches: Iterator[list[Row]],
        chooser: Chooser,
        unsplit: Callable[[Row, int], str],
        patient: bool = True,
    ) -> None:
        super().__init__(name, map(_without_empty_rows, batches), patient)
        self._unsplit, self._header = unsplit, None
        rows = [row.cells for row in self._head[:HEAD_LINES]]
        width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
        self.names = [""] * width
        if (place := headers.header_place(rows, width, chooser)) is not None:
            _, self._header, self.heading = self._head[place]
            self.names = [cell.strip() for cell in self._header]
            del self._head[: place + 1]
        elif width > 1:
            del self._head[: _title_rows(self._head[: headers.MOST_TITLE_ROWS + 1])]
        self._padded_width = len(self.names)
        numbered = [int(column) for column in chooser.wanted if column.isdecimal()]
        while len(self.names) > max([1, *numbered]) and self._is_padding(len(self.names) - 1):
            self.names.pop()

    def _is_padding(self, place: int) -> bool:
        if self.names[place]:
            return False
        rows = self.sample()[:SAMPLE_ROWS]
        column = Column(rows, place)
        if self._header is None:
            return len(column.values) < len(rows) / 2
        return len(column.values) < max(len(rows), 1) or (column.is_language and not column.repeats)

    def sample(self) -> list[list[str]]:
        return [row.cells for row in self._head]

    def _reader(self, places: Sequence[int], text_places: Collection[int]) -> Callable[[Row], Sequence[str] | None]:
        width, needed = len(self.names), max(places) + 1

        def cells_of(row: Row) -> Sequence[str] | None:
            cells = row.cells
            if width > 1 and cells == self._header:  # files that were joined repeat it
                return None
            spills = len(cells) > width and any(cell.strip() for cell in cells[width:])
            if spills and width - 1 in text_places and (len(cells) <= self._padded_width or width == 1):
                cells = [*cells[: width - 1], self._unsplit(row, width - 1)]
            elif spills or len(cells) < needed:
                filled = max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)
                raise W2vrnnError(
                    f"{self.name}, line {row.line}: {filled if spills else len(cells)} cells, where the table has "
                    f"{width}. Quote text that holds the separator or a line break. For a file that only looks "
                    "like a table, pass `text_column='none'`."
                )
            return [cells[place] for place in places]

        return cells_of


def _without_empty_rows(batch: list[Row]) -> list[Row]:
    """A quoted empty cell by itself is an empty text."""
    return [row for row in batch if any(map(str.strip, row.cells)) or row.written == '""']


def _title_rows(rows: list[Row]) -> int:
    """With no header under it, a title is told from a row that lacks cells by an empty row after it, or by a #."""
    count = next((place for place, row in enumerate(rows) if any(map(str.strip, row.cells[1:]))), 0)
    if not count:
        return 0
    set_apart = rows[count].line > rows[count - 1].line + 1 and "\n" not in rows[count - 1].cells[0]
    return count if set_apart or all(row.cells[0].startswith("# ") for row in rows[:count]) else 0
