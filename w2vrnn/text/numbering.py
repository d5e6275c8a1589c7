"""Blocks of text to arrays of ids. A compiled pass numbers the distinct chunks between spaces, so that Python
tokenises each of them only once."""

import sys
from collections.abc import Callable, Iterable

import numpy as np

from w2vrnn.compute.cpu.jit import kernel
from w2vrnn.text.reading import files
from w2vrnn.text.reading.blocks import whole_words
from w2vrnn.text.tokenizers import CharTokenizer, Tokenizer
from w2vrnn.text.vocabulary import EOS, UNK

LINE_END, UNSEEN = -1, -2
"""Stand for EOS and UNK until `settle`, so that a caller can tell them from a literal `<eos>` or `<unk>`."""

MAX_SLOTS = 1 << 22
MAX_CHUNKS, MAX_POOL = 1 << 20, 1 << 25  # past either, the table starts afresh: in unspaced text every chunk is new
MAX_BLOCK = 2 * files.BLOCK
SPACE, TAB, LF = b" \t\n"

Lookup = Callable[[Iterable[str]], Iterable[int]]
"""Gives each token's id, or UNSEEN."""


@kernel
def _number_chunks(
    data: np.ndarray,
    slots: np.ndarray,
    keys: np.ndarray,
    starts: np.ndarray,
    pool: np.ndarray,
    known: int,
    out: np.ndarray,
) -> tuple[int, int]:
    """Writes each chunk's number to `out`; 0 is the line end. A new chunk's bytes, and LF, go to `pool`."""
    written = length = 0
    key = np.uint64(0)  # the chunk itself if it has at most 8 bytes, else a hash
    for at in range(len(data)):
        byte = data[at]
        if byte > SPACE or (byte != SPACE and byte != LF and byte != TAB):
            key = key * np.uint64(257 if length > 7 else 256) + np.uint64(byte)
            length += 1
            continue
        if length:
            slot = np.int64(key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)) & (len(slots) - 1)
            chunk = np.int64(slots[slot])
            while chunk:
                if keys[chunk] == key and starts[chunk + 1] - starts[chunk] == length + 1:
                    same = 0 if length > 8 else length
                    while same < length and pool[starts[chunk] + same] == data[at - length + same]:
                        same += 1
                    if same == length:
                        break
                slot = (slot + 1) & (len(slots) - 1)
                chunk = np.int64(slots[slot])
            if not chunk:
                chunk = slots[slot] = known
                known += 1
                keys[chunk], starts[known] = key, starts[chunk] + length + 1
                for offset in range(length):
                    pool[starts[chunk] + offset] = data[at - length + offset]
                pool[starts[known] - 1] = LF
            out[written] = chunk
            written, length, key = written + 1, 0, np.uint64(0)
        if byte == LF:
            out[written] = 0
            written += 1
    return written, known


@kernel
def _expand(chunks: np.ndarray, firsts: np.ndarray, ids: np.ndarray, out: np.ndarray) -> int:
    written = 0
    for chunk in chunks:
        for at in range(firsts[chunk], firsts[chunk + 1]):
            out[written] = ids[at]
            written += 1
    return written


@kernel
def settle(ids: np.ndarray, counts: np.ndarray, drop_blank: bool, previous: int) -> tuple[int, int]:
    """Turns the stand-ins into ids, in place, and counts every id. Returns how many remain, and how many are unseen."""
    written = unseen = 0
    for at in range(len(ids)):
        token = ids[at]
        if token <= EOS:
            unseen += token == UNSEEN
            token = UNK if token == UNSEEN else EOS
            if token == EOS and previous == EOS and drop_blank:
                continue
        counts[token] += 1
        ids[written] = previous = token
        written += 1
    return written, unseen


class ChunkNumbering:
    def __init__(self, tokenizer: Tokenizer, lookup: Lookup) -> None:
        self.tokenizer, self.lookup = tokenizer, lookup
        self.keys = np.empty(MAX_CHUNKS + MAX_BLOCK, np.uint64)
        self.starts, self.firsts = np.zeros((2, MAX_CHUNKS + MAX_BLOCK), np.int32)
        self.pool = np.empty(MAX_POOL + 8 * MAX_BLOCK, np.uint8)
        self.ids = np.full(1, LINE_END, np.int32)
        self.firsts[1] = 1
        self.slots, self.known = np.zeros(0, np.int32), 1

    def _make_room(self, length: int) -> None:
        """For a text of `length` characters. The table starts small, since a large one takes long to touch."""
        needed = min(2 * self.known + length // 2 + 2, MAX_SLOTS)
        if needed > len(self.slots) or self.known > MAX_CHUNKS or self.starts[self.known] > MAX_POOL:
            size = MAX_SLOTS if len(self.slots) else min(1 << needed.bit_length(), MAX_SLOTS)
            self.slots, self.known = np.zeros(size, np.int32), 1

    def __call__(self, text: str) -> np.ndarray:
        spaced = self.tokenizer.respace(text)
        parts = [spaced] if len(spaced) <= MAX_BLOCK else whole_words([spaced])
        return np.concatenate([self._block(part) for part in parts])

    def _block(self, text: str) -> np.ndarray:
        self._make_room(len(text))
        data = np.frombuffer(text.encode(errors="replace") + b" ", np.uint8)
        old = self.known
        chunks = np.empty(len(data), np.int32)
        count, self.known = _number_chunks(data, self.slots, self.keys, self.starts, self.pool, old, chunks)
        new = self.tokenizer.normalize(self.pool[self.starts[old] : self.starts[self.known]].tobytes().decode())
        tokens, ends = [], []
        for parts in map(self.tokenizer.split, new.split("\n")[:-1]):
            tokens += parts
            ends.append(len(tokens))
        self.firsts[old + 1 : self.known + 1] = self.firsts[old] + np.array(ends, np.int32)
        first, end = self.firsts[old], self.firsts[self.known]
        if end > len(self.ids):
            self.ids = np.pad(self.ids, (0, 2 * end - len(self.ids)))
        self.ids[first:end] = list(self.lookup(tokens))
        out = np.empty(4 * len(data), np.int32)  # NFC at most triples a chunk, and bpe adds one mark
        return out[: _expand(chunks[:count], self.firsts, self.ids, out)]


class CharNumbering:
    NEW = -3

    def __init__(self, tokenizer: Tokenizer, lookup: Lookup) -> None:
        self.tokenizer, self.lookup = tokenizer, lookup
        self.ids = np.full(sys.maxunicode + 1, self.NEW, np.int32)
        self.ids[LF] = LINE_END

    def __call__(self, text: str) -> np.ndarray:
        points = np.frombuffer(self.tokenizer.normalize(text).encode("utf-32-le", "replace"), "<u4")
        new, firsts = np.unique(points[self.ids[points] == self.NEW], return_index=True)
        new = new[np.argsort(firsts)]
        self.ids[new] = list(self.lookup(map(chr, new.tolist())))
        return self.ids[points]


def numbering(tokenizer: Tokenizer, lookup: Lookup) -> Callable[[str], np.ndarray]:
    """A function from a block of whole words to its ids."""
    return (CharNumbering if isinstance(tokenizer, CharTokenizer) else ChunkNumbering)(tokenizer, lookup)
