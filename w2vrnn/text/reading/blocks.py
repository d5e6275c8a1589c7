"""Cutting text into blocks of whole words, so that memory does not follow the length of a line."""

import itertools
import unicodedata
from collections.abc import Iterable, Iterator

from w2vrnn.text.reading import files


def whole_words(blocks: Iterable[str], size: int | None = None) -> Iterator[str]:
    """The same text, cut after white space into blocks of at most twice `size` characters."""
    size, rest = size or files.BLOCK, ""
    for block in blocks:
        for start in range(0, len(block), size):
            text = rest + block[start : start + size]
            cut = text.rfind("\n") + 1
            if len(text) - cut >= size:
                cut = _cut_in_line(text)
            rest = text[cut:]
            if cut:
                yield text[:cut]
    if rest:
        yield rest


def _cut_in_line(text: str) -> int:
    """After the last white space; in unspaced text, before a character that NFC joins to no other."""
    places = range(len(text) - 1, max(len(text) - 4096, 0), -1)
    after_space = (at + 1 for at in places if text[at].isspace())
    unjoined = (
        at for at in places if unicodedata.category(text[at])[0] != "M" and not "\u1160" <= text[at] <= "\u11ff"
    )
    return next(itertools.chain(after_space, unjoined), len(text))


def split_off(blocks: Iterator[str], size: int) -> tuple[str, Iterator[str]]:
    """Whole words of at most `size` characters from the start, and the rest, wherever the blocks were cut."""
    text = files.take_start(blocks, size + 1)
    cut = len(text) if len(text) <= size else text.rfind("\n", size // 2, size) + 1 or _cut_in_line(text[:size])
    return text[:cut], itertools.chain([text[cut:]], blocks)
