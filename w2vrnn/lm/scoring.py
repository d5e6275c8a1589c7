"""Scores for lines of text, one at a time, and the rescoring of n-best lists."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from w2vrnn.drafts import FilePath
from w2vrnn.errors import W2vrnnError
from w2vrnn.lm.evaluation import exponential
from w2vrnn.lm.loading import as_model
from w2vrnn.lm.mixture import Mixture
from w2vrnn.lm.model import LanguageModel
from w2vrnn.lm.settings import Mixing, Rescoring
from w2vrnn.settings import RunSettings, split_options
from w2vrnn.text import sources
from w2vrnn.text.numbering import LINE_END, UNSEEN
from w2vrnn.text.sequences import LineEncoder, known_batches
from w2vrnn.text.settings import ReadSettings
from w2vrnn.text.sources import Source
from w2vrnn.text.vocabulary import EOS_WORD

UNKNOWN_WORD_LOG10 = -7
"""An unknown word gets this share of `<unk>`'s probability, as one of ten million words that the model lacks."""


class LineScore(NamedTuple):
    text: str
    log10_prob: float
    tokens: int
    """The line end included."""
    unknown: int
    surprisals: list[tuple[str, float]] | None = None
    """Each token with its -log2 p, if asked for."""

    @property
    def perplexity(self) -> float:
        return exponential(-self.log10_prob * math.log(10) / self.tokens)


def _scored(mixture: Mixture, batches: Iterator[list[str]], per_token: bool) -> Iterator[LineScore]:
    codec, encoder = mixture.model.codec, LineEncoder(mixture.model.codec)
    for lines in known_batches(codec, batches):
        ids = encoder.raw(lines)
        unseen = ids == UNSEEN
        starts = np.concatenate([[0], np.flatnonzero(ids == LINE_END) + 1])
        losses = np.concatenate(list(mixture.losses(encoder.settled(ids))))
        log10s = losses.astype(np.float64) / -math.log(10) + unseen * UNKNOWN_WORD_LOG10
        columns = np.add.reduceat(log10s, starts[:-1]), np.diff(starts), np.add.reduceat(unseen, starts[:-1], dtype=int)
        details: Iterable[Any] = itertools.repeat(None)
        if per_token:
            bits = np.split(log10s * -math.log2(10), starts[1:-1])
            details = (
                list(zip([*codec.tokenizer.tokens(line), EOS_WORD], each.tolist())) for line, each in zip(lines, bits)
            )
        yield from map(LineScore._make, zip(lines, *(column.tolist() for column in columns), details))


def _open(model: LanguageModel | FilePath, options: dict[str, Any]) -> tuple[Mixture, ReadSettings]:
    mix = options.pop("mix", None)
    valid = options.pop("valid", None)
    precision = options.pop("precision", "float32")
    reading, run = split_options(options, ReadSettings, RunSettings)
    other = None if mix is None else as_model(mix, run, precision)
    mixture = Mixture(as_model(model, run, precision), other, Mixing(), independent_lines=True)
    mixture.tune_on(valid, reading)
    return mixture, reading


def score(
    model: LanguageModel | FilePath, text: Source, *, per_token: bool = False, **options: Any
) -> Iterator[LineScore]:
    """Scores each line from a fresh state, in order, as the lines come.

    Options: `mix` (another model), `valid` (text to fit its weight on), `precision`, `ReadSettings`, `RunSettings`.
    """
    mixture, reading = _open(model, options)
    return _scored(mixture, sources.line_batches(text, reading), per_token)


def filter_lines(model: LanguageModel | FilePath, text: Source, max_perplexity: float, **options: Any) -> Iterator[str]:
    """The lines that are at most this perplexing; of a table, its header and whole rows. Options: those of `score`."""
    mixture, reading = _open(model, options)
    if not reading.reads_tables:
        lines = _scored(mixture, sources.line_batches(text, reading), False)
        return (line.text for line in lines if line.perplexity <= max_perplexity)
    rows, ahead = itertools.tee(sources.table_rows(text, reading))
    scores = _scored(mixture, sources.line_batches((cells[0] for cells, _ in ahead if cells), reading), False)
    return (written for cells, written in rows if not cells or next(scores).perplexity <= max_perplexity)


@dataclass(frozen=True)
class Hypothesis:
    identifier: str
    score: LineScore
    total: float
    """The first-pass score, plus the weighted log10 probability, less the word penalty."""


def rescore(
    model: LanguageModel | FilePath, text: Source, *, per_token: bool = False, **options: Any
) -> Iterator[list[Hypothesis]]:
    """Yields each list of an rnnlm n-best file, in its order. Options: `Rescoring`, and those of `score`."""
    own = {name: options.pop(name) for name in vars(Rescoring()) if name in options}
    mixture, reading = _open(model, options | {"text_column": "none"})
    rescoring = Rescoring(**own)
    heads: list[tuple[str, float]] = []

    def batches() -> Iterator[list[str]]:
        numbers = itertools.count(1)
        for lines in sources.line_batches(text, reading):
            parsed = [_parsed(line, number, rescoring) for line, number in zip(lines, numbers) if line.strip()]
            heads.extend((identifier, first) for identifier, first, _ in reversed(parsed))
            if parsed:
                yield [words for _, _, words in parsed]

    def hypothesis(line: LineScore) -> Hypothesis:
        identifier, first = heads.pop()
        return Hypothesis(
            identifier,
            line,
            first + rescoring.lm_weight * line.log10_prob - rescoring.word_penalty * len(line.text.split()),
        )

    hypotheses = map(hypothesis, _scored(mixture, batches(), per_token))
    return (list(group) for _, group in itertools.groupby(hypotheses, lambda each: each.identifier))


def _parsed(line: str, number: int, rescoring: Rescoring) -> tuple[str, float, str]:
    fields = [*line.split(None, 1 + rescoring.first_pass), "", ""]
    try:
        if not math.isfinite(first := float(fields[1]) if rescoring.first_pass else 0.0):
            raise ValueError(line)
    except ValueError:
        raise W2vrnnError(
            f"Line {number}: expected an identifier, a first-pass score and words, but found {line[:60]!r}."
        ) from None
    return fields[0], first, fields[1 + rescoring.first_pass].rstrip()
