"""Other tools' vector files: word2vec binary and text, GloVe, fastText `.vec`, and the TensorBoard projector."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from w2vrnn.embeddings.settings import EXPORT_FORMATS
from w2vrnn.errors import SettingsError, W2vrnnError
from w2vrnn.progress import log
from w2vrnn.storage import atomic
from w2vrnn.storage.paths import FilePath, uncompressed_name
from w2vrnn.text.reading import files, formats

HEADER = re.compile(rb"\s*(\d+)[ \t,;]+(\d+)[ \t,;]*\r?\n")
NUMBER_LIKE = re.compile(rb"[-+]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
QUOTED_KEY = re.compile(rb'"((?:[^"]|"")++)"(?=[\t,;])')
LONGEST_KEY, LONGEST_ROW = 10_000, 1 << 22

Rows = tuple[list[bytes], bytes]
"""Some keys, and their values as float32."""


def read(path: FilePath) -> tuple[list[str], np.ndarray]:
    """Memory grows with the rows that are really there, whatever the header promises."""
    head, blocks = _utf8_or_binary(path)
    header = HEADER.match(head)
    body = head[header.end() :] if header else head
    first = body.lstrip(b"\r\n").split(b"\n", 1)[0]
    delimiter = _delimiter(first)
    fields = [b"key", *_key_and_values(first, delimiter)[1].split()] if delimiter else first.split()
    dim = int(header[2]) if header else len(fields) - 1
    is_text = len(fields) > min(dim, 2) and all(map(NUMBER_LIKE.fullmatch, fields[1:][-dim:]))
    if not dim > 0 or not (header or is_text) or 4 * dim > LONGEST_ROW:
        raise W2vrnnError(
            f"{path} is not a vector file: it starts with neither a word2vec header nor a word and its numbers."
        )
    rest = itertools.chain([body], blocks)
    keys, values = [], bytearray()
    for some_keys, some_values in (
        _text_rows(rest, dim, delimiter, path, 2 if header else 1) if is_text else _binary_rows(rest, dim, path)
    ):
        keys += some_keys
        values += some_values
    if not keys or (header and int(header[1]) != len(keys)):
        raise W2vrnnError(
            f"{path}: the header promises {int(header[1]) if header else 1:,} rows, but the file has {len(keys):,}."
        )
    return _checked(keys, np.frombuffer(values, "<f4").reshape(len(keys), dim), path)


def _utf8_or_binary(path: FilePath) -> tuple[bytes, Iterator[bytes]]:
    """The first block and the others. Only text in another form is decoded, since keys may be cut inside a letter."""
    blocks = files.read_bytes(path)
    head = next(blocks, b"").removeprefix(codecs.BOM_UTF8)
    formats.refuse_binary_formats(head, str(path))
    if head.startswith(b"\x80"):
        raise W2vrnnError(f"{path} is a pickle, perhaps gensim's own. Write it out with save_word2vec_format.")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or (b"\r" in head and b"\n" not in head):
        blocks = (text.encode() for text in files.decode(itertools.chain([head], blocks), str(path)))
        head = next(blocks, b"")
    return head, blocks


def _delimiter(row: bytes) -> bytes | None:
    """That of a spreadsheet's row, or None for the usual spaces."""
    if b"\t" not in row and _is_numbers(row.split()[1:]):
        return None
    for delimiter in b"\t", b";", b",":
        values = _key_and_values(row, delimiter)[1].split()
        if _is_numbers(values) and (delimiter == b"\t" or row.count(delimiter) >= len(values)):
            return delimiter
    return None


def _key_and_values(line: bytes, delimiter: bytes) -> tuple[bytes, bytes]:
    """Of a row as a spreadsheet saves it. The values come with spaces between them, and with decimal points."""
    if quoted := QUOTED_KEY.match(line):
        key, values = quoted[1].replace(b'""', b'"'), line[quoted.end() :]
    else:
        rest_of_key, _, values = line[1:].partition(delimiter)  # the key may be the delimiter itself
        key = line[:1] + rest_of_key
    return key, values.replace(delimiter, b" ").replace(b",", b".").strip(b" \r")


def _is_numbers(fields: Sequence[bytes]) -> bool:
    try:
        return bool([float(field) for field in fields])
    except ValueError:
        return False


def _binary_rows(blocks: Iterable[bytes], dim: int, path: FilePath) -> Iterator[Rows]:
    row = re.compile(rb"\n?([^ \n]{0,%d}+) (.{%d})" % (LONGEST_KEY, 4 * dim), re.DOTALL)
    rest = b""
    count = 0
    for block in blocks:
        data, at, found = rest + block, 0, []
        while match := row.match(data, at):
            found.append(match)
            at = match.end()
        rest, count = data[at:], count + len(found)
        yield [match[1] for match in found], b"".join(match[2] for match in found)
        if len(rest) > LONGEST_KEY + 4 * dim + 2:
            break
    if rest.strip():
        raise W2vrnnError(
            f"{path}, row {count + 1:,}: expected a word and {4 * dim:,} bytes of values, but found "
            f"{min(len(rest), LONGEST_KEY):,} bytes that do not make a row. The file is "
            "truncated, or its header is wrong."
        )


def _text_rows(
    blocks: Iterable[bytes], dim: int, delimiter: bytes | None, path: FilePath, number: int
) -> Iterator[Rows]:
    rest = b""
    for block in itertools.chain(blocks, [b"\n"]):
        *lines, rest = (rest + block).split(b"\n")
        if len(rest) > LONGEST_ROW:
            raise W2vrnnError(
                f"{path}, line {number + len(lines):,}: expected {dim} numbers, but the line does not end."
            )
        if delimiter:
            lines = [
                b" ".join(_key_and_values(line, delimiter)) if line.strip(b" \r" + delimiter) else b"" for line in lines
            ]
        rows = [line.rstrip(b" \r").partition(b" ") for line in lines if line.strip(b" \r")]
        try:
            keys = [row[0] for row in rows]
            values = _parse([row[2] for row in rows], dim)
        except ValueError:
            careful = [
                _careful_row(line, dim, f"{path}, line {n:,}")
                for n, line in enumerate(lines, number)
                if line.strip(b" \r")
            ]
            keys = [key for key, _ in careful]
            values = np.array([row for _, row in careful])
        number += len(lines)
        with np.errstate(over="ignore"):
            yield keys, values.astype("<f4").tobytes()


def _parse(rows: list[bytes], dim: int) -> np.ndarray:
    if not all(rows):
        raise ValueError("a row has no values")
    values = (
        np.loadtxt(rows, np.float32, comments=None, delimiter=" ", ndmin=2, encoding="ascii")
        if rows
        else np.zeros((0, dim))
    )
    if values.shape != (len(rows), dim):
        raise ValueError("the rows have the wrong length")
    return values


def _careful_row(line: bytes, dim: int, place: str) -> tuple[bytes, list[float]]:
    """Allows runs of spaces, and the few keys with spaces in them that GloVe's largest file has."""
    fields = [field for field in line.rstrip(b"\r").split(b" ") if field]
    key, values = fields[:-dim], fields[-dim:]
    if not key or (len(key) > 1 and _is_numbers(key[-1:])):
        raise W2vrnnError(f"{place}: expected a word and {dim} numbers, but found {len(fields) - 1}.")
    if not _is_numbers(values):
        raise W2vrnnError(
            f"{place}: expected {dim} numbers, but found {next(v for v in values if not _is_numbers([v]))[:30]!r}."
        )
    return b" ".join(key), [float(value) for value in values]


def _checked(keys: list[bytes], vectors: np.ndarray, path: FilePath) -> tuple[list[str], np.ndarray]:
    words = b"\n".join(keys).decode(errors="backslashreplace").split("\n")
    if not (np.isfinite(vectors.min()) and np.isfinite(vectors.max())):
        row = int(np.isfinite(vectors).all(axis=1).argmin())
        raise W2vrnnError(f"{path}, row {row + 1:,} ({words[row]!r}): expected finite numbers, but found nan or inf.")
    if broken := sum("\\x" in word and word.encode() != key for word, key in zip(words, keys)):
        log.warning("%s: %d keys are not valid UTF-8; their bad bytes are shown as \\xNN.", path, broken)
    if repeats := len(words) - len(set(words)):
        log.warning("%s: %d rows repeat an earlier key; the first of each is kept.", path, repeats)
        rows = sorted({word: row for row, word in reversed(list(enumerate(words)))}.values())
        return [words[row] for row in rows], vectors[rows]
    return words, vectors


def written_paths(path: FilePath, format: str) -> list[Path]:
    """The projector's labels go beside its vectors."""
    labels = uncompressed_name(path).with_suffix(".labels.tsv")
    return [Path(path), labels] if format == "projector" else [Path(path)]


def write(
    words: Sequence[str], vectors: np.ndarray, path: FilePath, format: str, overwrite: bool = False
) -> list[Path]:
    """Returns the files written."""
    if format not in EXPORT_FORMATS:
        raise SettingsError(f"The format must be one of {', '.join(EXPORT_FORMATS)}, not {format!r}.")
    unfit = re.compile(r"[\t\r\n]|\A[\s\ufeff]*\Z" if format == "projector" else r"[ \t\r\n]|\A\Z")
    if (bad := next(filter(unfit.search, words), None)) is not None:
        raise W2vrnnError(
            f"The {format} format cannot hold the key {bad!r}, because of its white space. Nothing was written."
        )
    paths, dim = written_paths(path, format), vectors.shape[1]
    with atomic.writing(path, overwrite) as file:
        if format.startswith("word2vec"):
            file.write(b"%d %d\n" % (len(words), dim))
        if format == "word2vec-bin":
            file.writelines(
                b"%b %b\n" % (word.encode(), row.tobytes())
                for word, row in zip(words, vectors.astype("<f4", copy=False))
            )
        elif format == "projector":
            template = b"\t".join([b"%.9g"] * dim) + b"\n"
            file.writelines(template % tuple(row.tolist()) for row in vectors)
            with atomic.replacing(paths[1], overwrite) as labels:
                labels.write_bytes("\n".join([*words, ""]).encode())
        else:
            template = b"%b" + b" %.9g" * dim + b"\n"  # nine digits give a float32 back exactly
            file.writelines(template % (word.encode(), *row.tolist()) for word, row in zip(words, vectors))
    return paths
