"""From a user's text to a corpus: the choice of tokeniser and of vocabulary."""

import bisect
import dataclasses
import itertools
from functools import cached_property, partial

import numpy as np

from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.progress import log
from w2vrnn.storage import model_file, tensor_file
from w2vrnn.text import genres
from w2vrnn.text.codec import Codec, restore_tokenizer, restore_words
from w2vrnn.text.corpus import Corpus, Encoder, GrowingIndex, require_mostly_known
from w2vrnn.text.purposes import COUNTING, SMALL_CHARACTERS, TINY_CHARACTERS, Purpose
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.blocks import split_off
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.tokenizers import TOKENIZERS, WORD_PATTERNS, BpeTokenizer, KiwiTokenizer, Tokenizer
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
LEAST_CHARACTERS_TO_JUDGE = 500  # in a few sentences, every word is new
LATIN_UNKNOWN_LIMIT = 0.4  # a short English text has many rare words, but its letters say far less than syllables do
LATIN_NEW_WORD_LIMIT = 0.8  # for the same reason; a list of names passes it
KEEP_ALL_ABOVE = 0.4  # unknown, where characters are not taken instead

Base = tuple[Tokenizer | None, list[str]]
"""The tokeniser, if it has one, and the words of a model whose training goes on."""


class _Text:
    """A corpus that is read once: a `sample` to make choices by, and the `rest`."""

    def __init__(self, source: Source, settings: TextSettings, tokenizer: Tokenizer | None) -> None:
        items = sources.items(source)
        first = list(itertools.islice(items, 1))
        name = tokenizer.name if tokenizer else settings.tokenizer
        as_it_is = settings.keep_blank_lines or name in ("space", "char")
        self.unit = "line" if settings.unit == "auto" and as_it_is else settings.unit
        blocks = sources.read(itertools.chain(first, items), settings, self.unit)
        self.sample, self.rest = split_off(blocks, SAMPLE_CHARACTERS)
        self.identifiers = genres.is_identifiers(self.sample)
        self.tokenised = self.identifiers or any(map(sources.is_token_list, first))

    @cached_property
    def is_latin(self) -> bool:
        return len(self.sample.encode("ascii", "ignore")) > 0.8 * len(self.sample)


def _encoder(tokenizer: Tokenizer, words: list[str], text: str, keep_blank_lines: bool = False) -> Encoder:
    """One that starts with `words`, and has read `text`."""
    index = GrowingIndex(words, dict(zip(words, itertools.count())) | RESERVED)
    encoder = Encoder(tokenizer, index.words, partial(map, index.__getitem__), keep_blank_lines)
    encoder.feed([text])
    return encoder


def prepare(source: Source, settings: TextSettings, purpose: Purpose, base: Base | None = None) -> Corpus:
    """Reads `source` once, builds its vocabulary and encodes it. The words of `base` all stay in it."""
    listed = _listed_words(settings.vocab)
    tokenizer, inherited = base or (None, [])
    if tokenizer:
        _require_agreement(tokenizer, settings)
    elif settings.vocab and tensor_file.is_tensor_file(settings.vocab):
        tokenizer = if_agreed(restore_tokenizer(model_file.load(settings.vocab)), settings)
    text = _Text(source, settings, tokenizer)
    size = len(text.sample)
    min_count = purpose.min_counts[bisect.bisect_left([TINY_CHARACTERS, SMALL_CHARACTERS], size)]

    name = settings.tokenizer if settings.tokenizer != "auto" else "space" if text.tokenised else "word"
    tokenizer = tokenizer or _tokenizer(name, settings, purpose, text.sample)
    fixed = with_reserved([*inherited, *map(tokenizer.normalize, listed)])
    encoder = _encoder(tokenizer, fixed, text.sample, settings.keep_blank_lines)
    unknown = _unknown_share(encoder, settings.min_count or min_count, purpose.max_vocab)
    instead = None
    if settings.tokenizer == "auto" and not (base or listed or purpose.subwords or text.identifiers):
        instead = _instead_of_words(text, encoder, settings.min_count or min_count, purpose)
    if instead == "characters":
        encoder = _encoder(_tokenizer("char", settings, purpose, ""), fixed, text.sample, settings.keep_blank_lines)
    encoder.feed(text.rest)

    wants_subwords = bool(purpose.subwords) or instead == "subwords"
    needs_rare = unknown > KEEP_ALL_ABOVE and (wants_subwords or text.tokenised or base)
    if needs_rare or purpose.keeps_rare or encoder.tokenizer.name in ("char", "bpe"):
        min_count = 1
    if listed:
        kept = most_frequent(encoder.counts[: len(fixed)], 0, None if inherited else settings.max_vocab)
    else:
        max_vocab = settings.max_vocab or (None if purpose.keeps_rare else purpose.max_vocab)
        kept = _frequent(encoder.counts, settings.min_count or min_count, max_vocab, len(fixed))
    vocabulary = Vocabulary([encoder.words[i] for i in kept.tolist()], encoder.counts[kept])
    corpus = encoder.corpus(Codec(encoder.tokenizer, vocabulary, text.unit, settings.keep_blank_lines), kept)
    _review(corpus, settings, purpose)
    return dataclasses.replace(corpus, wants_subwords=wants_subwords, is_list=genres.is_list(text.sample))


def _listed_words(path: str | None) -> list[str]:
    """The words of one of our models, or of a vocabulary file."""
    if not path:
        return []
    words = restore_words(model_file.load(path)) if tensor_file.is_tensor_file(path) else read_words(path)
    if not set(words) - RESERVED.keys():
        raise W2vrnnError(f"{path} lists no words.")
    return words


def _instead_of_words(text: _Text, encoder: Encoder, min_count: int, purpose: Purpose) -> str | None:
    """What `auto` takes where whole words would leave too much unknown. The `encoder` has read the sample."""
    if purpose.unknown_limit == 1:
        return None
    unknown = _unknown_share(encoder, min_count, purpose.max_vocab)
    new = _unknown_share_of_new_text(text.sample, encoder, min_count, purpose.max_vocab)
    if not text.is_latin or new > LATIN_NEW_WORD_LIMIT:
        unknown = max(unknown, new)
    spaced = text.tokenised or text.sample.count(" ") > len(text.sample) / 20
    if purpose.subwords is None and spaced and unknown > purpose.unknown_limit:
        instead = "subwords"
    elif not text.tokenised and unknown > (LATIN_UNKNOWN_LIMIT if text.is_latin else purpose.unknown_limit):
        instead = "characters"
    else:
        return None
    log.info("Whole words would leave %.0f%% of such text unknown, so it takes %s.", 100 * unknown, instead)
    return instead


def _unknown_share_of_new_text(sample: str, encoder: Encoder, min_count: int, max_vocab: int | None) -> float:
    """Each token is judged as if the vocabulary had been built without it, and without copies of its line."""
    lines = dict.fromkeys(sample.split("\n"))
    size = sum(map(len, lines)) + len(lines) - 1
    if size < LEAST_CHARACTERS_TO_JUDGE:
        return 0
    if size < 0.9 * len(sample):
        encoder = _encoder(encoder.tokenizer, with_reserved([]), "\n".join(lines))
    return _unknown_share(encoder, min_count + 1, max_vocab)


def _frequent(counts: np.ndarray, min_count: int, max_vocab: int | None, fixed: int) -> np.ndarray:
    """The ids to keep, by falling count. The first `fixed` ones stay whatever their counts."""
    kept = most_frequent(counts, min_count, max_vocab)
    if fixed > FIRST_WORD:
        kept = np.union1d(kept, np.arange(fixed))
        return kept[most_frequent(counts[kept], 0, None)]
    if len(kept) == FIRST_WORD < len(counts):
        highest = counts[FIRST_WORD:].max()
        raise W2vrnnError(f"No word reaches `min_count={min_count}`: the highest count is {highest}. Lower it.")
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
        remedy = "Lower `min_count`, raise `max_vocab`, or try `tokenizer='char'`."
        if settings.vocab:
            remedy = f"{settings.vocab} may come from another text or tokeniser."
        require_mostly_known(corpus.unknown, corpus.words, remedy)


def if_agreed(tokenizer: Tokenizer, settings: TextSettings) -> Tokenizer | None:
    """Another model's tokeniser, unless the user asked for something else."""
    agreed = settings.tokenizer in ("auto", tokenizer.name) and settings.lowercase in (None, tokenizer.lowercase)
    return tokenizer if agreed else None


def _require_agreement(tokenizer: Tokenizer, settings: TextSettings) -> None:
    if not if_agreed(tokenizer, settings):
        raise SettingsError(
            f"The model to start from has `tokenizer={tokenizer.name!r}` and `lowercase={tokenizer.lowercase}`. "
            "Leave those options out."
        )


def _unknown_share(encoder: Encoder, min_count: int, max_vocab: int | None) -> float:
    counts = encoder.counts
    known = counts[most_frequent(counts, min_count, max_vocab)[UNK:]].sum() - encoder.unseen
    total = counts[UNK:].sum()
    return float((total - known) / max(total, 1))


def _tokenizer(name: str, settings: TextSettings, purpose: Purpose, sample: str) -> Tokenizer:
    lowercase = purpose.folds_case and name == "word" if settings.lowercase is None else settings.lowercase
    if name == "bpe" and sample.strip():
        return BpeTokenizer.trained(sample, settings.max_vocab, lowercase)
    if name == "kiwi":
        return KiwiTokenizer.trained(sample, lowercase)
    return TOKENIZERS[name](lowercase, rules=purpose.word_rules or max(WORD_PATTERNS))
