"""Texts that are not prose, and get other defaults: lists, and sequences of identifiers."""

import itertools
import re
from collections.abc import Iterable

CHARACTERS_TO_JUDGE, LEAST_LINES = 200_000, 20
ITEM_WORDS, ITEM_CHARACTERS, ITEM_SYLLABLES = 3, 30, 7
SYLLABLE = "[\u3040-\u30ff\u4e00-\u9fff가-힣]"
SENTENCE_PUNCTUATION = tuple('.!?,;:…。，！？"”」』')


def _share(answers: Iterable[bool]) -> float:
    listed = list(answers)
    return sum(listed) / len(listed)


def _could_be_an_item(line: str) -> bool:
    if len(line) > ITEM_CHARACTERS or len(line.split()) > ITEM_WORDS:
        return False
    return line.isascii() or len(re.findall(SYLLABLE, line)) < ITEM_SYLLABLES


def is_list(sample: str) -> bool:
    """Whether a line says nothing about the next: each is a name or a term, or they stand in alphabetical order."""
    lines = [line.strip() for line in sample[:CHARACTERS_TO_JUDGE].split("\n")[:-1] if line.strip()]
    if len(lines) < LEAST_LINES:
        return False
    if _share(map(_could_be_an_item, lines)) > 0.9:
        named = _share(len(line.split()) == 1 or line.istitle() for line in lines)  # unlike verse and chat
        punctuated = _share(line.endswith(SENTENCE_PUNCTUATION) for line in lines)
        bare_marks = _share(not any(map(str.isalnum, line)) for line in lines)  # as in prose with a token on each line
        if named > 0.6 and punctuated < 0.3 and bare_marks < 0.03:
            return True
    starts = [re.sub(r"[\W\d]", "", line[:60].casefold())[:20] for line in lines]  # times and numbers rise in prose too
    rises = [above < below for above, below in itertools.pairwise(starts) if above != below]
    return len(rises) >= 2 * LEAST_LINES and not 0.15 < _share(rises) < 0.85 and len(set(starts)) > LEAST_LINES


def is_identifiers(sample: str) -> bool:
    """Whether lines hold several tokens, most with a digit or an inner colon, as baskets and playlists do."""
    text = sample[:CHARACTERS_TO_JUDGE]
    tokens = text.split(None, 5000)[:5000]
    coded = [token.isascii() and not token.isalpha() and bool(re.search(r"[0-9]|\w:\w", token)) for token in tokens]
    if not tokens or _share(coded) <= 0.8:
        return False
    return len(text.split()) >= 1.5 * sum(1 for line in text.split("\n") if line.strip())
