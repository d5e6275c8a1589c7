"""From a user's text to a corpus: the choice of tokeniser and of vocabulary."""

import dataclasses
import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np

from w2vrnn import storage
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.progress import log
from w2vrnn.text import sources
from w2vrnn.text.codec import Codec, restore_words
from w2vrnn.text.corpus import Corpus, Encoder, GrowingIndex, require_mostly_known
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.sources import Source
from w2vrnn.text.tokenizers import TOKENIZERS, BpeTokenizer, Tokenizer
from w2vrnn.text.vocabulary import (
    FIRST_WORD,
    RESERVED,
    UNK,
    Vocabulary,
    most_frequent,
    read_words,
    with_reserved,
)

SAMPLE_CHARACTERS = 8_000_000  # `auto` decides, and bpe learns, from the start of the text
TINY_CHARACTERS, SMALL_CHARACTERS = 10_000, 1_000_000
BPE_PIECES = 8000
LATIN_UNKNOWN_LIMIT = 0.4  # a short English text has many rare words, but its letters say far less than syllables do
KEEP_ALL_ABOVE = 0.4  # unknown, where characters are not taken instead


@dataclass(frozen=True)
class Purpose:
    """What differs between the users of a corpus."""

    min_counts: tuple[int, int, int] = (1, 1, 1)
    """The default minimum count for a tiny, a small and any larger text."""
    max_vocab: int | None = None
    unknown_limit: float = 1
    """The share of unknown words at which `auto` gives up on whole words."""
    folds_case: bool = False
    subwords: bool | None = False
    """None leaves it to `auto`."""
    keeps_rare: bool = False
    """Whether every token is kept by default, and the limits above only serve `auto`'s choice."""


Base = tuple[Tokenizer | None, list[str]]
"""The tokeniser, if it has one, and the words of a model whose training goes on."""

COUNTING = Purpose()
EMBEDDINGS = Purpose((1, 2, 5), unknown_limit=0.2, folds_case=True, subwords=None)
LANGUAGE_MODEL = Purpose((1, 2, 3), max_vocab=50_000, unknown_limit=0.15)
NGRAMS = dataclasses.replace(LANGUAGE_MODEL, keeps_rare=True)


class _Text:
    """A corpus that is read once: a `sample` to make choices by, and the `rest`."""

    def __init__(self, source: Source, settings: TextSettings, tokenizer: Tokenizer | None) -> None:
        items = sources.items(source)
        first = list(itertools.islice(items, 1))
        self.tokenised = bool(first) and isinstance(first[0], list | tuple)
        as_it_is = settings.keep_blank_lines or (tokenizer.name if tokenizer else settings.tokenizer) in (
            "space",
            "char",
        )
        self.unit = "line" if settings.unit == "auto" and as_it_is else settings.unit
        blocks = sources.reported(sources.read(itertools.chain(first, items), settings, self.unit))
        self.sample, self.rest = sources.split_off(blocks, SAMPLE_CHARACTERS)


def prepare(source: Source, settings: TextSettings, purpose: Purpose, base: Base | None = None) -> Corpus:
    """Reads `source` once, builds its vocabulary and encodes it. The words of `base` all stay in it."""
    listed = _listed_words(settings.vocab)
    tokenizer, inherited = base or (None, [])
    if tokenizer:
        _require_agreement(tokenizer, settings)
    text = _Text(source, settings, tokenizer)
    size = len(text.sample)
    min_count = purpose.min_counts[(size > TINY_CHARACTERS) + (size > SMALL_CHARACTERS)]

    def start(chosen: Tokenizer) -> tuple[Encoder, int]:
        """An encoder that has read the sample, and how many words it had before that."""
        words = with_reserved([*inherited, *map(chosen.normalize, listed)])
        index = GrowingIndex(words, dict(zip(words, itertools.count())) | RESERVED)
        encoder = Encoder(chosen, index.words, partial(map, index.__getitem__), settings.keep_blank_lines)
        encoder.feed([text.sample])
        return encoder, len(words)

    name = settings.tokenizer if settings.tokenizer != "auto" else "space" if text.tokenised else "word"
    encoder, fixed = start(tokenizer or _tokenizer(name, settings, purpose, text.sample))
    unknown = _unknown_share(encoder, settings.min_count or min_count, purpose.max_vocab)
    free_to_choose = settings.tokenizer == "auto" and not (base or listed or purpose.subwords)
    instead = _instead_of_words(text, unknown, purpose) if free_to_choose else None
    if instead:
        log.info("Whole words would leave %.0f%% of this text unknown, so it takes %s.", 100 * unknown, instead)
    if instead == "characters":
        encoder, fixed = start(_tokenizer("char", settings, purpose, text.sample))
    encoder.feed(text.rest)

    wants_subwords = bool(purpose.subwords) or instead == "subwords"
    needs_rare = unknown > KEEP_ALL_ABOVE and (wants_subwords or text.tokenised or base)
    if needs_rare or purpose.keeps_rare or encoder.tokenizer.name in ("char", "bpe"):
        min_count = 1
    if listed:
        kept = most_frequent(encoder.counts[:fixed], 0, None if inherited else settings.max_vocab)
    else:
        max_vocab = settings.max_vocab or (None if purpose.keeps_rare else purpose.max_vocab)
        kept = _frequent(encoder.counts, settings.min_count or min_count, max_vocab, fixed)
    vocabulary = Vocabulary([encoder.words[i] for i in kept.tolist()], encoder.counts[kept])
    corpus = encoder.corpus(Codec(encoder.tokenizer, vocabulary, text.unit, settings.keep_blank_lines), kept)
    _review(corpus, settings, purpose)
    return dataclasses.replace(corpus, wants_subwords=wants_subwords)


def _listed_words(path: str | None) -> list[str]:
    """The words of one of our models, or of a vocabulary file."""
    if not path:
        return []
    words = restore_words(storage.load(path)) if storage.is_model_file(path) else read_words(path)
    if not set(words) - RESERVED.keys():
        raise W2vrnnError(f"{path} lists no words.")
    return words


def _instead_of_words(text: _Text, unknown: float, purpose: Purpose) -> str | None:
    """What `auto` takes where words would leave this share of the text `unknown`."""
    size = len(text.sample)
    latin = len(text.sample.encode("ascii", "ignore")) > 0.8 * size
    spaced = text.tokenised or text.sample.count(" ") > size / 20
    if purpose.subwords is None and spaced and unknown > purpose.unknown_limit:
        return "subwords"
    if not text.tokenised and unknown > max(purpose.unknown_limit, LATIN_UNKNOWN_LIMIT * latin):
        return "characters"
    return None


def _frequent(counts: np.ndarray, min_count: int, max_vocab: int | None, fixed: int) -> np.ndarray:
    """The ids to keep, by falling count. The first `fixed` ones stay whatever their counts."""
    kept = most_frequent(counts, min_count, max_vocab)
    if fixed > FIRST_WORD:
        kept = np.union1d(kept, np.arange(fixed))
        return kept[most_frequent(counts[kept], 0, None)]
    if len(kept) == FIRST_WORD < len(counts):
        highest = counts[FIRST_WORD:].max()
        raise W2vrnnError(f"No word reaches --min-count {min_count}: the highest count is {highest}. Lower it.")
    return kept


def _review(corpus: Corpus, settings: TextSettings, purpose: Purpose) -> None:
    """Tells what was read, and refuses a result that is of no use."""
    if not corpus.words:
        raise W2vrnnError("The text is empty.")
    log.info(
        f"Tokeniser {corpus.codec.tokenizer.name}: {corpus.words:,} tokens; "
        f"a vocabulary of {len(corpus.counts) - FIRST_WORD:,} covers {corpus.coverage:.1%} of them."
    )
    if purpose is not COUNTING:
        remedy = "Lower --min-count, raise --max-vocab, or try --tokenizer char."
        if settings.vocab:
            remedy = f"{settings.vocab} may come from another text or tokeniser."
        require_mostly_known(corpus.unknown, corpus.words, remedy)


def _require_agreement(tokenizer: Tokenizer, settings: TextSettings) -> None:
    if settings.tokenizer not in ("auto", tokenizer.name) or settings.lowercase not in (None, tokenizer.lowercase):
        case = "--lowercase" if tokenizer.lowercase else "--keep-case"
        raise SettingsError(
            f"The model to start from has --tokenizer {tokenizer.name} {case}. Leave those options out."
        )


def _unknown_share(encoder: Encoder, min_count: int, max_vocab: int | None) -> float:
    counts = encoder.counts
    known = counts[most_frequent(counts, min_count, max_vocab)[UNK:]].sum() - encoder.unseen
    total = counts[UNK:].sum()
    return float((total - known) / max(total, 1))


def _tokenizer(name: str, settings: TextSettings, purpose: Purpose, sample: str) -> Tokenizer:
    lowercase = purpose.folds_case and name == "word" if settings.lowercase is None else settings.lowercase
    if name == "bpe" and sample.strip():
        return BpeTokenizer.trained(sample, settings.max_vocab or BPE_PIECES, lowercase)
    return TOKENIZERS[name](lowercase)
