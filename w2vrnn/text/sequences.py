"""Separate texts as separate arrays of ids, each closed by EOS. Text n always gives array n."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from w2vrnn import progress
from w2vrnn.text import prepare
from w2vrnn.text.codec import Codec
from w2vrnn.text.corpus import Corpus, fixed_lookup
from w2vrnn.text.numbering import LINE_END, UNSEEN, numbering
from w2vrnn.text.purposes import Purpose
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.blocks import whole_words
from w2vrnn.text.settings import TextSettings
from w2vrnn.text.vocabulary import EOS, UNK

WRITTEN_ENDS = re.compile("<eos>|</s>", re.IGNORECASE)
LEAST_FOREIGN_LINES, FOREIGN_SHARE = 10, 0.1  # fewer may be odd on purpose


def _unbroken(text: str) -> str:
    return WRITTEN_ENDS.sub(" ", sources.one_line(text)).strip()


def learn_vocabulary(
    texts: Iterable[str], settings: TextSettings, purpose: Purpose, base: prepare.Base | None = None
) -> Corpus:
    settings = dataclasses.replace(settings, unit="line", keep_blank_lines=True, text_column="none")
    return prepare.prepare(map(_unbroken, texts), settings, purpose, base)


def split_lines(ids: np.ndarray) -> list[np.ndarray]:
    ends = (np.flatnonzero(ids == EOS) + 1).tolist()
    return [ids[start:end] for start, end in zip([0, *ends], ends)]


class ForeignLines:
    """Counts the lines that are mostly unknown words. Each still gets its answer, and one warning covers them all."""

    def __init__(self) -> None:
        self.lines = self.foreign = 0

    def add(self, unknown: np.ndarray, words: np.ndarray) -> None:
        """Takes the counts of some lines."""
        self.lines += int(np.count_nonzero(words))
        self.foreign += int(np.count_nonzero(2 * unknown > words))

    def report(self, what: str = "lines") -> None:
        if self.foreign >= max(LEAST_FOREIGN_LINES, FOREIGN_SHARE * self.lines):
            progress.log.warning(
                f"{self.foreign:,} of {self.lines:,} {what} are mostly outside the vocabulary. "
                "They may be in another language, case or encoding than the training text."
            )


class LineEncoder:
    """Encodes batches of texts with an existing vocabulary."""

    def __init__(self, codec: Codec) -> None:
        self.number = numbering(codec.tokenizer, fixed_lookup(codec))
        self.block_size = codec.tokenizer.block_size

    def _blocks(self, lines: Sequence[str]) -> Iterator[np.ndarray]:
        with progress.task("Reading", None, "characters") as task:
            for block in whole_words(["\n".join(lines) + "\n"], self.block_size):
                yield self.number(block)
                task.advance(len(block))

    def raw(self, lines: Sequence[str], foreign: ForeignLines | None = None) -> np.ndarray:
        """The ids of lines that hold no line end, with the stand-ins of `numbering`."""
        ids = np.concatenate(list(self._blocks(lines)))
        if foreign:
            ends = np.flatnonzero(ids == LINE_END)
            unknown = np.searchsorted(np.flatnonzero(ids == UNSEEN), ends)
            foreign.add(np.diff(unknown, prepend=0), np.diff(ends, prepend=-1) - 1)
        return ids

    @staticmethod
    def settled(ids: np.ndarray) -> np.ndarray:
        settled = ids.copy()
        settled[ids == LINE_END], settled[ids == UNSEEN] = EOS, UNK
        return settled

    def __call__(self, texts: Sequence[str], foreign: ForeignLines | None = None) -> list[np.ndarray]:
        return split_lines(self.settled(self.raw(list(map(_unbroken, texts)), foreign))) if len(texts) else []
