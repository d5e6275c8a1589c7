"""Corpora that come with markup, and the text alone of each."""

import html
import itertools
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from w2vrnn.errors import W2vrnnError, import_extra
from w2vrnn.text.reading import files
from w2vrnn.text.reading.files import TextFile

LABEL = "__label__"
LABEL_TOKEN = re.compile(rf"(?<!\S){LABEL}\S+\s*")

CUE_TIMES = r"(\d+:)?\d+:\d\d[,.]\d+ *--> *\d"
SUBTITLE_STARTS = {
    "srt": re.compile(rf"\s*(\d+\s*\n)?{CUE_TIMES}"),
    "vtt": re.compile(r"\s*WEBVTT\s"),
    "sami": re.compile(r"\s*(<!--.*?-->\s*)?<SAMI>", re.IGNORECASE | re.DOTALL),
    "ass": re.compile(r"\s*\[Script Info\]"),
}
WIKI_TAG = re.compile(r'<doc id="[^>]*>\s*|</doc>\s*')
CONLLU_FIRST_WORD = re.compile(r"1(-\d+)?(\t[^\t]+){5}\t(\d+|_)(\t[^\t]+){3}")

GUTENBERG_HEADER = re.compile(r"(The )?Project Gutenberg('s| e-?book| e-?text)", re.IGNORECASE)
GUTENBERG_START = re.compile(r"^\*\*\* ?START OF (THE|THIS) PROJECT GUTENBERG", re.IGNORECASE | re.MULTILINE)
GUTENBERG_END = re.compile(r"\*\*\* ?END OF (THE|THIS) PROJECT GUTENBERG|End of (the )?Project Gutenberg", re.I)
GUTENBERG_LAST_WORDS = re.compile(r"about new eBooks\.\s*$")


class Markup(NamedTuple):
    what: str
    """What is left out."""
    text_lines: Callable[[TextFile], Iterator[str]]
    may_be_wrapped: bool = False


def recognise(file: TextFile) -> Markup | None:
    for format, pattern in SUBTITLE_STARTS.items():
        if pattern.match(file.start[:5000]):
            return Markup("the times and tags of subtitles", partial(_subtitles, format))
    if file.head and WIKI_TAG.fullmatch(file.head[0]):
        return Markup("WikiExtractor's <doc> lines", _articles)
    if CONLLU_FIRST_WORD.fullmatch(next((line for line in file.head if not line.startswith("#")), "")):
        return Markup("CoNLL-U's annotations", _sentences)
    if GUTENBERG_START.search(file.start[: files.START]):
        return Markup("Project Gutenberg's header and licence", _book, may_be_wrapped=True)
    if has_labels(file.head):
        return Markup(f"the {LABEL} tokens", lambda file: map(without_labels, files.lines(file.blocks)))
    return None


def has_labels(head: list[str]) -> bool:
    return any(LABEL_TOKEN.search(line) for line in head[:5])


def without_labels(line: str) -> str:
    return LABEL_TOKEN.sub("", line).strip() if LABEL in line else line


def _subtitles(format: str, file: TextFile) -> Iterator[str]:
    """A line for each cue."""
    pysubs2 = import_extra("pysubs2", f"{file.name} holds subtitles, and reading them")
    text = "".join(file.blocks)
    if format == "vtt":  # pysubs2 would add comments, and the names of cues, to the cue before them
        cues = (re.search(f"^{CUE_TIMES}.*", part, re.MULTILINE | re.DOTALL) for part in text.split("\n\n"))
        text = "\n\n".join(cue[0] for cue in cues if cue)
    try:
        events = pysubs2.SSAFile.from_string(text, format_=format)
    except (ValueError, LookupError, pysubs2.exceptions.Pysubs2Error) as error:
        raise W2vrnnError(f"{file.name} starts as subtitles do, but cannot be read as {format}: {error}.") from error
    for event in events:
        words = html.unescape(re.sub(r"<\d[\d:.]*>", "", event.plaintext)).split()
        if words and not event.is_comment:
            yield " ".join(words)


def _articles(file: TextFile) -> Iterator[str]:
    return (html.unescape(line) for line in files.lines(file.blocks) if not WIKI_TAG.fullmatch(line))


def _sentences(file: TextFile) -> Iterator[str]:
    """Each sentence as its `# text` comment gives it, or else from its word forms."""
    for filled, group in itertools.groupby(files.lines(file.blocks), lambda line: bool(line.strip())):
        lines = list(group) if filled else []
        written = [line.partition("=")[2] for line in lines if re.match(r"# ?text ?=", line)]
        words = [line.split("\t") for line in lines if "\t" in line and not line.startswith("#")]
        if text := (written[0] if written else _joined_forms(words)).strip():
            yield text


def _joined_forms(words: list[list[str]]) -> str:
    """A range of ids, such as 1-2, is one written word, whose parts follow it. An id such as 8.1 is not written."""
    pieces, last_written = [], 0
    for number, form, *annotations in words:
        last = number.rpartition("-")[2]
        if last.isdecimal() and int(last) > last_written:
            last_written = int(last)
            pieces.append(form if "SpaceAfter=No" in "".join(annotations[-1:]) else form + " ")
    return "".join(pieces)


def _book(file: TextFile) -> Iterator[str]:
    """The file may hold several books, and other text between them."""
    place = "outside"
    for line in files.lines(file.blocks):
        if GUTENBERG_START.match(line):
            place = "book" if line.rstrip().endswith("***") else "start marker"
        elif place == "start marker":  # a long title wraps it
            place = "book" if not line.strip() or line.rstrip().endswith("***") else place
        elif place == "outside" and GUTENBERG_HEADER.match(line):
            place = "header"
        elif place == "book" and GUTENBERG_END.match(line):
            place = "licence"
        elif place == "licence" and GUTENBERG_LAST_WORDS.search(line):
            place = "outside"
        elif place == "book" or (place == "outside" and line.strip()):
            yield line
