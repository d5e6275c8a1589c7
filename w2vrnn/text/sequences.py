"""Separate texts as separate arrays of ids, each closed by EOS. Text n always gives array n."""

import dataclasses
import re
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from w2vrnn.text import prepare, sources
from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import Corpus, fixed_lookup, require_mostly_known
from w2vrnn.text.numbering import UNSEEN, numbering
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.vocabulary import EOS, UNK

LINE_ENDS = re.compile(r"\r\n|[\r\n]|<eos>|</s>", re.IGNORECASE)
WORDS_TO_JUDGE = 1000  # a shorter text may be odd on purpose


def _one_line(text: str) -> str:
    return LINE_ENDS.sub(" ", text).strip()


def learn_vocabulary(
    texts: Iterable[str], settings: TextSettings, purpose: prepare.Purpose, base: prepare.Base | None = None
) -> Corpus:
    return prepare.prepare(
        map(_one_line, texts), dataclasses.replace(settings, unit="line", keep_blank_lines=True), purpose, base
    )


def split_lines(ids: np.ndarray) -> list[np.ndarray]:
    ends = (np.flatnonzero(ids == EOS) + 1).tolist()
    return [ids[start:end] for start, end in zip([0, *ends], ends)]


class LineEncoder:
    """Encodes batches of texts with an existing vocabulary, and refuses them if it knows few of their tokens."""

    def __init__(self, codec: Codec) -> None:
        self.number, self.words, self.unknown = numbering(codec.tokenizer, fixed_lookup(codec)), 0, 0

    def raw(self, lines: Sequence[str]) -> np.ndarray:
        """The ids of lines that hold no line end, with the stand-ins of `numbering`."""
        ids = np.concatenate([self.number(block) for block in sources.whole_words(["\n".join(lines) + "\n"])])
        if self.words < WORDS_TO_JUDGE:
            self.words, self.unknown = self.words + len(ids) - len(lines), self.unknown + int((ids == UNSEEN).sum())
            require_mostly_known(self.unknown * (self.words >= WORDS_TO_JUDGE), self.words)
        return ids

    @staticmethod
    def settled(ids: np.ndarray) -> np.ndarray:
        return np.where(ids == UNSEEN, np.int32(UNK), np.maximum(ids, EOS))

    def __call__(self, texts: Sequence[str]) -> list[np.ndarray]:
        return split_lines(self.settled(self.raw(list(map(_one_line, texts))))) if texts else []


def fingerprint(pairs: Sequence[tuple[str, str]]) -> str:
    return f"{len(pairs):,} examples with checksum {zlib.crc32(repr(pairs).encode()):08x}"
