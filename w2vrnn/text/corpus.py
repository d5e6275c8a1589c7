"""Text becomes integers once: the encoded corpus, which is memory-mapped when it is large."""

import itertools
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from w2vrnn import progress
from w2vrnn.compute.cpu.jit import cache_root
from w2vrnn.compute.memory import require_memory
from w2vrnn.errors import W2vrnnError
from w2vrnn.text.codec import Codec
from w2vrnn.text.numbering import UNSEEN, Lookup, numbering, settle
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.blocks import whole_words
from w2vrnn.text.reading.sources import Source
from w2vrnn.text.settings import MAX_VOCABULARY, ReadSettings
from w2vrnn.text.tokenizers import CharTokenizer, Tokenizer
from w2vrnn.text.vocabulary import EOS, MAX_TOKEN_LENGTH, UNK

IDS_IN_MEMORY = 1 << 22
SLICE = 1 << 20
BYTES_PER_WORD = 200
FEWER = "Try `tokenizer='bpe'` or char, which have few."


class IdStore:
    """A growing array of ids. Past a few million it moves to a nameless file, which no crash can leave behind."""

    def __init__(self, blocks: Iterable[np.ndarray] = ()) -> None:
        self.blocks: list[np.ndarray] = []
        self.size = 0
        self.file: IO[bytes] | None = None
        for block in blocks:
            self.append(block)

    def append(self, ids: np.ndarray) -> None:
        self.blocks.append(ids)
        self.size += len(ids)
        if self.size > IDS_IN_MEMORY:
            self.file = self.file or _scratch_file()
            try:
                self.file.writelines(block.data for block in self.blocks)
                self.file.flush()
            except OSError as error:
                raise W2vrnnError(
                    f"Cannot keep the text's ids in {cache_root()}: {error.strerror}. "
                    "They take 4 bytes a token. Free space, or set W2VRNN_CACHE to another folder."
                ) from error
            self.blocks.clear()

    def array(self) -> np.ndarray:
        if self.file is None:
            return np.concatenate([np.zeros(0, np.int32), *self.blocks])
        with self.file:
            return np.asarray(np.memmap(self.file, np.int32, "r+"))


def _scratch_file() -> IO[bytes]:
    """The system's temporary folder comes last, because it is often held in memory."""
    for folder in cache_root(), Path():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            return tempfile.TemporaryFile(dir=folder)
    return tempfile.TemporaryFile()


def slices(ids: np.ndarray) -> Iterator[np.ndarray]:
    """Views small enough that array code on one needs little memory."""
    return (ids[start : start + SLICE] for start in range(0, len(ids), SLICE))


def renumber(ids: np.ndarray, kept: np.ndarray, size: int) -> None:
    """Of `size` ids, `kept[i]` becomes i, and every other UNK."""
    table = np.full(size, UNK, np.int32)
    table[kept] = np.arange(len(kept))
    for part in slices(ids):
        part[:] = table.take(part)


@dataclass(frozen=True, eq=False)
class Corpus:
    ids: np.ndarray
    codec: Codec
    counts: np.ndarray
    """How often each id occurs here."""
    unknown: int
    """Tokens outside the vocabulary. A literal `<unk>` is inside it."""
    wants_subwords: bool = False
    is_list: bool = False
    """Whether its lines are separate items."""

    @property
    def words(self) -> int:
        return len(self.ids) - int(self.counts[EOS])

    @property
    def coverage(self) -> float:
        return 1 - self.unknown / max(self.words, 1)

    def fingerprint(self) -> str:
        return fingerprint(self.ids, self.codec.vocabulary.words)


def fingerprint(ids: np.ndarray, words: Iterable[str] = ()) -> str:
    checksum = zlib.crc32(ids.data, zlib.crc32("\n".join(words).encode()))
    return f"{len(ids):,} tokens with checksum {checksum:08x}"


def require_mostly_known(
    unknown: int, words: int, remedy: str = "It may be in another language, case or encoding than the training text."
) -> None:
    if 2 * unknown > words:
        raise W2vrnnError(f"{unknown / words:.0%} of the text is outside the vocabulary. {remedy}")


class GrowingIndex(dict[str, int]):
    """Gives each new token the next id."""

    def __init__(self, words: list[str], index: dict[str, int]) -> None:
        super().__init__(index)
        self.words = list(words)

    def __missing__(self, token: str) -> int:
        if len(token) > MAX_TOKEN_LENGTH:
            return UNSEEN
        self[token] = len(self.words)
        self.words.append(token)
        return len(self.words) - 1


class Encoder:
    """Encodes and counts blocks of text. `words` is the list of tokens, which `lookup` may lengthen."""

    def __init__(self, tokenizer: Tokenizer, words: list[str], lookup: Lookup, keep_blank_lines: bool) -> None:
        self.tokenizer = tokenizer
        self.words = words
        self.number = numbering(tokenizer, lookup)
        self.drop_blank = not keep_blank_lines and not isinstance(tokenizer, CharTokenizer)
        self.store, self._counts = IdStore(), np.zeros(len(words), np.int64)
        self.previous, self.unseen = EOS, 0

    @property
    def counts(self) -> np.ndarray:
        return self._counts[: len(self.words)]

    def feed(self, blocks: Iterable[str]) -> None:
        with progress.task("Reading", None, "characters") as task:
            for block in whole_words(blocks, self.tokenizer.block_size):
                self._add(self.number(block))
                task.advance(len(block))

    def _add(self, ids: np.ndarray) -> None:
        if len(self.words) > MAX_VOCABULARY:
            raise W2vrnnError(f"A text may have {MAX_VOCABULARY:,} different tokens, and this has more. {FEWER}")
        if len(self.words) > len(self._counts):
            require_memory(BYTES_PER_WORD * len(self.words), "Counting this text's different tokens", FEWER)
            self._counts = np.pad(self._counts, (0, len(self.words)))
        kept, unseen = settle(ids, self._counts, self.drop_blank, self.previous)
        self.unseen += unseen
        if kept:
            self.previous = int(ids[kept - 1])
            self.store.append(ids[:kept])

    def corpus(self, codec: Codec, kept: np.ndarray) -> Corpus:
        """The corpus with only the `kept` ids, which are the vocabulary of `codec`."""
        ids = self.store.array()
        renumber(ids, kept, len(self.words))
        dropped = int(self.counts.sum() - self.counts[kept].sum())
        codec.vocabulary.counts[UNK] += dropped
        return Corpus(ids, codec, codec.vocabulary.counts, self.unseen + dropped)


def fixed_lookup(codec: Codec) -> Lookup:
    index = codec.vocabulary.index
    return lambda tokens: map(index.get, tokens, itertools.repeat(UNSEEN))


def encode(source: Source, codec: Codec, settings: ReadSettings) -> Corpus:
    """Encodes text with an existing vocabulary."""
    encoder = Encoder(codec.tokenizer, codec.vocabulary.words, fixed_lookup(codec), codec.keep_blank_lines)
    encoder.feed(sources.read(source, settings, codec.unit))
    corpus = Corpus(encoder.store.array(), codec, encoder.counts, encoder.unseen)
    if not corpus.words:
        raise W2vrnnError("The text is empty.")
    require_mostly_known(corpus.unknown, corpus.words)
    return corpus
