"""Blocks of text to arrays of ids. A compiled pass numbers the distinct chunks between spaces, so that Python
tokenises each of them only once."""

import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from w2vrnn.compute.cpu.jit import inline, kernel
from w2vrnn.compute.cpu.simd import load_8_bytes, prefetch_to_read, u64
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
PADDING = b" " * 9  # one to end the last chunk, and room to read 8 bytes at once
MIXER = u64(0x9E3779B97F4A7C15)

Lookup = Callable[[Iterable[str]], Iterable[int]]
"""Gives each token's id, or UNSEEN."""


class _Table(NamedTuple):
    """Chunk n is pool[starts[n] : starts[n + 1]], less a closing LF. Chunk 0 is the line end."""

    slots: np.ndarray
    keys: np.ndarray
    starts: np.ndarray
    pool: np.ndarray


@inline
def _key(data: np.ndarray, start: int, length: int) -> np.uint64:
    """The chunk itself with its length, if it has under 8 bytes; else a hash."""
    if length < 8:
        return (load_8_bytes(data, start) & ((u64(1) << u64(8 * length)) - u64(1))) | (u64(length) << u64(56))
    key = u64(length)
    for offset in range(0, length, 8):
        key = (key ^ load_8_bytes(data, start + min(offset, length - 8))) * MIXER
        key ^= key >> u64(32)
    return key | (u64(1) << u64(63))


@inline
def _first_slot(table: _Table, key: np.uint64) -> np.uint64:
    return ((key * MIXER) >> u64(40)) & u64(len(table.slots) - 1)


@inline
def _holds(table: _Table, chunk: int, data: np.ndarray, start: int, length: int) -> bool:
    stored = table.starts[chunk]
    if table.starts[chunk + 1] - stored != length + 1:
        return False
    for offset in range(0, length, 8):
        at = min(offset, length - 8)
        if load_8_bytes(table.pool, stored + at) != load_8_bytes(data, start + at):
            return False
    return True


@kernel
def _number_chunks(
    data: np.ndarray, table: _Table, known: int, gaps: np.ndarray, keys: np.ndarray, out: np.ndarray
) -> tuple[int, int]:
    """Writes each chunk's number to `out`, and adds new ones to the table. `data` ends with PADDING.

    `gaps` and `keys` are working memory. Chunks are looked up as many at a time as `keys` holds, so that they wait for
    memory together.
    """
    gaps[0], count = -1, 1
    for at in range(len(data) - 8):
        byte = data[u64(at)]
        gaps[u64(count)] = at
        count += 1 if (byte == SPACE) | (byte == LF) | (byte == TAB) else 0  # no branch, which no CPU could predict

    written = 0
    for first in range(1, count, len(keys)):
        size = min(len(keys), count - first)
        for n in range(size):
            start = gaps[u64(first + n - 1)] + 1
            keys[n] = _key(data, start, gaps[u64(first + n)] - start)
            prefetch_to_read(table.slots, _first_slot(table, keys[n]))
        for n in range(size):
            prefetch_to_read(table.keys, table.slots[_first_slot(table, keys[n])])
        for n in range(size):
            start, end = gaps[u64(first + n - 1)] + 1, gaps[u64(first + n)]
            length = end - start
            if length > 0:
                slot = _first_slot(table, keys[n])
                chunk = np.int64(table.slots[slot])
                while chunk:
                    if table.keys[u64(chunk)] == keys[n] and (length < 8 or _holds(table, chunk, data, start, length)):
                        break
                    slot = (slot + u64(1)) & u64(len(table.slots) - 1)
                    chunk = np.int64(table.slots[slot])
                if not chunk:
                    chunk = table.slots[slot] = known
                    known += 1
                    table.keys[chunk], table.starts[known] = keys[n], table.starts[chunk] + length + 1
                    for offset in range(length):
                        table.pool[table.starts[chunk] + offset] = data[start + offset]
                    table.pool[table.starts[known] - 1] = LF
                out[u64(written)] = chunk
                written += 1
            if data[u64(end)] == LF:
                out[u64(written)] = 0
                written += 1
    return written, known


@kernel
def _expand(chunks: np.ndarray, firsts: np.ndarray, ids: np.ndarray, out: np.ndarray) -> int:
    written = 0
    for chunk in chunks:
        for at in range(firsts[u64(chunk)], firsts[u64(chunk + 1)]):
            out[u64(written)] = ids[u64(at)]
            written += 1
    return written


@kernel
def settle(ids: np.ndarray, counts: np.ndarray, drop_blank: bool, previous: int) -> tuple[int, int]:
    """Turns the stand-ins into ids, in place, and counts every id. Returns how many remain, and how many are unseen."""
    written = unseen = 0
    for at in range(len(ids)):
        token = ids[at]
        if token <= EOS:
            if token == UNSEEN:
                unseen += 1
            token = UNK if token == UNSEEN else EOS
            if token == EOS and previous == EOS and drop_blank:
                continue
        counts[token] += 1
        ids[written] = previous = token
        written += 1
    return written, unseen


class ChunkNumbering:
    MOST_IDS_FOR_A_BYTE = 4  # NFC at most triples a chunk, and bpe adds one mark

    def __init__(self, tokenizer: Tokenizer, lookup: Lookup) -> None:
        self.tokenizer, self.lookup = tokenizer, lookup
        self.keys = np.empty(MAX_CHUNKS + MAX_BLOCK, np.uint64)
        self.starts, self.firsts = np.zeros((2, MAX_CHUNKS + MAX_BLOCK), np.int32)
        self.pool = np.empty(MAX_POOL + 8 * MAX_BLOCK, np.uint8)
        self.ids = np.full(1, LINE_END, np.int32)
        """Chunk n has those from firsts[n] to firsts[n + 1]."""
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

    def _ids_of(self, chunks: list[str]) -> tuple[Sequence[int] | np.ndarray, np.ndarray]:
        """The ids of new chunks, one after another, and where each chunk's end."""
        parts = list(map(self.tokenizer.split, chunks))
        ends = np.fromiter(map(len, parts), np.int32, len(parts)).cumsum()
        return list(self.lookup(itertools.chain.from_iterable(parts))), ends

    def _block(self, text: str) -> np.ndarray:
        self._make_room(len(text))
        data = np.frombuffer(text.encode(errors="replace") + PADDING, np.uint8)
        table, old = _Table(self.slots, self.keys, self.starts, self.pool), self.known
        gaps, chunks = np.empty((2, len(data)), np.int32)
        count, self.known = _number_chunks(data, table, old, gaps, np.empty(32, np.uint64), chunks)
        if self.known > old:
            new = self.tokenizer.normalize(self.pool[self.starts[old] : self.starts[self.known]].tobytes().decode())
            ids, ends = self._ids_of(new.split("\n")[:-1])
            self.firsts[old + 1 : self.known + 1] = self.firsts[old] + ends
            first, end = self.firsts[old], self.firsts[self.known]
            if end > len(self.ids):
                self.ids = np.pad(self.ids, (0, 2 * end - len(self.ids)))
            self.ids[first:end] = ids
        out = np.empty(self.MOST_IDS_FOR_A_BYTE * len(data), self.ids.dtype)
        return out[: _expand(chunks[:count], self.firsts, self.ids, out)]


class Respelling(ChunkNumbering):
    """Gives a text's tokens as UTF-8, with a space after each and LF after each line."""

    MOST_IDS_FOR_A_BYTE = 8

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer, lambda tokens: ())
        self.ids = np.full(1, LF, np.uint8)

    def _ids_of(self, chunks: list[str]) -> tuple[np.ndarray, np.ndarray]:
        spelled = [" ".join(tokens) + " " if tokens else "" for tokens in map(self.tokenizer.split, chunks)]
        data = np.frombuffer("\n".join([*spelled, ""]).encode(), np.uint8)
        return data[data != LF], np.flatnonzero(data == LF) - np.arange(len(chunks))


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
