"""Hard-wrapped text, as in books and mail: telling it from a sentence on each line, and joining its lines."""

import itertools
import re
from collections.abc import Iterable, Iterator

CHARACTERS_TO_JUDGE, LEAST_BREAKS = 100_000, 20
WIDTHS = range(30, 133)
SENTENCE_END = re.compile(r"[.!?。…][\"'”’)]*$")


def is_hard_wrapped(text: str) -> bool:
    """Whether blank lines part paragraphs, inside which most lines are full and break off in mid-sentence."""
    lines = [line.rstrip() for line in text[:CHARACTERS_TO_JUDGE].split("\n")[:-1]]
    breaks = [(above, below.lstrip()) for above, below in itertools.pairwise(lines) if above and below]
    if len(breaks) < LEAST_BREAKS or lines.count("") < len(lines) / 100:
        return False
    width = sorted(len(above) for above, _ in breaks)[len(breaks) * 9 // 10]
    forced = sum(
        len(above) >= 0.75 * width and not SENTENCE_END.search(above[-8:]) and not below[0].isupper()
        for above, below in breaks
    )
    punctuated = sum(". " in above or ", " in above for above, _ in breaks)
    return width in WIDTHS and forced > 0.45 * len(breaks) and punctuated > 0.2 * len(breaks)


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
