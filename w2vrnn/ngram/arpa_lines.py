"""The lines of an ARPA file: its header, and its entries as words and numbers."""

import math
import re
from collections.abc import Iterator

import numpy as np

from w2vrnn.compute.cpu.jit import helper, kernel
from w2vrnn.errors import W2vrnnError
from w2vrnn.ngram.settings import MAX_ORDER
from w2vrnn.ngram.trie import MAX_NGRAMS
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.reading import files
from w2vrnn.text.reading.blocks import whole_words

SPACE, TAB, LF, MINUS, PLUS, POINT, ZERO, E, LOWER_CASE = b" \t\n-+.0e\x20"
INFINITY = tuple(b"-infinity")
MOST_COMMENT_LINES = 1000


@helper
def _decimal(data: np.ndarray, start: int, stop: int) -> float:
    """NaN unless it is digits, perhaps with a sign and a point."""
    value, scale, digits, point = 0.0, 1.0, 0, False
    for at in range(start + (data[start] == MINUS or data[start] == PLUS), stop):
        if ZERO <= data[at] <= ZERO + 9:
            value = 10 * value + (data[at] - ZERO)
            scale *= 10 if point else 1
            digits += 1
        elif data[at] == POINT and not point:
            point = True
        else:
            return math.nan
    return (-value if data[start] == MINUS else value) / scale if digits else math.nan


@helper
def _number(data: np.ndarray, start: int, stop: int) -> float:
    if stop - start in (4, len(INFINITY)):
        same = 0
        for at in range(start, stop):
            same += data[at] | LOWER_CASE == INFINITY[at - start]
        if same == stop - start:
            return -math.inf
    for at in range(start, stop):
        if data[at] | LOWER_CASE == E:
            return _decimal(data, start, at) * 10.0 ** _decimal(data, at + 1, stop)
    return _decimal(data, start, stop)


@kernel
def _entries(data: np.ndarray, at: int, order: int, words: np.ndarray, numbers: np.ndarray) -> tuple[int, int, int]:
    """Reads whole lines from `at` up to one that is neither blank nor an entry.

    Returns where that one starts, the number of entries, and how many bytes their words take, with a space after each.
    """
    count = size = 0
    while at < len(data):
        line_start, fields, written = at, 0, size
        probability = backoff = 0.0
        while data[at] != LF:
            start = at
            while data[at] != SPACE and data[at] != TAB and data[at] != LF:
                at += 1
            if at == start:
                at += 1
                continue
            if fields == 0:
                probability = _number(data, start, at)
            elif fields > order:
                backoff = _number(data, start, at)
            else:
                for byte in data[start:at]:
                    words[written] = byte
                    written += 1
                words[written] = SPACE
                written += 1
            fields += 1
        at += 1
        if fields:
            if not (order < fields <= order + 2 and probability <= 0 and backoff < 100):
                return line_start, count, size
            numbers[count, 0], numbers[count, 1] = probability, backoff
            count, size = count + 1, written
    return at, count, size


class Lines:
    def __init__(self, path: FilePath) -> None:
        self.path, self.blocks = path, whole_words(files.read_text(path))
        self.data, self.at, self.number = b"", 0, 0  # a block of whole lines, the place in it, and the lines read

    def error(self, cause: str) -> W2vrnnError:
        return W2vrnnError(f"{self.path}, line {self.number:,}: {cause}.")

    def _has_more(self) -> bool:
        if self.at == len(self.data):
            self.data, self.at = next(self.blocks, "").encode(), 0
        return self.data.endswith(b"\n")

    def _next(self) -> str | None:
        """The next line that is not blank."""
        while self._has_more():
            start, self.at = self.at, self.data.index(LF, self.at) + 1
            self.number += 1
            if line := self.data[start : self.at].strip(b" \t\n"):
                return line.decode()
        return None

    def _line(self) -> str:
        if (line := self._next()) is None:
            raise self.error("the file is truncated before \\end\\, or its next line is far too long")
        return line

    def header(self) -> tuple[list[str], list[int]]:
        """The lines above the data, and the promised count of each order."""
        comments: list[str] = []
        while (line := self._next()) != "\\data\\":
            if line is None or len(comments) > MOST_COMMENT_LINES:
                raise W2vrnnError(f"{self.path} is neither a w2vrnn model nor an ARPA file: it has no \\data\\ line.")
            if (kind := line.split(" ")[0]) in ("iARPA", "qARPA"):
                raise W2vrnnError(
                    f"{self.path} is IRSTLM's {kind}, whose numbers are not ARPA's. "
                    "Convert it with: compile-lm --text=yes"
                )
            comments.append(line)
        counts: list[int] = []
        while match := re.fullmatch(rf"ngram\s+{len(counts) + 1}\s*=\s*(\d{{1,18}})", line := self._line()):
            counts.append(int(match[1]))
        if line != "\\1-grams:" or not 1 <= len(counts) <= MAX_ORDER or sum(counts) > MAX_NGRAMS:
            raise self.error(f"expected `ngram N=count` for up to {MAX_ORDER} orders, and then \\1-grams:")
        return comments, counts

    def section(self, order: int, promised: int, following: str) -> Iterator[tuple[str, np.ndarray]]:
        """Batches of the entries' words, with a space after each, and of their log10 probabilities and back-offs."""
        found = 0
        while self._has_more():
            start, data = self.at, np.frombuffer(self.data, np.uint8)
            words, numbers = np.empty_like(data), np.empty((len(data) // 4, 2))
            self.at, count, size = _entries(data, start, order, words, numbers)
            self.number += self.data.count(LF, start, self.at)
            found += count
            if count:
                yield words[:size].tobytes().decode(), numbers[:count]
            if self.at < len(data):
                break
        if not (line := self._line()).startswith("\\"):
            raise self.error(f"expected a log10 probability, {order} words and perhaps a back-off")
        if found != promised:
            raise self.error(f"the header promises {promised:,} {order}-grams, but the file has {found:,}")
        if line != following:
            raise self.error(f"expected {following}")
