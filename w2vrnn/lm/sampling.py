"""Writing text with a language model, and asking it what comes next."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from w2vrnn.errors import SettingsError
from w2vrnn.lm.loading import as_model
from w2vrnn.lm.recurrent import RecurrentModel
from w2vrnn.lm.settings import Writing
from w2vrnn.nn import decoding
from w2vrnn.nn.decoding import State
from w2vrnn.nn.language_model import LanguageModel
from w2vrnn.nn.settings import Search
from w2vrnn.progress import log
from w2vrnn.settings import RunSettings, split_options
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
        return f"<Context: {', '.join(f'{word!r} {chance:.3f}' for word, chance in self.top(5))}, ...>"

    @classmethod
    def after(cls, model: LanguageModel, state: State, ids: list[int]) -> "Context":
        return cls(model, state, model.advance(state, np.array(ids, np.int32)[:, None])[0])

    def then(self, text: str) -> "Context":
        ids = _ids(self.model, self.model.codec.tokenizer.tokens(text))
        return self.after(self.model, self.model.select(self.state, np.zeros(1, int)), ids) if ids else self

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Of each of `model.codec.vocabulary.words` coming next."""
        return np.exp(decoding.log_softmax(self.logits.astype(np.float64)))

    def top(self, count: int = 10) -> list[Prediction]:
        words = self.model.codec.vocabulary.words
        return [
            Prediction(words[n], float(self.probabilities[n])) for n in np.argsort(-self.logits, kind="stable")[:count]
        ]


def predict(model: LanguageModel | FilePath, prompt: str = "", **options: Any) -> Context:
    """What may follow `prompt` at the start of a line. Options: `threads` and `device`."""
    split_options(options, RunSettings)
    model = as_model(model, options)
    return Context.after(model, model.start(1), [EOS, *_ids(model, model.codec.tokenizer.tokens(prompt))])


def _to_line_end(ids: Iterable[int], length: int) -> Iterator[int]:
    """At least `length` ids, and the rest of the last line."""
    for count, token in enumerate(ids, 1):
        yield token
        if count >= length and token == EOS:
            return


def write(
    model: LanguageModel, writing: Writing, search: Search, count: int, rng: np.random.Generator
) -> list[Iterator[str]]:
    """The pieces of `count` texts. One sampled text is made as its pieces are asked for."""
    tokenizer, vocabulary = model.codec.tokenizer, model.codec.vocabulary
    prompt = tokenizer.tokens(writing.prompt)
    skipped = tokenizer.tokens(writing.skip.strip())
    banned = sorted(
        {vocabulary.index[token] for token in skipped if token in vocabulary.index}
        | ({UNK} if not writing.allow_unknown else set())
    )
    if len(banned) == len(vocabulary):
        raise SettingsError("--skip leaves no token to write.")
    if not 1 <= count <= (search.beam or 10_000):
        raise SettingsError(
            f"--count must be from 1 to {search.beam or 10_000:,}{', the --beam' if search.beam else ''}."
        )
    length = (400 if tokenizer.name == "char" else 100) if writing.length is None else writing.length
    # A model of separate lines writes whole ones, unless the user has set the length.
    whole_lines = (
        writing.length is None and not search.beam and isinstance(model, RecurrentModel) and model.independent_lines
    )
    rules = decoding.Rules(2 * length if whole_lines else length, EOS, writing.stop_at_line_end, banned)
    start = predict(model, writing.prompt)

    texts: Iterable[Iterable[int]]
    if search.beam:
        texts = decoding.beam_search(model, start.state, start.logits[None], search, rules, search.beam)[:count]
    else:
        copies = np.zeros(count, int)
        steps = decoding.sample(
            model, model.select(start.state, copies), start.logits[None][copies], search, rules, rng
        )
        texts = [(ids[0] for ids in steps)] if count == 1 else np.array(list(steps), int).reshape(-1, count).T
    if whole_lines:
        texts = [_to_line_end(text, length) for text in texts]
    return [tokenizer.pieces(itertools.chain(prompt, (vocabulary.words[n] for n in text if n >= 0))) for text in texts]


def stream_samples(
    model: LanguageModel | FilePath,
    count: int = 1,
    *,
    seed: int | None = None,
    precision: str | None = None,
    **options: Any,
) -> list[Iterator[str]]:
    """For each of `count` texts, the prompt and its continuation, piece by piece.

    Options: `Writing`, `Search`, `threads` and `device`. With no `seed`, every call differs.
    """
    writing, search, _ = split_options(options | {"seed": seed or 0}, Writing, Search, RunSettings)
    return write(
        as_model(model, options | {"precision": precision}), writing, search, count, np.random.default_rng(seed)
    )


def samples(model: LanguageModel | FilePath, count: int, **options: Any) -> list[str]:
    """Several texts, written as one batch. Options: those of `stream_samples`."""
    return ["".join(pieces) for pieces in stream_samples(model, count, **options)]


def sample(model: LanguageModel | FilePath, prompt: str = "", **options: Any) -> str:
    """One text. Options: those of `stream_samples`."""
    return samples(model, 1, prompt=prompt, **options)[0]
