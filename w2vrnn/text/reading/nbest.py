"""N-best lists, as rnnlm, Kaldi and Moses write them."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from w2vrnn.errors import W2vrnnError
from w2vrnn.text.reading.sources import Lines

MOSES_LINE = re.compile(r"\s*\S+ \|\|\|( |$)")
MOSES_SPAN = re.compile(r" \|\d+-\d+\|")
KALDI_NAME = re.compile(r"(.+)-(0|[1-9]\d*)")


class Entry(NamedTuple):
    identifier: str
    first_pass: float
    text: str


def read(batches: Iterator[Lines], first_pass: bool) -> Iterator[list[Entry]]:
    """Batches of hypotheses. Those of one list have one identifier: Kaldi's lose the rank at their end."""
    parsed = (
        [_entry(line, first_pass, lines.place(row)) for row, line in enumerate(lines.texts) if line.strip()]
        for lines in batches
    )
    first: list[Entry] = []
    while len(first) < 2 and (batch := next(parsed, None)) is not None:
        first += batch
    names = [entry.identifier for entry in first]
    numbered = sum(bool(KALDI_NAME.fullmatch(name)) for name in names)
    repeated = sum(above == below for above, below in itertools.pairwise(names))
    ranked = numbered > 0.9 * len(names) and repeated < 0.1 * len(names)
    for batch in filter(None, itertools.chain([first], parsed)):
        yield list(map(_without_rank, batch)) if ranked else batch


def _without_rank(entry: Entry) -> Entry:
    match = KALDI_NAME.fullmatch(entry.identifier)
    return entry._replace(identifier=match[1]) if match else entry


def _entry(line: str, first_pass: bool, place: str) -> Entry:
    if MOSES_LINE.match(line):  # identifier ||| words ||| features ||| total score
        identifier, text, _, score, *_ = [*line.split("|||"), "", ""]
        text = MOSES_SPAN.sub("", text)
    elif first_pass:
        identifier, score, text, *_ = [*line.split(None, 2), "", ""]
    else:
        identifier, text, *_ = [*line.split(None, 1), ""]
    try:
        if not math.isfinite(value := float(score) if first_pass else 0.0):
            raise ValueError(line)
    except ValueError:
        raise W2vrnnError(
            f"{place}: expected an identifier, a first-pass score and words, but found {line[:60]!r}."
        ) from None
    return Entry(identifier.strip(), value, text.strip())
