"""Decides what a table's columns are: its header, and which holds the text, the label, the source or the target.

A column is taken when it has a usual name, or when it is the only one that could serve. Otherwise the user is asked.
"""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Protocol

from w2vrnn.errors import W2vrnnError
from w2vrnn.progress import log
from w2vrnn.text.reading import labels

TEXT_NAMES = {"text", "document", "sentence", "review", "content", "comment", "message", "리뷰", "내용", "문장", "본문"}
LABEL_NAMES = {"label", "class", "category", "sentiment", "target", "라벨", "레이블", "분류"}
PAIR_NAMES = {"source": {"source", "src", "input", "원문"}, "target": {"target", "tgt", "output", "번역문"}}
ID_NAMES = {"id", "idx", "index", "번호"}
USUAL_NAMES = TEXT_NAMES.union(LABEL_NAMES, ID_NAMES, *PAIR_NAMES.values())

NAME = re.compile(r"[^\W\d][\w.()/#:-]{0,30}(?<!\.)( [\w()/#-]{1,20}){0,2}")
NUMBER = re.compile(r"[-+]?\d[\d.,]*%?|nan", re.IGNORECASE)
DATE = re.compile(r"\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}")
# In a script with spaces, a word has letters, and no digit or mark of an address. Others run words and digits together.
WORD = re.compile(r"[^\d/@_]*[^\W\d_][^\d/@_]*|.*[\u0e00-\u0eff\u3040-\u30ff\u3130-\u318f\u4e00-\u9fff가-힣].*")
MOST_ROWS_TO_JUDGE = 20_000


class HasColumns(Protocol):
    name: str
    names: list[str]
    """One for each column, which is empty if it has no name."""

    def sample(self) -> list[list[str]]: ...


def key(name: str) -> str:
    """Names match whatever their case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", name).strip().strip('"').casefold().split())


class Column:
    """What some of a column's cells say about it."""

    def __init__(self, rows: Sequence[Sequence[str]], place: int) -> None:
        self.place = place
        self.values = [value for row in rows if place < len(row) and (value := row[place].strip())]
        self.counts = Counter(self.values)
        self.some = [value[:300] for value in self.values[:: len(self.values) // 200 + 1]]

    def share(self, test: Callable[[str], object]) -> float:
        return sum(bool(test(value)) for value in self.some) / max(len(self.some), 1)

    @cached_property
    def words(self) -> float:
        """The mean number in a cell."""
        return sum(len(value.split()) for value in self.some) / max(len(self.some), 1)

    @cached_property
    def size(self) -> int:
        """The bytes of its different values: how much it has to say."""
        return sum(len(value.encode(errors="replace")) for value in self.counts)

    @cached_property
    def is_language(self) -> bool:
        """As opposed to numbers, dates, codes and addresses."""
        tokens = [token for value in self.some for token in value.split() if any(map(str.isalnum, token))]
        return sum(bool(WORD.fullmatch(token)) for token in tokens) > 0.6 * len(tokens)

    @property
    def is_numbers(self) -> bool:
        return self.share(NUMBER.fullmatch) > 0.9

    @property
    def repeats(self) -> bool:
        """Whether it has a few values, again and again."""
        return len(self.values) > len(self.counts) and len(self.counts) <= max(len(self.values) / 2, 2)

    def could_be_named(self, cell: str) -> bool:
        """A survey names its columns by its questions."""
        is_question = cell.endswith("?") and self.share(lambda value: value.endswith("?")) < 0.1
        return is_question or bool(NAME.fullmatch(cell))

    @property
    def is_attribution(self) -> bool:
        """Whether every cell starts alike, as a licence or an address does."""
        return len(self.values) > 1 and len({value[:6] for value in self.some}) == 1


def is_header(row: Sequence[str], below: Sequence[Sequence[str]], known_names: Collection[str]) -> bool:
    """Whether `row` names the columns of the rows `below`."""
    cells = {place: " ".join(cell.split()) for place, cell in enumerate(row) if cell.strip()}
    if len(cells) > 1 and list(cells.values()) == [str(number) for number in range(len(cells))]:
        return not all(Column(below, place).is_numbers for place in cells)  # as pandas names columns by default
    below = [other for other in below if other != row]
    columns = [(cell, Column(below, place)) for place, cell in cells.items()]
    if not cells or any(NUMBER.fullmatch(cell) for cell in cells.values()):
        return False
    if any(cell in column.counts and key(cell) not in known_names for cell, column in columns):
        return False
    names = [(cell, column) for cell, column in columns if column.could_be_named(cell)]
    if any(key(cell) in known_names and column.counts[cell] < 2 for cell, column in columns):
        return 2 * len(names) >= len(columns) or any(column.is_numbers for _, column in columns)
    if any(column.is_numbers and not labels.is_never_a_class(cell) for cell, column in names):
        return True
    if len(names) < len(columns) or not below:
        return False
    if all(" " not in cell and column.share(lambda value: " " in value) > 0.9 for cell, column in names):
        return True
    return len(names) > 1 and any(column.repeats or column.share(NAME.fullmatch) < 0.1 for _, column in names)


def places_of(table: HasColumns, given: Sequence[str]) -> list[int]:
    """A column is given by its name, or by its number from 1."""
    keys, places = list(map(key, table.names)), []
    for column in given:
        if column.isdecimal() and 1 <= int(column) <= len(keys):
            places.append(int(column) - 1)
        elif keys.count(key(column)) == 1:
            places.append(keys.index(key(column)))
        else:
            fault = "several columns named" if key(column) in keys else "no column"
            raise W2vrnnError(f"{table.name} has {fault} {column!r}. {_listing(table)}")
    return places


def _shown(table: HasColumns, place: int) -> str:
    return " ".join(table.names[place].split())[:30] or str(place + 1)


def _listing(table: HasColumns) -> str:
    places = range(min(len(table.names), 40))
    if any(table.names):
        return f"Its columns are: {', '.join(_shown(table, place) for place in places)}."
    first = [*next(iter(table.sample()), []), *[""] * len(places)]
    return f"It has no header, and its columns are: {', '.join(f'{n + 1} ({first[n][:30]!r})' for n in places)}."


class Chooser:
    """Chooses the columns for one command, so that all its tables of one layout are read alike."""

    def __init__(self, **given: Sequence[str]) -> None:
        """`given` has the columns that the user named, if any, for each role: text, label, source or target."""
        self.given = given
        self.earlier: dict[tuple[str, ...], dict[str, list[int]]] = {}

    @property
    def wanted(self) -> list[str]:
        return [column for columns in self.given.values() for column in columns]

    @property
    def known_names(self) -> set[str]:
        return USUAL_NAMES | set(itertools.chain.from_iterable(self.earlier)) - {""}

    def choose(self, table: HasColumns) -> list[list[int]]:
        """The places of each role's columns."""
        layout = tuple(map(key, table.names))
        earlier = self.earlier.get(layout)
        if earlier and any(layout):
            return list(earlier.values())
        chosen = {role: places_of(table, columns) for role, columns in self.given.items()}
        taken = list(itertools.chain.from_iterable(chosen.values()))
        if len(set(taken)) < len(taken):
            raise W2vrnnError(f"{' and '.join(f'--{role}-column' for role in chosen)} name the same column.")
        open_roles = [role for role, places in chosen.items() if not places]
        if open_roles:
            _fill(table, chosen)
        if unsure := [role for role, places in chosen.items() if not places]:
            if earlier:  # a test file may be too short to tell by itself
                return list(earlier.values())
            raise _question(table, unsure, may_be_plain=len(chosen) == 1)
        if open_roles and chosen != earlier:
            choices = (f"column {_shown(table, chosen[role][0])} as the {role}" for role in open_roles)
            log.info("%s: taking %s.", table.name, " and ".join(choices))
        self.earlier[layout] = chosen
        return list(chosen.values())


def _question(table: HasColumns, roles: list[str], may_be_plain: bool) -> W2vrnnError:
    flags = " and ".join(f"--{role}-column {'NAME' if any(table.names) else 'NUMBER'}" for role in roles)
    plain = " To read the file as plain text, pass --text-column none." if may_be_plain else ""
    return W2vrnnError(
        f"{table.name} is a table, and it is not clear which column is the {' and which the '.join(roles)}. "
        f"Choose with {flags}. {_listing(table)}{plain}"
    )


def _fill(table: HasColumns, chosen: dict[str, list[int]]) -> None:
    """Gives each role that has no column yet the only one that suits it, if there is just one."""
    rows = table.sample()
    rows = rows[:: len(rows) // MOST_ROWS_TO_JUDGE + 1]
    columns = [Column(rows, place) for place in range(len(table.names))]

    def free() -> list[Column]:
        return [column for column in columns if not any(column.place in places for places in chosen.values())]

    def named(names: Collection[str]) -> list[Column]:
        return [column for column in free() if key(table.names[column.place]) in names]

    def take(role: str, candidates: list[Column]) -> None:
        if role in chosen and not chosen[role] and len(candidates) == 1:
            chosen[role] = [candidates[0].place]

    if "source" in chosen:
        if len(columns) == 2 or all(chosen[role] or named(names) for role, names in PAIR_NAMES.items()):
            for role, names in PAIR_NAMES.items():
                take(role, named(names))
        sides = _sides([column for column in free() if column not in named(ID_NAMES)])
        open_roles = [role for role in chosen if not chosen[role]]
        if len(sides) == len(open_roles):
            for role, column in zip(open_roles, sides):
                take(role, [column])
        return

    take("label", named(LABEL_NAMES))
    prose = _prose(free()) if len(columns) > 1 else columns
    take("text", [column for column in named(TEXT_NAMES) if column in prose or not prose] or prose)
    if not named(LABEL_NAMES):
        others = [column for column in free() if column not in named(ID_NAMES) and column.share(DATE.match) < 0.5]
        if not chosen["text"]:
            others = [column for column in others if column not in prose]
        take("label", [column for column in others if column.repeats and len(column.counts) > 1])


def _prose(columns: list[Column]) -> list[Column]:
    """The column that has most to say, and any that is not far behind it."""
    best = max((column for column in columns if column.is_language), key=lambda column: column.size, default=None)
    if best is None or (best.repeats and best.words < 1.5 and best.size < 20 * len(best.counts)):
        return []

    def rivals(column: Column) -> bool:
        if not column.is_language:
            return column.words >= 3 and column.size > best.size
        as_varied = 2 * len(column.counts) >= len(best.counts)
        return as_varied and (column.words >= 3 or 3 * column.size >= best.size)

    return [column for column in columns if rivals(column)]


def _sides(columns: list[Column]) -> list[Column]:
    """The columns that could be a source or a target: all but identifiers, and notes after the second."""
    columns = [column for column in columns if column.values]
    if len(columns) > 2 and sum(column.is_language for column in columns) >= 2:
        columns = [column for column in columns if column.repeats or column.share(str.isdecimal) < 1]
    after_sentences = all(column.is_language and column.words >= 2 for column in columns[:2])

    def is_note(column: Column) -> bool:
        is_prose = column.is_language and column.words >= 2 and not column.repeats
        return column.is_attribution or (after_sentences and not is_prose and not column.is_numbers)

    return columns[:2] + [column for column in columns[2:] if not is_note(column)]
