"""Perplexity."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2vrnn import progress
from w2vrnn.errors import SettingsError
from w2vrnn.lm.loading import as_model
from w2vrnn.lm.model import LanguageModel
from w2vrnn.settings import RunSettings, split_options
from w2vrnn.storage import FilePath
from w2vrnn.text import datasets
from w2vrnn.text.corpus import Corpus, encode
from w2vrnn.text.settings import ReadSettings
from w2vrnn.text.sources import Source


def exponential(loss: float) -> float:
    return math.exp(loss) if loss < 709 else math.inf


@dataclass(frozen=True)
class Perplexity:
    perplexity: float
    loss: float
    """The mean, in nats a token."""
    tokens: int
    """Line ends included."""
    unknown: int
    vocabulary: int
    bits_per_character: float | None = None


def measure(model: LanguageModel, corpus: Corpus, independent_lines: bool = False) -> Perplexity:
    total, tokens = 0.0, len(corpus.ids)
    with progress.task("Scoring", tokens, "tokens") as task:
        for losses in model.losses(corpus.ids, independent_lines):
            total += float(losses.sum(dtype=np.float64))
            task.advance(len(losses))
    bits = total / tokens / math.log(2) if model.codec.tokenizer.name == "char" else None
    return Perplexity(
        exponential(total / tokens), total / tokens, tokens, corpus.unknown, len(model.codec.vocabulary), bits
    )


def perplexity(
    model: LanguageModel | FilePath,
    text: Source | None = None,
    *,
    dataset: str | None = None,
    independent_lines: bool = False,
    **options: Any,
) -> Perplexity:
    """The exact perplexity of `text`, or of a data set's test split. Options: `ReadSettings`, `RunSettings`."""
    reading, run = split_options(options, ReadSettings, RunSettings)
    if (text is None) == (dataset is None):
        raise SettingsError("Give a text to score or --dataset, but not both.")
    model = as_model(model, run)
    if text is None:
        text, reading = datasets.test_split(str(dataset), reading)
    return measure(model, encode(text, model.codec, reading), independent_lines)
