"""Tokens and their ids."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from w2vrnn.errors import W2vrnnError
from w2vrnn.storage import atomic
from w2vrnn.storage.paths import FilePath
from w2vrnn.text.reading import files

EOS, UNK = 0, 1
EOS_WORD, UNK_WORD = "<eos>", "<unk>"
RESERVED = {EOS_WORD: EOS, "</s>": EOS, UNK_WORD: UNK}
FIRST_WORD = 2
MAX_TOKEN_LENGTH = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Vocabulary:
    """`<eos>`, `<unk>`, then the words, most frequent first."""

    words: list[str]
    counts: np.ndarray

    def __repr__(self) -> str:
        return f"<Vocabulary: {len(self):,} tokens>"

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def index(self) -> dict[str, int]:
        return dict(itertools.chain(zip(self.words, itertools.count()), RESERVED.items()))

    def save(self, path: FilePath, overwrite: bool = False) -> None:
        """Writes `word count` lines. The first is `</s>`, as word2vec.c requires."""
        with atomic.writing(path, overwrite) as file:
            file.write(f"</s> {self.counts[EOS]}\n".encode())
            rows = zip(self.words[FIRST_WORD:], self.counts[FIRST_WORD:].tolist())
            file.writelines(f"{escaped(word)} {n}\n".encode() for word, n in rows)


def escaped(word: str) -> str:
    """A character model's white space, in a form that files of space-separated words can hold."""
    return f"<U+{ord(word):04X}>" if len(word) == 1 and word.isspace() else word


def unescaped(word: str) -> str:
    character = chr(int(word[3:-1], 16)) if re.fullmatch(r"<U\+[0-9A-F]{4}>", word) else ""
    return character if character.isspace() and character != "\n" else word


def most_frequent(counts: np.ndarray, min_count: int, max_size: int | None) -> np.ndarray:
    """The ids to keep, reserved ones first. Of tokens with equal counts, the one that occurs first comes first."""
    frequent = FIRST_WORD + np.flatnonzero(counts[FIRST_WORD:] >= min_count)
    return np.concatenate([[EOS, UNK], frequent[np.argsort(-counts[frequent], kind="stable")][:max_size]])


def read_words(path: FilePath) -> list[str]:
    """The words of a vocabulary file, whose counts are optional."""
    words = []
    for number, line in enumerate(files.lines(files.read_text(path)), 1):
        word, *rest = line.split() or [""]
        if len(rest) > 1 or (rest and not rest[0].isdecimal()):
            raise W2vrnnError(f"{path}, line {number}: expected a word and its count, but found {line[:60]!r}.")
        if word:
            words.append(unescaped(word))
    return words


def pack_words(words: Iterable[str]) -> np.ndarray:
    """Words as one byte tensor, with LF after each. No word holds one."""
    return np.frombuffer("\n".join([*words, ""]).encode(), np.uint8)


def unpack_words(packed: np.ndarray) -> list[str]:
    return packed.tobytes().decode().split("\n")[:-1]


def with_reserved(words: Sequence[str]) -> list[str]:
    """The reserved tokens, then each other word once."""
    return [EOS_WORD, UNK_WORD, *(word for word in dict.fromkeys(words) if word not in RESERVED)]
