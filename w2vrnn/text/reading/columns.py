"""Decides what a table's columns are: which holds the text, the label, the source or the target.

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

TEXT_NAMES = {"text", "document", "sentence", "review", "content", "comment", "message", "리뷰", "내용", "문장", "본문"}
LABEL_NAMES = {"label", "class", "category", "sentiment", "target", "라벨", "레이블", "분류"}
PAIR_NAMES = {"source": {"source", "src", "input", "원문"}, "target": {"target", "tgt", "output", "번역문"}}
WEAK_LABEL_NAMES = {"category", "target", "분류"}  # these may also say what a text is about
LIKELY_LABEL_NAMES = {"labels", "rating", "stars", "score", "emotion", "polarity", "stance", "intent", "평점", "감정"}
TITLE_NAMES = {"title", "subject", "headline", "summary", "제목"}
SPLIT_VALUES = {"train", "training", "test", "dev", "val", "valid", "validation"}
ID_NAMES = {"id", "idx", "index", "번호"}
USUAL_NAMES = TEXT_NAMES.union(LABEL_NAMES, ID_NAMES, *PAIR_NAMES.values())

NUMBER = re.compile(r"[-+]?\d[\d.,]*%?|nan", re.IGNORECASE)
IDENTIFIER = re.compile(r"[\w-]+")
DATE = re.compile(r"\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}")
# In a script with spaces, a word has letters, and no digit or mark of an address. Others run words and digits together.
WORD = r"[^\d/@_]*[^\W\d_][^\d/@_]*|.*[\u0e00-\u0eff\u3040-\u30ff\u3130-\u318f\u4e00-\u9fff가-힣].*"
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
        return sum(bool(re.fullmatch(WORD, token)) for token in tokens) > 0.6 * len(tokens)

    @property
    def is_numbers(self) -> bool:
        return self.share(NUMBER.fullmatch) > 0.9

    @property
    def repeats(self) -> bool:
        """Whether it has a few values, again and again."""
        return len(self.values) > len(self.counts) and len(self.counts) <= max(len(self.values) / 2, 2)

    @property
    def is_category(self) -> bool:
        return self.repeats and self.words < 1.5 and self.size < 20 * len(self.counts)

    @property
    def is_identifiers(self) -> bool:
        return not (self.repeats or self.is_language) and self.share(IDENTIFIER.fullmatch) == 1

    @property
    def is_dates(self) -> bool:
        return self.share(DATE.match) > 0.9

    @property
    def names_splits(self) -> bool:
        return bool(self.values) and {value.casefold() for value in self.counts} <= SPLIT_VALUES

    @property
    def could_be_labels(self) -> bool:
        return self.repeats and len(self.counts) > 1 and not self.is_dates and not self.names_splits

    @property
    def is_attribution(self) -> bool:
        """Whether every cell starts alike, as a licence or an address does."""
        return len(self.values) > 1 and len({value[:6] for value in self.some}) == 1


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
    """Chooses the columns for one command, so that the same names serve in all its tables."""

    def __init__(self, leading_labels: Sequence[Sequence[str]] = (), **given: Sequence[str]) -> None:
        """`given` has the columns that the user named, if any, for each role: text, label, source or target.

        Where no label is wanted, a line's first word is a column only if all are in one list of `leading_labels`, and
        some are its first.
        """
        self.given, self.leading_labels = given, leading_labels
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
        for names, roles in self.earlier.items():
            wanted = [[names[place] for place in places] for places in roles.values()]
            if all(name and layout.count(name) == 1 for each in wanted for name in each):
                return [list(map(layout.index, each)) for each in wanted]
        earlier = self.earlier.get(layout)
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
    example = "NAME" if any(table.names) else "NUMBER"
    settings = " and ".join(f"`{role}_column={example}`" for role in roles)
    plain = " To read the file as plain text, pass `text_column='none'`." if may_be_plain else ""
    return W2vrnnError(
        f"{table.name} is a table, and it is not clear which column is the {' and which the '.join(roles)}. "
        f"Choose with {settings}. {_listing(table)}{plain}"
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
        if len(sides) == len(open_roles) and not (len(columns) > 2 and len({side.repeats for side in sides}) > 1):
            for role, column in zip(open_roles, sides):
                take(role, [column])
        return

    by_name = [column for column in named(LABEL_NAMES) if not column.names_splits]
    if by_name != named(WEAK_LABEL_NAMES) or not named(LIKELY_LABEL_NAMES):
        take("label", by_name)
    prose = _prose(free()) if len(columns) > 1 else columns
    take("text", _texts(named({"text"}), named(TEXT_NAMES), prose, named(TITLE_NAMES)))
    if not by_name:
        others = [
            column for column in free() if column not in named(ID_NAMES) and (chosen["text"] or column not in prose)
        ]
        take("label", [column for column in others if column.could_be_labels or column in named(LIKELY_LABEL_NAMES)])


def _texts(named_text: list[Column], named: list[Column], prose: list[Column], titles: list[Column]) -> list[Column]:
    """The columns that could be the text. A usual name decides, unless there is other prose than a title."""
    if named_text and named_text[0].values:
        return named_text
    if len(named) != 1:
        return [column for column in named if column in prose] or prose
    return named + [column for column in prose if column not in named + titles and 4 * column.size > named[0].size]


def _prose(columns: list[Column]) -> list[Column]:
    """The column that has most to say, and any that is not far behind it."""
    best = max((column for column in columns if column.is_language), key=lambda column: column.size, default=None)
    if best is None or best.is_category:
        return []

    def is_comparable(column: Column) -> bool:
        if not column.is_language:
            return column.words >= 3 and column.size > best.size
        as_varied = 2 * len(column.counts) >= len(best.counts)
        return as_varied and (column.words >= 3 or 3 * column.size >= best.size)

    return [column for column in columns if is_comparable(column)]


def _sides(columns: list[Column]) -> list[Column]:
    """The columns that could be a source or a target: all but identifiers, and notes after the second."""
    columns = [column for column in columns if column.values]
    if len(columns) > 2 and sum(column.is_language for column in columns) >= 2:
        columns = [column for column in columns if not column.is_identifiers]
    after_sentences = all(column.is_language and column.words >= 2 for column in columns[:2])

    def is_note(column: Column) -> bool:
        is_prose = column.is_language and column.words >= 2 and not column.repeats
        return column.is_attribution or (after_sentences and not is_prose and not column.is_numbers)

    return columns[:2] + [column for column in columns[2:] if not is_note(column)]
