"""Files of analogy questions, and of word pairs with similarity scores."""

import csv
import math
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from w2vrnn.errors import W2vrnnError
from w2vrnn.progress import log
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.reading import files, labels

MOST_LINES_ABOVE = 10


def fold(word: str) -> str:
    return unicodedata.normalize("NFC", word).upper()


def _numbered_lines(path: FilePath, encoding: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(files.lines(files.read_text(path, encoding)), 1)
    return ((number, line) for number, line in lines if line.strip().strip(",;"))


def read_analogies(path: FilePath, encoding: str) -> dict[str, list[list[str]]]:
    sections: dict[str, list[list[str]]] = {}
    name = "all"
    for number, line in _numbered_lines(path, encoding):
        line = line.strip()
        words = line.split()
        if len(words) != 4:
            words = line.replace(",", " ").replace(";", " ").split()
        if line[0] in ":#":
            name = line[1:].strip(" \t,;")
        elif len(words) == 4:
            sections.setdefault(name, []).append([fold(word) for word in words])
        else:
            raise W2vrnnError(f"{path}, line {number}: expected four words or a `: section`, but found {line[:60]!r}.")
    if not sections:
        raise W2vrnnError(f"{path} holds no questions.")
    return sections


class Layout(NamedTuple):
    """The places of a row's cells."""

    first: int
    second: int
    score: int


def _score_in(cell: str) -> float | None:
    try:
        score = float(cell.replace(",", "."))
    except ValueError:
        return None
    return score if math.isfinite(score) else None


def _layout(cells: list[str], delimiter: str) -> Layout | None:
    """The first two words, and the first number after them; or failing that, the last before them."""
    numbers = [place for place, cell in enumerate(cells) if _score_in(cell) is not None]
    filled = [place for place, cell in enumerate(cells) if cell]
    words = [place for place in filled if place not in numbers]
    if len(filled) == 3 and filled[2] in numbers:  # a word may be a number
        return Layout(*filled)
    if len(words) < 2 or not numbers or (delimiter == " " and len(words) > 2):  # a title has spaces and numbers too
        return None
    return Layout(words[0], words[1], next((place for place in numbers if place > words[1]), numbers[-1]))


def _is_header(cells: list[str]) -> bool:
    return not any(cell[0].isdecimal() or labels.is_never_a_class(cell) for cell in cells[2:3] if cell)


def read_pairs(path: FilePath, encoding: str) -> list[tuple[str, str, float]]:
    """A header, and any title above it, are passed over. The first pair's layout holds for all."""

    def not_a_pair(number: int, line: str) -> W2vrnnError:
        return W2vrnnError(f"{path}, line {number}: expected two words and a score, but found {line[:60]!r}.")

    pairs: list[tuple[str, str, float]] = []
    layout, delimiters = None, set()
    above: list[tuple[int, str, str, list[str]]] = []  # lines of several cells before the first pair
    for number, line in _numbered_lines(path, encoding):
        if line.lstrip('" ').startswith("#"):
            continue
        delimiter = next((each for each in "\t;," if line.count(each) >= 2), " ")
        row = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
        cells = [unicodedata.normalize("NFC", cell.strip()) for cell in row]
        places = layout or _layout(cells, delimiter)
        first, second, text = (cells[place] if place < len(cells) else "" for place in places or [len(cells)] * 3)
        if places and first and second and (score := _score_in(text)) is not None:
            if not layout and sum(map(bool, cells)) > 3:
                log.info(
                    "%s: taking columns %d and %d as the words, and %d as the score.", path, *(n + 1 for n in places)
                )
            layout = places
            pairs.append((first, second, score))
            delimiters.add(delimiter)
        elif pairs or number > MOST_LINES_ABOVE:
            raise not_a_pair(number, line)
        elif sum(map(bool, cells)) > 1:
            above.append((number, line, delimiter, cells))
    if not pairs:
        raise W2vrnnError(f"{path} holds no lines of two words and a score.")
    for count, (number, line, _, cells) in enumerate(each for each in above if each[2] in delimiters):
        if count or not _is_header(cells):
            raise not_a_pair(number, line)
        log.info("%s: taking line %d, %r, as the header.", path, number, line[:60])
    return pairs
