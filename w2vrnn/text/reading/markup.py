"""Corpora that come with markup, and the text alone of each."""

import html
import itertools
import re
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from w2vrnn.errors import W2vrnnError, import_extra
from w2vrnn.text.reading import files
from w2vrnn.text.reading.files import Lookahead, TextFile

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
GUTENBERG_TERMS = re.compile(
    "project gutenberg|gutenberg\\.org|licen[cs]e|copyright|updated editions|ebook|\\*\\*\\*", re.IGNORECASE
)
MOST_BOILERPLATE_LINES = 600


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
    text = "".join(file.blocks).replace("< ", "&lt; ")  # which pysubs2 would take for a tag
    if format == "vtt":  # pysubs2 would add comments, and the names of cues, to the cue before them
        cues = (re.search(f"^{CUE_TIMES}.*", part, re.MULTILINE | re.DOTALL) for part in text.split("\n\n"))
        text = "\n\n".join(cue[0] for cue in cues if cue)
    try:
        with warnings.catch_warnings(action="ignore"):  # it warns of every cue whose words include a time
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
    lines, inside = Lookahead(files.line_batches(file.blocks)), False
    for line in lines:
        if not inside and (GUTENBERG_HEADER.match(line) or GUTENBERG_START.match(line)):
            if length := _header_length([line, *lines.peek(MOST_BOILERPLATE_LINES)]):
                lines.skip(length - 1)
                inside = True
                continue
        elif inside and GUTENBERG_END.match(line):
            lines.skip(_licence_length(lines.peek(MOST_BOILERPLATE_LINES)))
            inside = False
            continue
        if inside or line.strip():
            yield line


def _header_length(lines: list[str]) -> int:
    """Up to the end of the start marker, which a long title wraps; or 0 if there is none."""
    start = next((place for place, line in enumerate(lines) if GUTENBERG_START.match(line)), None)
    if start is None:
        return 0
    ends = (place for place in range(start, min(start + 4, len(lines))) if lines[place].rstrip().endswith("***"))
    return next(ends, start) + 1


def _licence_length(lines: list[str]) -> int:
    """Of the lines after an end marker, some of which may be other text."""
    opening = [line for line in lines if line.strip()][:8]
    if not any(map(GUTENBERG_TERMS.search, opening)):
        return 0
    for place, line in enumerate(lines):
        if GUTENBERG_LAST_WORDS.search(line):
            return place + 1
        if GUTENBERG_START.match(line):
            return place
    if len(lines) < MOST_BOILERPLATE_LINES:
        return len(lines)
    return max(place for place, line in enumerate(lines) if GUTENBERG_TERMS.search(line)) + 1
