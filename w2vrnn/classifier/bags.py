"""A text as a bag: the distinct hashes of its words, its pairs of words, and its runs of 1 to 4 characters."""

import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from w2vrnn.compute.cpu.jit import inline, kernel
from w2vrnn.compute.cpu.simd import prefetch_to_read, u64
from w2vrnn.compute.quantized import QuantizedMatrix
from w2vrnn.text.numbering import LF, SPACE, Respelling
from w2vrnn.text.reading import sources
from w2vrnn.text.reading.blocks import whole_words

BUCKET_BITS = 21
FNV_START, FNV_PRIME, MIXER, LOW_32_BITS = 2166136261, 16777619, 0x9E3779B1, 2**32 - 1
CRC_TABLE = np.array([zlib.crc32(bytes([255 - byte])) ^ 0xFF000000 for byte in range(256)], np.int64)
AHEAD = 16  # features, for prefetching


class Features(NamedTuple):
    """Text n has the features from ends[n - 1] to ends[n]."""

    features: np.ndarray
    ends: np.ndarray


def spelled(respelling: Respelling, texts: Iterable[str]) -> np.ndarray:
    """The tokens of at least one text, as `Respelling` gives them."""
    return np.concatenate(list(map(respelling, whole_words(["\n".join([*map(sources.one_line, texts), ""])]))))


@inline
def _add(hashed: int, seen: np.ndarray, out: np.ndarray, count: int) -> int:
    """Adds the hash's bucket if it is new, without a branch."""
    bucket = u64(((hashed * MIXER) & LOW_32_BITS) >> (32 - BUCKET_BITS))
    byte, bit = bucket >> u64(3), bucket & u64(7)
    out[u64(count)], was_seen = bucket, (seen[byte] >> bit) & 1
    seen[byte] |= 1 << bit
    return count + 1 - np.int64(was_seen)


@kernel
def _hash_lines(data: np.ndarray, seen: np.ndarray, out: np.ndarray, ends: np.ndarray) -> None:
    """Words are hashed by CRC-32 of their bytes. Runs are taken from <the tokens> by FNV-1a of their code points."""
    at = count = 0
    for line in range(len(ends)):
        first, previous_word, crc = count, -1, LOW_32_BITS
        one = two = three = -1  # the hashes of the last runs of those lengths, once there are any
        point, is_last = ord("<"), False
        while True:
            if three >= 0:
                count = _add((three ^ point) * FNV_PRIME, seen, out, count)
            if two >= 0:
                three = ((two ^ point) * FNV_PRIME) & LOW_32_BITS
                count = _add(three, seen, out, count)
            if one >= 0:
                two = ((one ^ point) * FNV_PRIME) & LOW_32_BITS
                count = _add(two, seen, out, count)
            one = ((FNV_START ^ point) * FNV_PRIME) & LOW_32_BITS
            count = _add(one, seen, out, count)
            if is_last:
                break

            lead = np.int64(data[u64(at)])
            if lead == SPACE:  # a word has ended
                word, crc = crc ^ LOW_32_BITS, LOW_32_BITS
                count = _add(word, seen, out, count)
                if previous_word >= 0:
                    count = _add(previous_word * FNV_PRIME + word, seen, out, count)
                point, previous_word = SPACE, word
                at += 1
            elif lead != LF:  # a character, in UTF-8
                size = 1 if lead < 0xC0 else 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
                point = lead if size == 1 else lead & (0x7F >> size)
                for offset in range(size):
                    byte = np.int64(data[u64(at + offset)])
                    crc = CRC_TABLE[(crc ^ byte) & 255] ^ (crc >> 8)
                    if offset:
                        point = (point << 6) | (byte & 63)
                at += size
            if data[u64(at)] == LF:  # in place of the last space
                point, is_last = ord(">"), True
        at += 1
        ends[line] = count
        for n in range(first, count):
            seen[u64(out[n] >> 3)] = 0


def hashed(data: np.ndarray) -> Features:
    """From what `spelled` gives."""
    lengths = np.diff(np.flatnonzero(data == LF), prepend=-1)
    out = np.empty(np.minimum(5 * lengths + 8, 2**BUCKET_BITS).sum() + 1, np.int32)
    ends = np.empty(len(lengths), np.int64)
    _hash_lines(data, np.zeros(2**BUCKET_BITS // 8, np.uint8), out, ends)
    return Features(out[: ends[-1]], ends)


@kernel
def _look_up(bags: Features, rows: np.ndarray) -> None:
    kept = start = 0
    for line, end in enumerate(bags.ends):
        for n in range(start, end):
            prefetch_to_read(rows, bags.features[u64(min(n + AHEAD, len(bags.features) - 1))])
            row = bags.features[u64(kept)] = rows[u64(bags.features[u64(n)])]
            kept += 1 if row >= 0 else 0
        bags.ends[line], start = kept, end


def known_rows(bags: Features, rows: np.ndarray) -> Features:
    """In place: each bucket's row, without those that have none."""
    _look_up(bags, rows)
    return Features(bags.features[: bags.ends[-1]], bags.ends)


@kernel
def _add_up(bags: Features, table: np.ndarray, sums: np.ndarray) -> None:
    start, width = 0, table.shape[1]
    for line, end in enumerate(bags.ends):
        total = sums[line]
        for n in range(start, end):
            prefetch_to_read(table, bags.features[u64(min(n + AHEAD, len(bags.features) - 1))] * width)
            row = table[u64(bags.features[u64(n)])]
            for d in range(width):
                total[d] += row[d]
        start = end


def sums_of_rows(bags: Features, table: np.ndarray | QuantizedMatrix) -> np.ndarray:
    """What `BagNetwork` computes: the sum of each text's rows, over the root of their number."""
    sums = np.zeros((len(bags.ends), table.shape[1]), np.float32)
    if isinstance(table, QuantizedMatrix):  # with a scale for each column
        _add_up(bags, table.codes, sums)
        sums *= table.scales.reshape(table.shape[1])
    else:
        _add_up(bags, table, sums)
    return sums / np.sqrt(np.maximum(np.diff(bags.ends, prepend=0), 1), dtype=np.float32)[:, None]


def one_by_one(bags: Features) -> list[np.ndarray]:
    """Each text's features, in rising order."""
    owners = np.repeat(np.arange(len(bags.ends)), np.diff(bags.ends, prepend=0))
    keys = np.sort((owners << BUCKET_BITS) | bags.features)
    return np.split((keys & (2**BUCKET_BITS - 1)).astype(np.int32), bags.ends[:-1])


def frequent_buckets(groups: Sequence[Features], min_count: int) -> np.ndarray:
    counts = np.zeros(2**BUCKET_BITS, np.int64)
    for bags in groups:
        np.add.at(counts, bags.features, 1)
    return np.flatnonzero(counts >= min(min_count, counts.max())).astype(np.int32)


def bucket_rows(buckets: np.ndarray) -> np.ndarray:
    """For each bucket its row, or -1."""
    rows = np.full(2**BUCKET_BITS, -1, np.int32)
    rows[buckets] = np.arange(len(buckets))
    return rows
