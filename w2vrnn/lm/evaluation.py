"""Perplexity."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2vrnn import progress
from w2vrnn.errors import SettingsError
from w2vrnn.lm.loading import as_models
from w2vrnn.lm.mixture import Mixture
from w2vrnn.lm.settings import Mixing
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.settings import RunSettings, split_options
from w2vrnn.storage.paths import FilePath
from w2vrnn.text import datasets
from w2vrnn.text.corpus import Corpus, encode
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import ReadSettings
from w2vrnn.text.vocabulary import UNK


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
    perplexity_without_unknown: float
    """Over the tokens other than `<unk>`, as KenLM's "excluding OOVs"."""
    vocabulary: int
    bits_per_character: float | None
    weights: dict[str, float]
    """Those of the cache and the other model, and the rate of dynamic evaluation, where used."""


def measure(mixture: Mixture, corpus: Corpus) -> Perplexity:
    ids, codec = corpus.ids, mixture.model.codec
    total = known_total = 0.0
    done = 0
    with progress.task("Scoring", len(ids), "tokens") as task:
        for losses in mixture.losses(ids):
            total += float(losses.sum(dtype=np.float64))
            known_total += float(losses.sum(dtype=np.float64, where=ids[done : done + len(losses)] != UNK))
            done += len(losses)
            task.advance(len(losses))
    loss = total / len(ids)
    return Perplexity(
        perplexity=exponential(loss),
        loss=loss,
        tokens=len(ids),
        unknown=corpus.unknown,
        perplexity_without_unknown=exponential(known_total / (len(ids) - int(corpus.counts[UNK]))),
        vocabulary=len(codec.vocabulary),
        bits_per_character=loss / math.log(2) if codec.tokenizer.name == "char" else None,
        weights=mixture.described(),
    )


def perplexity(
    model: LanguageModel | FilePath,
    text: Source | None = None,
    *,
    dataset: str | None = None,
    independent_lines: bool = False,
    mix: LanguageModel | FilePath | None = None,
    valid: Source | None = None,
    precision: str = "float32",
    **options: Any,
) -> Perplexity:
    """The exact perplexity of `text`, or of a data set's test split.

    The weights of a cache and of the model to `mix` in are fitted on `valid`, or on the data set's validation split.
    It is exact, however the model was opened, unless another `precision` is given here.
    Options: `Mixing`, `ReadSettings` and `RunSettings`.
    """
    mixing, reading, _ = split_options(options, Mixing, ReadSettings, RunSettings)
    if (text is None) == (dataset is None):
        raise SettingsError("Give either a text to score or --dataset.")
    mixture = Mixture(*as_models(model, mix, options | {"precision": precision}), mixing, independent_lines)
    if text is None:
        text, reading = datasets.test_split(str(dataset), reading)
        if valid is None and not mixture.plain:
            valid = datasets.split(datasets.find(str(dataset)), "valid")
    corpus = encode(text, mixture.model.codec, reading)
    mixture.tune_on(valid, reading, corpus.ids)
    return measure(mixture, corpus)
