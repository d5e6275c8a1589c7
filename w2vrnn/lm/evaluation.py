"""Perplexity."""

import math
from dataclasses import dataclass

import numpy as np

from w2vrnn import progress
from w2vrnn.errors import SettingsError
from w2vrnn.lm.loading import as_models
from w2vrnn.lm.mixture import Mixture
from w2vrnn.lm.settings import MixingSettings, PerplexitySettings
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.settings import UseSettings, documented, fill
from w2vrnn.storage.paths import FilePath
from w2vrnn.text import datasets
from w2vrnn.text.corpus import Corpus, encode
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import Columns, ReadSettings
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


@documented(PerplexitySettings, MixingSettings, ReadSettings, UseSettings)
def perplexity(
    model: LanguageModel | FilePath,
    text: Source | None = None,
    *,
    mix: LanguageModel | FilePath | None = None,
    valid: Source | None = None,
    dataset: str | None = None,
    independent_lines: bool = PerplexitySettings.independent_lines,
    cache: bool = MixingSettings.cache,
    dynamic: bool = MixingSettings.dynamic,
    encoding: str = ReadSettings.encoding,
    text_column: Columns | None = None,
    threads: int | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Perplexity:
    """The perplexity of `text`, or of a data set's test split. It ignores the precision that a model was opened in.

    The weights of a cache and of the model to `mix` in are fitted on `valid`, or on the data set's validation split.
    """
    arguments = locals()
    mixing, reading = MixingSettings.take(arguments), ReadSettings.take(arguments)
    use = fill(UseSettings.take(arguments), {"precision": "auto"})
    if (text is None) == (dataset is None):
        raise SettingsError("Give either a text to score or `dataset`.")
    mixture = Mixture(*as_models(model, mix, use), mixing, independent_lines)
    if text is None:
        text, reading = datasets.test_split(str(dataset), reading)
        if valid is None and not mixture.plain:
            valid = datasets.split(datasets.find(str(dataset)), "valid")
    corpus = encode(text, mixture.model.codec, reading)
    mixture.tune_on(valid, reading, corpus.ids)
    return measure(mixture, corpus)
