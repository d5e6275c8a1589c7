"""Scores for lines of text, one at a time, and the rescoring of n-best lists."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from w2vrnn.compute.threads import one_step_behind
from w2vrnn.lm.evaluation import exponential
from w2vrnn.lm.loading import as_models
from w2vrnn.lm.mixture import Mixture
from w2vrnn.lm.settings import UNKNOWN_PENALTY, MixingSettings, RescoringSettings, ScoringSettings
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.settings import UseSettings, documented
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.numbering import LINE_END, UNSEEN
from w2vrnn.text.reading import nbest, sources
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.sequences import ForeignLines, LineEncoder
from w2vrnn.text.settings import Columns, ReadSettings
from w2vrnn.text.vocabulary import EOS, EOS_WORD, UNK

SHORT_LINE = 500  # characters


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


class Scores(NamedTuple):
    """A batch of lines, with a list for each field of `LineScore`."""

    texts: list[str]
    log10_probs: list[float]
    tokens: list[int]
    unknown: list[int]
    surprisals: Iterable[Any]

    def lines(self) -> Iterator[LineScore]:
        return map(LineScore._make, zip(*self))


class Scorer:
    """Opens the models that a function's arguments name, and scores batches of lines."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        scoring, self.reading = ScoringSettings.take(arguments), ReadSettings.take(arguments)
        models = as_models(arguments["model"], arguments["mix"], UseSettings.take(arguments))
        self.mixture = Mixture(*models, MixingSettings(), independent_lines=True)
        self.mixture.tune_on(arguments["valid"], self.reading)
        default_penalty = UNKNOWN_PENALTY if self.mixture.has_unknown_class else 0
        self.penalty = default_penalty if scoring.unknown_penalty is None else scoring.unknown_penalty
        self.codec, self.per_token = self.mixture.model.codec, scoring.per_token
        self.encoder, self.foreign = LineEncoder(self.codec), ForeignLines()

    def __call__(self, lines: list[str]) -> Iterator[LineScore]:
        return self._scored((lines, self.encoder.raw(lines, self.foreign))).lines()

    def _scored(self, batch: tuple[list[str], np.ndarray]) -> Scores:
        lines, ids = batch
        ends, unseen = np.flatnonzero(ids == LINE_END) + 1, np.flatnonzero(ids == UNSEEN)
        losses = np.concatenate(list(self.mixture.losses(self.encoder.settled(ids))), dtype=np.float64)
        losses[unseen] += self.penalty * math.log(10)
        tokens, unknown = np.diff(ends, prepend=0), np.diff(np.searchsorted(unseen, ends), prepend=0)
        log10_probs = np.add.reduceat(losses, ends - tokens) / -math.log(10)
        surprisals: Iterable[Any] = itertools.repeat(None)
        if self.per_token:
            words = ([*self.codec.tokenizer.tokens(line), EOS_WORD] for line in lines)
            bits = np.split(losses / math.log(2), ends[:-1])
            surprisals = (list(zip(line, each.tolist())) for line, each in zip(words, bits))
        return Scores(lines, log10_probs.tolist(), tokens.tolist(), unknown.tolist(), surprisals)

    def batches(self, text: Source, reading: ReadSettings | None = None) -> Iterator[sources.Lines]:
        yield from sources.line_batches(text, reading or self.reading)
        self.foreign.report()

    def all_scores(self, text: Source) -> Iterator[Scores]:
        """An n-gram model scores about as fast as text is read, so there the two overlap."""
        model: Any = self.mixture.model
        overlaps = self.mixture.plain and model.kind == "ngram" and model.threads > 1
        encoded = (
            ((lines.texts, self.encoder.raw(lines.texts, self.foreign)), overlaps and lines.is_followed)
            for lines in self.batches(text)
        )
        return one_step_behind(self._scored, encoded)


def _is_one_short_line(text: Any) -> bool:
    """A string that names a file is left to the usual way, which refuses it."""
    if type(text) not in (list, tuple) or len(text) != 1 or type(text[0]) is not str:
        return False
    return len(text[0]) < SHORT_LINE and text[0].isprintable() and not os.path.isfile(text[0])


def _score_short_line(model: Any, line: str) -> LineScore:
    """With an n-gram model. Setting up for batches would take ten times as long as this."""
    codec = model.codec
    ids = list(map(codec.vocabulary.index.get, codec.tokenizer.tokens(line)))
    if unknown := ids.count(None):
        ids = [UNK if each is None else each for each in ids]
    ids.append(EOS)
    penalty = unknown * UNKNOWN_PENALTY if unknown and model.has_unknown_class else 0
    return LineScore(line, model.line_loss(ids) / -math.log(10) - penalty, len(ids), unknown)


@documented(ScoringSettings, ReadSettings, UseSettings)
def score(
    model: LanguageModel | FilePath,
    text: Source,
    *,
    mix: LanguageModel | FilePath | None = None,
    valid: Source | None = None,
    per_token: bool = ScoringSettings.per_token,
    unknown_penalty: float | None = None,
    encoding: str = ReadSettings.encoding,
    text_column: Columns | None = None,
    threads: int | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Iterator[LineScore]:
    """Scores each line from a fresh state, in order, as the lines come.

    Another model can be given to `mix` in, and `valid` text to fit its weight on.
    """
    has_defaults = mix is valid is unknown_penalty is threads is device is precision is None and not per_token
    if has_defaults and getattr(model, "kind", None) == "ngram" and _is_one_short_line(text):
        return iter([_score_short_line(model, text[0])])  # type: ignore[index]
    return itertools.chain.from_iterable(map(Scores.lines, Scorer(locals()).all_scores(text)))


@documented(ScoringSettings, ReadSettings, UseSettings)
def filter_lines(
    model: LanguageModel | FilePath,
    text: Source,
    max_perplexity: float,
    *,
    mix: LanguageModel | FilePath | None = None,
    valid: Source | None = None,
    unknown_penalty: float | None = None,
    encoding: str = ReadSettings.encoding,
    text_column: Columns | None = None,
    threads: int | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Iterator[str]:
    """The lines that reach at most `max_perplexity`; of a table, its header and whole rows.

    Another model can be given to `mix` in, and `valid` text to fit its weight on.
    """
    scorer = Scorer(locals())

    def kept() -> Iterator[str]:
        heading = None
        for lines in scorer.batches(text):
            if lines.table and lines.table.heading not in (None, heading):
                heading = str(lines.table.heading)
                yield heading
            scores = enumerate(scorer(lines.texts))
            yield from (lines.written(row) for row, line in scores if line.perplexity <= max_perplexity)

    return kept()


@dataclass(frozen=True)
class Hypothesis:
    identifier: str
    score: LineScore
    total: float
    """The first-pass score, plus the weighted log10 probability, less the word penalty."""


@documented(RescoringSettings, ScoringSettings, ReadSettings, UseSettings)
def rescore(
    model: LanguageModel | FilePath,
    text: Source,
    *,
    mix: LanguageModel | FilePath | None = None,
    valid: Source | None = None,
    first_pass: bool = RescoringSettings.first_pass,
    lm_weight: float = RescoringSettings.lm_weight,
    word_penalty: float = RescoringSettings.word_penalty,
    per_token: bool = ScoringSettings.per_token,
    unknown_penalty: float | None = None,
    encoding: str = ReadSettings.encoding,
    text_column: Columns | None = None,
    threads: int | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Iterator[list[Hypothesis]]:
    """Yields each list of an n-best file, in its order.

    Another model can be given to `mix` in, and `valid` text to fit its weight on.
    """
    rescoring = RescoringSettings.take(locals())
    scorer = Scorer(locals())

    def hypotheses() -> Iterator[Hypothesis]:
        for entries in nbest.read(scorer.batches(text, scorer.reading.as_it_is()), rescoring.first_pass):
            for entry, line in zip(entries, scorer([entry.text for entry in entries])):
                penalty = rescoring.word_penalty * len(line.text.split())
                yield Hypothesis(
                    entry.identifier, line, entry.first_pass + rescoring.lm_weight * line.log10_prob - penalty
                )

    return (list(group) for _, group in itertools.groupby(hypotheses(), lambda each: each.identifier))
