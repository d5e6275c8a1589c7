"""Recognises files that are not prose, so that a message can say what they are and what to do."""

import codecs
import re

from w2vrnn.errors import W2vrnnError

TAR = "a tar archive. Unpack it"
UTF_32 = "UTF-32 text. Save it as UTF-8, for example with: iconv -f UTF-32 -t UTF-8"
SPHINX = "a Sphinx binary language model. Convert it to ARPA with sphinx_lm_convert, and give that with `model`"
SIGNATURES = [
    (0, b"PK\x03\x04", "a zip archive, or a Word, Excel or HWPX document. Unpack it, or save it as plain text"),
    (0, b"%PDF-", "a PDF. Extract its text first"),
    (0, b"\xd0\xcf\x11\xe0", "an Office or HWP document. Save it as plain text"),
    (0, b"{\\rtf", "an RTF document. Save it as plain text"),
    (0, b"PAR1\x15", "a Parquet table, which is read only as a corpus or examples, from a file named *.parquet"),
    (0, b"version https://git-lfs", "a Git LFS pointer, not the data. Run `git lfs pull`"),
    (0, b"\xba\x16\x4f\x2f", "a native fastText model. Use the .vec file that fastText wrote beside it"),
    (0, b"mmap lm http://kheafield", "a KenLM binary model. Give the ARPA file that it was built from, with `model`"),
    (0, b"Trie Language Model", SPHINX),
    (4, b"Darpa Trigram LM\0", SPHINX),
    (0, codecs.BOM_UTF32_LE, UTF_32),
    (0, codecs.BOM_UTF32_BE, UTF_32),
    (4, b"\0\0\0\0{", "a saved model, not text"),
    (257, b"ustar\x0000", TAR),
    (257, b"ustar  \0", TAR),
]

VECTORS = "a file of word vectors. Commands that use or start from vectors take it"
VECTOR_HEADER = re.compile(r"(\d+) (\d+)\s*")
NUMBER = re.compile(r"[-+]?(\d++(\.\d*+)?|\.\d++)(e[-+]?\d+)?", re.IGNORECASE)
ARPA = re.compile(r"(?:#.*\n)*+(?:.*\n){0,40}?[ \t]*\\data\\\s*\nngram\s+1\s*=")
UTF_32_TEXT = re.compile(rb"(?:(?:[ -\xff\t\n\r]\0|.[^\0])\0\0){6}|(?:\0\0(?:\0[ -\xff\t\n\r]|[^\0].)){6}", re.DOTALL)
XML_PROLOGUE = r"\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?"
PAGES = {
    "a MediaWiki XML dump. Extract its text first, as WikiExtractor does": re.compile(
        XML_PROLOGUE + r"<(mediawiki|page>\s*<title>)"
    ),
    "an HTML page. Extract its text first, for example with pandoc -t plain": re.compile(
        XML_PROLOGUE + r"<(!doctype html|html|head|body|div|table|article)[\s>]", re.IGNORECASE | re.DOTALL
    ),
    "an XML document. Extract its text first": re.compile(r"\s*<\?xml"),
}
JSON_DOCUMENT = re.compile(r'\s*(\[\s*\{|\{\n)\s*"')
QUOTED_TOKEN = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
PRINTED_LIST = re.compile(rf"\[(?:{QUOTED_TOKEN}(?:, ?{QUOTED_TOKEN})*+|\d+(?:, ?\d+)++)?\],?")
PRINTED_LISTS = "printed lists of tokens, such as ['a', 'b']. Write each as its tokens, with spaces between them"


class NotTextError(W2vrnnError):
    """In a folder, such a file is skipped."""


def refuse_binary_formats(start: bytes, name: str) -> None:
    for offset, signature, what in SIGNATURES:
        if start.startswith(signature, offset):
            raise NotTextError(f"{name} is {what}.")


def binary_file(start: bytes, name: str) -> NotTextError | None:
    """What a file is that could not be decoded, unless it seems to be text in another encoding."""
    if re.match(rb"\d+ \d+\n\S+ ", start):
        return NotTextError(f"{name} is {VECTORS}.")
    if UTF_32_TEXT.match(start):
        return NotTextError(f"{name} is {UTF_32}.")
    if b"\0" in start:
        return NotTextError(
            f"{name} holds NUL bytes: it is binary, or UTF-16 without a byte-order mark. "
            "For the latter, pass `encoding='utf-16-le'` (or utf-16-be)."
        )
    return None


def is_arpa(start: str) -> bool:
    return bool(ARPA.match(start))


def is_vector_file(head: list[str]) -> bool:
    """Whether the lines are rows of a key and as many numbers, perhaps under word2vec's header."""
    header = VECTOR_HEADER.fullmatch(head[0])
    rows = [line.split() for line in (head[1:6] if header else head[:5])]
    if not rows or len(set(map(len, rows))) > 1:
        return False
    dim, values = len(rows[0]) - 1, [value for row in rows for value in row[1:]]
    if dim < 2 or not all(map(NUMBER.fullmatch, values)):
        return False
    fractions = [value.partition(".")[2] for value in values if "." in value]
    if header and int(header[2]) == dim and fractions:
        return True
    keys_are_words = not all(NUMBER.fullmatch(row[0]) for row in rows)
    long_fractions = dim >= 8 and max(map(len, fractions), default=0) >= 3
    if long_fractions and not keys_are_words and "\t" not in head[0]:  # unlike the projector's, these may be tokens
        return False
    return len(fractions) > len(values) / 2 and (long_fractions or (keys_are_words and len(rows) > 1))


def are_printed_lists(texts: list[str]) -> bool:
    filled = [text.strip() for text in texts if text.strip()]
    return bool(filled) and sum(bool(PRINTED_LIST.fullmatch(text)) for text in filled) > 0.8 * len(filled)


def other_than_prose(start: str, head: list[str]) -> str | None:
    """What a text file is, with the remedy, if it should not be a corpus. `head` is its first lines, less blanks."""
    if not head:
        return None
    if is_arpa(start):
        return "an ARPA language model. Give it with `model`"
    if is_vector_file(head):
        return VECTORS
    if re.fullmatch(r"</s> \d+", head[0]):
        return "a vocabulary. Give it with `vocab`"
    return next((what for what, pattern in PAGES.items() if pattern.match(start[:5000])), None)
