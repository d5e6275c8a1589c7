"""Perplexity."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2vrnn import progress
from w2vrnn.drafts import FilePath
from w2vrnn.errors import SettingsError
from w2vrnn.lm.loading import as_model
from w2vrnn.lm.mixture import Mixture
from w2vrnn.lm.model import LanguageModel
from w2vrnn.lm.settings import Mixing
from w2vrnn.settings import RunSettings, split_options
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
    bits_per_character: float | None
    weights: dict[str, float]
    """Those of the cache and the other model, and the rate of dynamic evaluation, where used."""


def measure(mixture: Mixture, corpus: Corpus) -> Perplexity:
    total, tokens, codec = 0.0, len(corpus.ids), mixture.model.codec
    with progress.task("Scoring", tokens, "tokens") as task:
        for losses in mixture.losses(corpus.ids):
            total += float(losses.sum(dtype=np.float64))
            task.advance(len(losses))
    loss = total / tokens
    bits = loss / math.log(2) if codec.tokenizer.name == "char" else None
    return Perplexity(exponential(loss), loss, tokens, corpus.unknown, len(codec.vocabulary), bits, mixture.described())


def perplexity(
    model: LanguageModel | FilePath,
    text: Source | None = None,
    *,
    dataset: str | None = None,
    independent_lines: bool = False,
    mix: LanguageModel | FilePath | None = None,
    valid: Source | None = None,
    **options: Any,
) -> Perplexity:
    """The exact perplexity of `text`, or of a data set's test split.

    The weights of a cache and of the model to `mix` in are fitted on `valid`, or on the data set's validation split.
    Options: `Mixing`, `ReadSettings` and `RunSettings`.
    """
    mixing, reading, run = split_options(options, Mixing, ReadSettings, RunSettings)
    if (text is None) == (dataset is None):
        raise SettingsError("Give either a text to score or --dataset.")
    mixture = Mixture(as_model(model, run), None if mix is None else as_model(mix, run), mixing, independent_lines)
    if text is None:
        text, reading = datasets.test_split(str(dataset), reading)
        if valid is None and not mixture.plain:
            valid = datasets.split(datasets.find(str(dataset)), "valid")
    corpus = encode(text, mixture.model.codec, reading)
    mixture.tune_on(valid, reading, corpus.ids)
    return measure(mixture, corpus)
