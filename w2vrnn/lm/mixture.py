"""A language model mixed with its cache and with another model, by weights that are fitted on validation text."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from w2vrnn import progress
from w2vrnn.compute.threads import one_blas_thread
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.lm import adaptation
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.lm.settings import MixingSettings
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import IdStore, encode, slices
from w2vrnn.text.holdout import text_overlap
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import ReadSettings
from w2vrnn.text.vocabulary import UNK

TUNING_TOKENS, RATE_TUNING_TOKENS = 100_000, 10_000
RATE_FACTORS = (0.3, 0.8, 1.5)
DEFAULT_CACHE_WEIGHT, DEFAULT_MIX_WEIGHT = 0.1, 0.25
FITTING_ROUNDS = 100


class _Stream:
    """Hands out values in whatever amounts are asked for."""

    def __init__(self, pieces: Iterable[np.ndarray]) -> None:
        self.pieces, self.held = iter(pieces), np.zeros(0, np.float32)

    def take(self, count: int) -> np.ndarray:
        while len(self.held) < count:
            self.held = np.concatenate([self.held, next(self.pieces)])
        taken, self.held = self.held[:count], self.held[count:]
        return taken


class Mixture:
    """Its parts, in order: the model, its caches, the other model. It predicts the first model's vocabulary."""

    def __init__(
        self, model: LanguageModel, other: LanguageModel | None, mixing: MixingSettings, independent_lines: bool
    ) -> None:
        if mixing.cache or mixing.dynamic:
            if not isinstance(model, RecurrentModel):
                raise SettingsError(
                    "`cache` and `dynamic` need a recurrent model as `model`. An n-gram model goes in `mix`."
                )
            if independent_lines:
                raise SettingsError(
                    "`cache` and `dynamic` learn from earlier lines, which `independent_lines` forbids."
                )
        self.model, self.other, self.cache, self.independent_lines = model, other, mixing.cache, independent_lines
        self.rate = adaptation.DYNAMIC_RATE if mixing.dynamic else 0.0
        weights = []
        if mixing.cache:
            weights += [DEFAULT_CACHE_WEIGHT / len(adaptation.CACHE_SHARPNESS)] * len(adaptation.CACHE_SHARPNESS)
        if other:
            weights.append(DEFAULT_MIX_WEIGHT)
        self.weights = np.array([1 - sum(weights), *weights])
        if other:
            self.other_ids, self.other_losses, self.other_only = _translation(model, other)

    @property
    def plain(self) -> bool:
        return len(self.weights) == 1 and not self.rate

    @property
    def has_unknown_class(self) -> bool:
        """Words that only the other model knows make one too."""
        return self.model.has_unknown_class or bool(
            self.other and (self.other.has_unknown_class or self.other_only is not None)
        )

    def _log_parts(self, ids: np.ndarray) -> Iterator[np.ndarray]:
        """(tokens, parts) log probabilities, a stretch at a time."""
        pieces: Iterable[tuple[np.ndarray, np.ndarray | None]]
        if isinstance(self.model, RecurrentModel) and (self.cache or self.rate):
            pieces = adaptation.Reader(self.model, self.rate).read(ids)
        else:
            pieces = zip(self.model.losses(ids, self.independent_lines), itertools.repeat(None))
        if self.other:
            translated = IdStore(self.other_ids[part] for part in slices(ids)).array()
            others = _Stream(self.other.losses(translated, self.independent_lines, self.other_only))
        cache, start = adaptation.Cache(), 0
        for losses, features in pieces:
            these = ids[start : start + len(losses)]
            start = start + len(losses)
            columns = [-losses[:, None]]
            if self.cache and features is not None:
                columns.append(np.log(np.maximum(cache.probabilities(features, these, np.exp(-losses[0])), 1e-300)))
            if self.other:
                columns.append(-(others.take(len(these)) + self.other_losses[these])[:, None])
            yield np.hstack(columns, dtype=np.float64)

    def losses(self, ids: np.ndarray) -> Iterator[np.ndarray]:
        if self.plain:
            yield from self.model.losses(ids, self.independent_lines)
            return
        with one_blas_thread():
            for parts in self._log_parts(ids):
                yield -np.logaddexp.reduce(parts + np.log(self.weights), axis=1)

    def tune_on(self, valid: Source | None, reading: ReadSettings, scored: np.ndarray | None = None) -> None:
        if valid is None:
            if not self.plain:
                progress.log.info("Using default weights. With `valid` FILE they are fitted to text like yours.")
            return
        if self.plain:
            raise SettingsError("`valid` tunes `mix`, `cache` or `dynamic`, and none of them is given.")
        ids = encode(valid, self.model.codec, reading).ids
        if scored is not None and _overlap(ids[:TUNING_TOKENS], scored, self.model.codec) > 0.5:
            raise SettingsError(
                "`valid` is largely the text being scored, which would flatter the result. Give other text."
            )
        self._tune(ids)

    def _tune(self, ids: np.ndarray) -> None:
        """Picks dynamic evaluation's rate from a few, and fits the weights by expectation-maximisation."""
        if self.rate and isinstance(model := self.model, RecurrentModel):
            trial = ids[:RATE_TUNING_TOKENS]
            totals = {adaptation.DYNAMIC_RATE * factor: 0.0 for factor in RATE_FACTORS}
            with progress.task("Tuning the rate", len(totals) * len(trial), "tokens") as task:
                for rate in totals:
                    for losses, _ in adaptation.Reader(model, rate).read(trial):
                        totals[rate] += np.nan_to_num(losses.sum(), nan=np.inf)
                        task.advance(len(losses))
            self.rate = min(totals, key=totals.__getitem__)
        if len(self.weights) == 1:
            return
        ids, pieces = ids[:TUNING_TOKENS], []
        with one_blas_thread(), progress.task("Tuning the weights", len(ids), "tokens") as task:
            for parts in self._log_parts(ids):
                pieces.append(np.exp(parts - parts.max(axis=1, keepdims=True)))
                task.advance(len(parts))
        probabilities = np.concatenate(pieces)
        for _ in range(FITTING_ROUNDS):
            posteriors = self.weights * probabilities / (probabilities @ self.weights)[:, None]
            self.weights = np.maximum(posteriors.mean(axis=0), 1e-12)

    def described(self) -> dict[str, float]:
        mix = float(self.weights[-1]) if self.other else 0
        cache = float(self.weights[1 : 1 + len(adaptation.CACHE_SHARPNESS)].sum()) if self.cache else 0
        figures = {"cache": cache, "mix": mix, "dynamic_rate": self.rate}
        return {name: value for name, value in figures.items() if value}


def _overlap(some: np.ndarray, others: np.ndarray, codec: Codec) -> float:
    """The share of the shorter text that the longer one has too."""
    shorter, longer = sorted((some, others), key=len)
    return text_overlap(longer, shorter, codec)


def _translation(model: LanguageModel, other: LanguageModel) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Makes `other` a distribution over the vocabulary of `model`.

    Words that only `other` has count as its `<unk>`. The words that it lacks, and `<unk>` itself, share that by their
    counts. Returns each word's id in `other`, the loss to add for its share, and any ids that only `other` has.
    """
    ours, theirs = model.codec, other.codec
    ids = np.array([theirs.vocabulary.index.get(word, UNK) for word in ours.vocabulary.words], np.int32)
    names = {ours.tokenizer.name, theirs.tokenizer.name}
    if len(names) > 1 and names != {"word", "space"}:
        raise W2vrnnError(
            f"The models cannot be mixed: they have different tokens (by the {ours.tokenizer.name} and "
            f"{theirs.tokenizer.name} tokenisers). Train both with the same `tokenizer`."
        )
    shares = np.where(ids == UNK, model.frequencies(), 0)
    losses = -np.log(shares / shares.sum(), out=np.zeros(len(ids)), where=ids == UNK)
    other_only = np.setdiff1d(np.arange(len(theirs.vocabulary), dtype=np.int32), ids)
    return ids, losses, other_only if len(other_only) else None
