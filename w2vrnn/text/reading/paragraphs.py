"""Hard-wrapped text, as in books and mail: telling it from a sentence on each line, and joining its lines."""

import itertools
import re
from collections.abc import Iterable, Iterator

from w2vrnn.text.reading import files

CHARACTERS_TO_JUDGE, LEAST_BREAKS = 100_000, 10
WIDTHS = range(30, 133)
SENTENCE_END = re.compile(r"[.!?。…][\"'”’)]*$")


def is_hard_wrapped(text: str) -> bool | None:
    """Whether blank lines part paragraphs, inside which most lines are full and break off in mid-sentence.

    None if the text is too short to tell.
    """
    lines = [line.rstrip() for line in text[:CHARACTERS_TO_JUDGE].split("\n")[:-1]]
    breaks = [(above, below.lstrip()) for above, below in itertools.pairwise(lines) if above and below]
    if len(breaks) < LEAST_BREAKS:
        return None
    if lines.count("") < len(lines) / 100:
        return False
    width = sorted(len(above) for above, _ in breaks)[len(breaks) * 9 // 10]
    forced = sum(
        len(above) >= 0.75 * width and not SENTENCE_END.search(above[-8:]) and not below[0].isupper()
        for above, below in breaks
    )
    punctuated = sum(". " in above or ", " in above for above, _ in breaks)
    return width in WIDTHS and forced > 0.45 * len(breaks) and punctuated > 0.2 * len(breaks)


def judged(parts: Iterable[tuple[bool, Iterator[str]]]) -> Iterator[tuple[bool, Iterator[str]]]:
    """For parts that each may or may not be hard-wrapped, whether they are.

    Neighbouring files that are too short to tell are judged together, or failing that as the file before them.
    """
    short: list[str] = []
    size, wrapped = 0, False
    for possible, blocks in itertools.chain(parts, [(False, iter(()))]):
        start = files.take_start(blocks, CHARACTERS_TO_JUDGE) if possible else ""
        verdict = is_hard_wrapped(start) if possible else False
        waits = verdict is None and len(start) < CHARACTERS_TO_JUDGE
        if waits:
            short.append(start)
            size += len(start)
        if short and (not waits or size >= CHARACTERS_TO_JUDGE):
            together = is_hard_wrapped("\n".join(short))
            wrapped = wrapped if together is None else together
            yield from ((wrapped, iter([text])) for text in short)
            short, size = [], 0
        if not waits:
            wrapped = bool(verdict)
            yield wrapped, itertools.chain([start] if start else [], blocks)


def unwrapped(blocks: Iterable[str]) -> Iterator[str]:
    """Joins the lines of each paragraph. A blank line ends one."""

    def mend(match: re.Match[str]) -> str:
        return ("", " ", "\n")[min(match[0].count("\n"), 2)] or match[0]

    gap = None  # the white space after the last word so far
    for block in blocks:
        text = block.lstrip() if gap is None else gap + block
        if body := text.rstrip():
            yield re.sub(r"\s{2,}|\n", mend, body)
        if body or gap is not None:
            gap = text[len(body) :]
            gap = "\n\n" if gap.count("\n") > 1 else gap
    if gap is not None:
        yield "\n"
