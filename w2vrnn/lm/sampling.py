"""Writing text with a language model."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from w2vrnn.lm.loading import as_model
from w2vrnn.lm.model import LanguageModel
from w2vrnn.lm.settings import Decoding
from w2vrnn.progress import log
from w2vrnn.settings import RunSettings, split_options
from w2vrnn.storage import FilePath
from w2vrnn.text.vocabulary import EOS, UNK


def draw(logits: np.ndarray, temperature: float, rng: np.random.Generator) -> int:
    if not temperature:
        return int(logits.argmax())
    with np.errstate(over="ignore"):
        bounds = np.exp((logits - logits.max()) / max(temperature, 1e-30)).cumsum(dtype=np.float64)
    return int(bounds.searchsorted(rng.random() * bounds[-1], side="right"))


def write(model: LanguageModel, decoding: Decoding, rng: np.random.Generator) -> Iterator[str]:
    tokenizer, vocabulary = model.codec.tokenizer, model.codec.vocabulary
    prompt = tokenizer.tokens(decoding.prompt)
    if unknown := [token for token in dict.fromkeys(prompt) if token not in vocabulary.index]:
        log.warning("The model does not know: %s", ", ".join(unknown))

    def tokens() -> Iterator[str]:
        state, ids = model.start(1), [EOS, *(vocabulary.index.get(token, UNK) for token in prompt)]
        for _ in range((400 if tokenizer.name == "char" else 100) if decoding.length is None else decoding.length):
            logits = model.advance(state, np.array(ids, np.int32)[:, None])[0]
            logits[UNK] = -np.inf
            ids = [draw(logits, decoding.temperature, rng)]
            yield vocabulary.words[ids[0]]

    return tokenizer.pieces(itertools.chain(prompt, tokens()))


def stream_sample(model: LanguageModel | FilePath, *, seed: int | None = None, **options: Any) -> Iterator[str]:
    """The prompt and its continuation, piece by piece. Options: `Decoding`, `threads` and `device`."""
    decoding, run = split_options(options | {"seed": seed or 0}, Decoding, RunSettings)
    return write(as_model(model, run), decoding, np.random.default_rng(seed))


def sample(model: LanguageModel | FilePath, **options: Any) -> str:
    """`stream_sample`, as one string."""
    return "".join(stream_sample(model, **options))
