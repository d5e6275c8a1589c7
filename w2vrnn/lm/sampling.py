"""Writing text with a language model, and asking it what comes next."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from w2vrnn.compute.backends import compiling_ahead
from w2vrnn.errors import SettingsError
from w2vrnn.lm.loading import as_models
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.lm.settings import SamplingSettings
from w2vrnn.nn import decoding
from w2vrnn.nn.decoding import State
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.nn.settings import DecodingSettings
from w2vrnn.progress import log
from w2vrnn.settings import TOP, UseSettings, documented
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.vocabulary import EOS, UNK


class Prediction(NamedTuple):
    word: str
    probability: float


def _ids(model: LanguageModel, tokens: list[str]) -> list[int]:
    index = model.codec.vocabulary.index
    if unknown := [token for token in dict.fromkeys(tokens) if token not in index]:
        log.warning("The model does not know: %s", ", ".join(unknown))
    return [index.get(token, UNK) for token in tokens]


@dataclass(frozen=True, eq=False, repr=False)
class Context:
    """A model after some text. It never changes, so one context can be continued in many ways."""

    model: LanguageModel
    state: State
    logits: np.ndarray

    def __repr__(self) -> str:
        return f"<Context: {', '.join(f'{word!r} {p:.3f}' for word, p in self.top(5))}, ...>"

    @classmethod
    def after(cls, model: LanguageModel, state: State, ids: list[int]) -> "Context":
        return cls(model, state, model.advance(state, np.array(ids, np.int32)[:, None])[0])

    def then(self, text: str) -> "Context":
        ids = _ids(self.model, self.model.codec.tokenizer.tokens(text))
        return self.after(self.model, self.model.select(self.state, np.zeros(1, int)), ids) if ids else self

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Of each of `model.codec.vocabulary.words` coming next."""
        return self._softmax()

    def _softmax(self) -> np.ndarray:
        return np.exp(decoding.log_softmax(self.logits.astype(np.float64)))

    def top(self, count: int = TOP) -> list[Prediction]:
        words, probabilities = self.model.codec.vocabulary.words, self._softmax()  # the caller may change the others
        return [Prediction(words[n], float(probabilities[n])) for n in np.argsort(-self.logits, kind="stable")[:count]]


@documented(UseSettings)
def predict(
    model: LanguageModel | FilePath,
    prompt: str = "",
    *,
    threads: int | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Context:
    """What may follow `prompt` at the start of a line."""
    model, _ = as_models(model, None, UseSettings.take(locals()))
    return Context.after(model, model.start(1), [EOS, *_ids(model, model.codec.tokenizer.tokens(prompt))])


def _to_line_end(ids: Iterable[int], length: int) -> Iterator[int]:
    """At least `length` ids, and the rest of the last line."""
    for count, token in enumerate(ids, 1):
        yield token
        if count >= length and token == EOS:
            return


def write(model: LanguageModel, settings: SamplingSettings, search: DecodingSettings) -> list[Iterator[str]]:
    """The pieces of each text. One sampled text is made as its pieces are asked for."""
    tokenizer, vocabulary = model.codec.tokenizer, model.codec.vocabulary
    count, rng = settings.count, np.random.default_rng(settings.seed)
    prompt = tokenizer.tokens(settings.prompt)
    skipped = tokenizer.tokens(settings.skip.strip())
    banned = sorted(
        {vocabulary.index[token] for token in skipped if token in vocabulary.index}
        | ({UNK} if not settings.allow_unknown else set())
    )
    if len(banned) == len(vocabulary):
        raise SettingsError("`skip` leaves no token to write.")
    if search.beam and count > search.beam:
        raise SettingsError(f"`count` must be at most {search.beam:,}, the `beam`.")
    length = (400 if tokenizer.name == "char" else 100) if settings.length is None else settings.length
    # A model of separate lines writes whole ones, unless the user has set the length.
    whole_lines = (
        settings.length is None and not search.beam and isinstance(model, RecurrentModel) and model.independent_lines
    )
    rules = decoding.Rules(2 * length if whole_lines else length, EOS, settings.stop_at_line_end, banned)
    start = predict(model, settings.prompt)

    texts: Iterable[Iterable[int]]
    if search.beam:
        texts = decoding.beam_search(model, start.state, start.logits[None], search, rules, search.beam)[:count]
    else:
        copies = np.zeros(count, int)
        steps = decoding.sample(
            model, model.select(start.state, copies), start.logits[None][copies], search, rules, rng
        )
        if count == 1:
            texts = [itertools.chain.from_iterable(ids[ids >= 0].tolist() for ids in steps)]
        else:
            texts = decoding.whole_texts(steps, count)
    if whole_lines:
        texts = [_to_line_end(text, length) for text in texts]
    return [tokenizer.pieces(itertools.chain(prompt, map(vocabulary.words.__getitem__, text))) for text in texts]


def _streams(model: LanguageModel | FilePath, arguments: Mapping[str, Any]) -> list[Iterator[str]]:
    settings, search = SamplingSettings.take(arguments), DecodingSettings.take(arguments)
    model, _ = as_models(model, None, UseSettings.take(arguments))
    if not isinstance(model, RecurrentModel):
        return write(model, settings, search)
    with compiling_ahead(model.ops.device, model.ops.threads, "sampling"):
        return write(model.for_sampling(), settings, search)


@documented(SamplingSettings, DecodingSettings, UseSettings)
def stream_samples(
    model: LanguageModel | FilePath,
    count: int = SamplingSettings.count,
    *,
    prompt: str = SamplingSettings.prompt,
    length: int | None = None,
    stop_at_line_end: bool = SamplingSettings.stop_at_line_end,
    skip: str = SamplingSettings.skip,
    allow_unknown: bool = SamplingSettings.allow_unknown,
    seed: int | None = None,
    temperature: float = DecodingSettings.temperature,
    top_k: int | None = None,
    top_p: float = DecodingSettings.top_p,
    repetition_penalty: float = DecodingSettings.repetition_penalty,
    beam: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> list[Iterator[str]]:
    """For each text, the prompt and its continuation, piece by piece."""
    return _streams(model, locals())


@documented(SamplingSettings, DecodingSettings, UseSettings)
def samples(
    model: LanguageModel | FilePath,
    count: int,
    *,
    prompt: str = SamplingSettings.prompt,
    length: int | None = None,
    stop_at_line_end: bool = SamplingSettings.stop_at_line_end,
    skip: str = SamplingSettings.skip,
    allow_unknown: bool = SamplingSettings.allow_unknown,
    seed: int | None = None,
    temperature: float = DecodingSettings.temperature,
    top_k: int | None = None,
    top_p: float = DecodingSettings.top_p,
    repetition_penalty: float = DecodingSettings.repetition_penalty,
    beam: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> list[str]:
    """Several texts, each of which is the prompt and a continuation."""
    return ["".join(pieces) for pieces in _streams(model, locals())]


@documented(SamplingSettings, DecodingSettings, UseSettings)
def sample(
    model: LanguageModel | FilePath,
    prompt: str = SamplingSettings.prompt,
    *,
    length: int | None = None,
    stop_at_line_end: bool = SamplingSettings.stop_at_line_end,
    skip: str = SamplingSettings.skip,
    allow_unknown: bool = SamplingSettings.allow_unknown,
    seed: int | None = None,
    temperature: float = DecodingSettings.temperature,
    top_k: int | None = None,
    top_p: float = DecodingSettings.top_p,
    repetition_penalty: float = DecodingSettings.repetition_penalty,
    beam: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> str:
    """One text: the prompt and its continuation."""
    return "".join(_streams(model, locals())[0])
