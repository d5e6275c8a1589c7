"""Separate texts as separate arrays of ids, each closed by EOS. Text n always gives array n."""

import dataclasses
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from w2vrnn.text import prepare, sources
from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import Corpus, fixed_lookup, require_mostly_known
from w2vrnn.text.numbering import UNSEEN, numbering
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.vocabulary import EOS, UNK

WRITTEN_ENDS = re.compile("<eos>|</s>", re.IGNORECASE)
WORDS_TO_JUDGE = 1000  # a shorter text may be odd on purpose


def _unbroken(text: str) -> str:
    return WRITTEN_ENDS.sub(" ", sources.one_line(text)).strip()


def learn_vocabulary(
    texts: Iterable[str], settings: TextSettings, purpose: prepare.Purpose, base: prepare.Base | None = None
) -> Corpus:
    return prepare.prepare(
        map(_unbroken, texts), dataclasses.replace(settings, unit="line", keep_blank_lines=True), purpose, base
    )


def split_lines(ids: np.ndarray) -> list[np.ndarray]:
    ends = (np.flatnonzero(ids == EOS) + 1).tolist()
    return [ids[start:end] for start, end in zip([0, *ends], ends)]


class LineEncoder:
    """Encodes batches of texts with an existing vocabulary."""

    def __init__(self, codec: Codec) -> None:
        self.number = numbering(codec.tokenizer, fixed_lookup(codec))

    def raw(self, lines: Sequence[str]) -> np.ndarray:
        """The ids of lines that hold no line end, with the stand-ins of `numbering`."""
        return np.concatenate([self.number(block) for block in sources.whole_words(["\n".join(lines) + "\n"])])

    @staticmethod
    def settled(ids: np.ndarray) -> np.ndarray:
        return np.where(ids == UNSEEN, np.int32(UNK), np.maximum(ids, EOS))

    def __call__(self, texts: Sequence[str]) -> list[np.ndarray]:
        return split_lines(self.settled(self.raw(list(map(_unbroken, texts))))) if texts else []


def require_known(codec: Codec, texts: Iterable[str], name: str = "The text") -> None:
    """Refuses texts whose first tokens are mostly unknown."""
    split = (codec.tokenizer.tokens(text[:10_000]) for text in texts)
    tokens = list(itertools.islice(itertools.chain.from_iterable(split), 2 * WORDS_TO_JUDGE))
    if len(tokens) >= WORDS_TO_JUDGE:
        unknown = sum(token not in codec.vocabulary.index for token in tokens)
        require_mostly_known(
            unknown, len(tokens), f"{name} may be in another language, case or encoding than the training text."
        )


def known_batches(codec: Codec, batches: Iterator[list[str]]) -> Iterator[list[str]]:
    for first in itertools.islice(batches, 1):
        require_known(codec, first)
        yield first
    yield from batches


def fingerprint(pairs: Sequence[tuple[str, str]]) -> str:
    return f"{len(pairs):,} examples with checksum {zlib.crc32(repr(pairs).encode()):08x}"
