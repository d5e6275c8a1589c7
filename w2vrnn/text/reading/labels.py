"""What a label means, however it is written; and the ways that programs write a missing one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

WHOLE_NUMBER = re.compile(r"([-+]?\d{1,18})([.,]0+)?")
NUMBER = re.compile(r"[-+]?\d[\d.,]*")
NEVER_A_CLASS = re.compile(r"|nan|n/a|<na>|\\n|#(n/a|div/0!|value!|ref!|name\?|num!|null!|spill!|calc!)")
SELDOM_A_CLASS = {"na", "null", "none", "-", "?"}


def meaning(label: str) -> str:
    """1 and 1.0 are one class, as are Yes and yes. Single letters keep their case, and 1,000 is not 1."""
    label = unicodedata.normalize("NFC", label.strip())
    if (match := WHOLE_NUMBER.fullmatch(label)) and len(match[2] or "") != len(",000"):
        return str(int(match[1]))
    return label.casefold() if len(label) > 1 else label


def spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each meaning, its commonest spelling."""
    chosen: dict[str, str] = {}
    for label, _ in Counter(labels).most_common():
        chosen.setdefault(meaning(label), unicodedata.normalize("NFC", label.strip()))
    return chosen


def missing(labels: Iterable[str], classes: Collection[str] = ()) -> set[str]:
    """Those that stand for no label. `none` and its like are classes, unless they are rare or the others are numbers.

    `classes` are the meanings that training has found to be classes.
    """
    counts = Counter(labels)
    meanings = {label: meaning(label) for label in counts}
    absent = {label for label in counts if NEVER_A_CLASS.fullmatch(meanings[label].casefold())}
    doubtful = {label for label in counts if meanings[label] in SELDOM_A_CLASS and meanings[label] not in classes}
    others = counts.keys() - absent - doubtful
    among_numbers = len(others) > 1 and all(NUMBER.fullmatch(meanings[label]) for label in others)
    rare = max(counts.total() / max(len(counts), 2) / 20, 2)
    return absent | {label for label in doubtful if among_numbers or counts[label] < rare}
