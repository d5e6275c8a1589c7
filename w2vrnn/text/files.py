"""From paths to decoded text: folders, compression, encodings, line ends, and files that are not text."""

import codecs
import io
import itertools
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from w2vrnn.drafts import FilePath
from w2vrnn.errors import W2vrnnError
from w2vrnn.progress import log

BLOCK = 1 << 20
ENCODING_REMEDY = "Name its encoding: --encoding cp949 for Korean from Windows, or cp1252 for Western European."
SIGNATURES = [
    (0, b"PK\x03\x04", "a zip archive, or a Word, Excel or HWPX document. Unpack it, or save it as plain text"),
    (0, b"%PDF-", "a PDF. Extract its text first"),
    (0, b"\xd0\xcf\x11\xe0", "an Office or HWP document. Save it as plain text"),
    (0, b"{\\rtf", "an RTF document. Save it as plain text"),
    (0, b"PAR1\x15", "a Parquet table. Save it as CSV or JSON Lines"),
    (0, b"version https://git-lfs", "a Git LFS pointer, not the data. Run `git lfs pull`"),
    (0, b"\xba\x16\x4f\x2f", "a native fastText model. Use the .vec file that fastText wrote beside it"),
    (4, b"\0\0\0\0{", "a saved model, not text"),
    (257, b"ustar", "a tar archive. Unpack it"),
]
# The start of a text file of word vectors, of an ARPA model, and of our vocabulary file.
EXPORTED = re.compile(r"(\d+ \d+\n)?\S+([ \t]-?\d(\.\d+)?(e-?\d+)?){8}(?<=\d{3})|(#.*\n|\n)*\\data\\\n|</s> \d+\n")


class NotTextError(W2vrnnError):
    """In a folder, such a file is skipped."""


def display_name(path: FilePath) -> str:
    return "standard input" if path == "-" else os.fspath(path)


def read_bytes(path: FilePath) -> Iterator[bytes]:
    """Blocks of a file, or of standard input for "-", decompressed. A pipe's lines come as they arrive."""
    from xopen import xopen

    try:
        if path == "-" and sys.stdin.isatty():
            yield from sys.stdin.buffer
            return
        with xopen(sys.stdin.buffer if path == "-" else path, "rb", threads=0) as file:
            read = file.read1 if path == "-" else file.read  # type: ignore[attr-defined]
            yield from iter(lambda: read(BLOCK), b"")
    except FileNotFoundError as error:
        raise W2vrnnError(f"There is no file {path}.") from error
    except Exception as error:  # each decompressor has error classes of its own
        cause = getattr(error, "strerror", None) or f"it is truncated or damaged ({error})"
        raise W2vrnnError(f"Cannot read {display_name(path)}: {cause}.") from error


def refuse_known_formats(head: bytes, name: str) -> None:
    for offset, signature, what in SIGNATURES:
        if head.startswith(signature, offset):
            raise NotTextError(f"{name} is {what}.")


def read_text(path: FilePath, encoding: str | None = None) -> Iterator[str]:
    """Blocks of text in which every line, the last too, ends with LF. With no `encoding`, it has to be UTF-8."""
    import webencodings

    remedy = ENCODING_REMEDY if encoding else "Save it as UTF-8."
    encoding = encoding or "utf-8"
    name, blocks = display_name(path), read_bytes(path)
    head = next(blocks, b"")
    refuse_known_formats(head, name)
    no_text = NotTextError(
        f"{name} holds NUL bytes: it is binary, or UTF-16 without a byte-order mark. "
        "For the latter, pass --encoding utf-16-le (or utf-16-be)."
    )
    decoder = webencodings.IncrementalDecoder(webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line, last = 1, "\n"
    for block in itertools.chain([head], blocks, [b""]):
        try:
            text = newlines.decode(decoder.decode(block, final=not block), final=not block).replace("\ufeff", "")
        except UnicodeError as error:
            if b"\0" in head and not decoder.encoding.name.lower().startswith("utf-16"):
                raise no_text from error
            line += len((block[: getattr(error, "start", 0)] + b".").splitlines()) - 1
            raise W2vrnnError(f"{name}, line {line}: this is not {decoder.encoding.name} text. {remedy}") from error
        if "\0" in text:
            raise no_text
        if text:
            line, last = line + text.count("\n"), text[-1]
            yield text
    if last != "\n":
        yield "\n"


def take_start(blocks: Iterator[str], size: int) -> str:
    """Takes blocks until they hold `size` characters."""
    taken = []
    while size > 0 and (block := next(blocks, None)) is not None:
        taken.append(block)
        size -= len(block)
    return "".join(taken)


def line_batches(blocks: Iterable[str]) -> Iterator[list[str]]:
    """The whole lines of each block, without their LF. No other character ends a line."""
    unfinished: list[str] = []
    for block in blocks:
        *whole, rest = block.split("\n")
        if whole:
            whole[0], unfinished = "".join([*unfinished, whole[0]]), []
            yield whole
        unfinished.append(rest)


def lines(blocks: Iterable[str]) -> Iterator[str]:
    return itertools.chain.from_iterable(line_batches(blocks))


def text_files(folder: Path, encoding: str) -> list[Path]:
    """A folder's text files, sorted. Says what it skips."""
    kept: list[Path] = []
    skipped, visited = [], set()

    def visit(entry: Path) -> None:
        if entry.is_dir() and entry.resolve() not in visited:
            visited.add(entry.resolve())
            for child in sorted(entry.iterdir(), key=lambda path: unicodedata.normalize("NFC", path.name)):
                hidden = child.name.startswith((".", "~$")) or child.name in ("__MACOSX", "desktop.ini")
                skipped.append(child) if hidden else visit(child)
        else:
            (kept if entry.is_file() and _is_text(entry, encoding) else skipped).append(entry)

    visit(folder)
    if skipped:
        names = ", ".join(str(path.relative_to(folder)) for path in skipped[:8]) + (", ..." if skipped[8:] else "")
        log.warning("Skipped in %s, as hidden, models or not text (%d): %s", folder, len(skipped), names)
    if not kept:
        raise W2vrnnError(f"The folder {folder} holds no text files.")
    return kept


def _is_text(path: Path, encoding: str) -> bool:
    try:
        return not EXPORTED.match(next(read_text(path, encoding), ""))
    except NotTextError:
        return False
