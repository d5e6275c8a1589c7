"""From a user's text to a corpus: the choice of tokeniser and of vocabulary."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2vrnn import storage
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.progress import log
from w2vrnn.settings import split_options
from w2vrnn.storage import FilePath
from w2vrnn.text import datasets, sources
from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import Corpus, Encoder, GrowingIndex, require_mostly_known, text_blocks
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


def prepare(source: Source, settings: TextSettings, purpose: Purpose, base: Base | None = None) -> Corpus:
    """Reads `source` once, builds its vocabulary and encodes it. The words of `base` all stay in it."""
    items = sources.items(source)
    first = list(itertools.islice(items, 1))
    tokenised = bool(first) and isinstance(first[0], list | tuple)
    blocks = sources.reported(text_blocks(itertools.chain(first, items), settings, settings.unit))
    sample = _take_sample(blocks)
    size = sum(map(len, sample))
    min_count = purpose.min_counts[(size > TINY_CHARACTERS) + (size > SMALL_CHARACTERS)]
    name = settings.tokenizer if settings.tokenizer != "auto" else "space" if tokenised else "word"
    listed = read_words(settings.vocab, "utf-8") if settings.vocab else []
    tokenizer, inherited = base or (None, [])

    def start(chosen: Tokenizer) -> Encoder:
        words = with_reserved([*inherited, *map(chosen.normalize, listed)])
        index = GrowingIndex(words, dict(zip(words, itertools.count())) | RESERVED)
        encoder = Encoder(chosen, index.words, index.__getitem__, settings.keep_blank_lines)
        encoder.feed(sample)
        return encoder

    if tokenizer:
        _require_agreement(tokenizer, settings)
    encoder, wants_subwords = start(tokenizer or _tokenizer(name, settings, purpose, sample)), purpose.subwords
    unknown = _unknown_share(encoder, settings.min_count or min_count, purpose.max_vocab)
    if settings.tokenizer == "auto" and not (base or listed or wants_subwords):
        latin = sum(len(block.encode("ascii", "ignore")) for block in sample) > 0.8 * size
        spaced = tokenised or sum(block.count(" ") for block in sample) > size / 20
        if purpose.subwords is None and spaced and unknown > purpose.unknown_limit:
            log.info("Whole words would leave %.0f%% of this text unknown, so it takes subwords.", 100 * unknown)
            wants_subwords = True
        elif not tokenised and unknown > max(purpose.unknown_limit, LATIN_UNKNOWN_LIMIT * latin):
            log.info("Whole words would leave %.0f%% of this text unknown, so it takes characters.", 100 * unknown)
            encoder = start(_tokenizer("char", settings, purpose, sample))
    if unknown > KEEP_ALL_ABOVE and (wants_subwords or tokenised or base):
        min_count = 1
    encoder.feed(blocks)

    if purpose.keeps_rare or encoder.tokenizer.name in ("char", "bpe"):
        min_count = 1
    fixed = len(with_reserved([*inherited, *map(encoder.tokenizer.normalize, listed)]))
    if listed:
        kept = most_frequent(encoder.counts[:fixed], 0, None if inherited else settings.max_vocab)
    else:
        min_count = settings.min_count or min_count
        kept = most_frequent(
            encoder.counts, min_count, settings.max_vocab or (None if purpose.keeps_rare else purpose.max_vocab)
        )
        if inherited:
            kept = np.union1d(kept, np.arange(fixed))
            kept = kept[most_frequent(encoder.counts[kept], 0, None)]
        if len(kept) == FIRST_WORD < len(encoder.words):
            highest = encoder.counts[FIRST_WORD:].max()
            raise W2vrnnError(f"No word reaches --min-count {min_count}: the highest count is {highest}. Lower it.")
    vocabulary = Vocabulary([encoder.words[i] for i in kept.tolist()], encoder.counts[kept])
    corpus = encoder.corpus(Codec(encoder.tokenizer, vocabulary, settings.unit, settings.keep_blank_lines), kept)
    log.info(
        "Tokeniser %s: %s tokens; a vocabulary of %s covers %.1f%% of them.",
        *(encoder.tokenizer.name, f"{corpus.words:,}", f"{len(kept) - FIRST_WORD:,}", 100 * corpus.coverage),
    )
    if not corpus.words:
        raise W2vrnnError("The text is empty.")
    if purpose is not COUNTING:
        require_mostly_known(
            corpus.unknown,
            corpus.words,
            f"{settings.vocab} may come from another text or tokeniser."
            if listed
            else "Lower --min-count, raise --max-vocab, or try --tokenizer char.",
        )
    return dataclasses.replace(corpus, wants_subwords=bool(wants_subwords))


def _require_agreement(tokenizer: Tokenizer, settings: TextSettings) -> None:
    if settings.tokenizer not in ("auto", tokenizer.name) or settings.lowercase not in (None, tokenizer.lowercase):
        case = "--lowercase" if tokenizer.lowercase else "--keep-case"
        raise SettingsError(
            f"The model to start from has --tokenizer {tokenizer.name} {case}. Leave those options out."
        )


def _unknown_share(encoder: Encoder, min_count: int, max_vocab: int | None) -> float:
    counts = encoder.counts
    known, total = counts[most_frequent(counts, min_count, max_vocab)[UNK:]].sum() - encoder.unseen, counts[UNK:].sum()
    return float((total - known) / max(total, 1))


def _take_sample(blocks: Iterator[str]) -> list[str]:
    """About SAMPLE_CHARACTERS from the start, however the text was cut into blocks."""
    sample, size = [], 0
    for block in blocks:
        sample.append(block)
        size += len(block)
        if size >= SAMPLE_CHARACTERS:
            break
    return sample


def _tokenizer(name: str, settings: TextSettings, purpose: Purpose, sample: list[str]) -> Tokenizer:
    lowercase = purpose.folds_case and name == "word" if settings.lowercase is None else settings.lowercase
    if name == "bpe" and (text := "".join(sample)[:SAMPLE_CHARACTERS]).strip():
        return BpeTokenizer.trained(text, settings.max_vocab or BPE_PIECES, lowercase)
    return TOKENIZERS[name](lowercase)


@dataclass(frozen=True)
class VocabularyReport:
    vocabulary: Vocabulary
    tokens: int
    coverage: float


def build_vocab(
    corpus: Source | None = None, output: FilePath | None = None, *, overwrite: bool = False, **options: Any
) -> VocabularyReport:
    """Counts the tokens of `corpus`, and writes them to `output` if it is given. Options: `TextSettings`."""
    splits = datasets.resolve(corpus, *split_options(options, TextSettings))
    if output:
        storage.check_writable(output)
    encoded = prepare(splits.train, splits.settings, COUNTING)
    if output:
        encoded.codec.vocabulary.save(output, overwrite)
    return VocabularyReport(encoded.codec.vocabulary, encoded.words, encoded.coverage)
