"""What a label means, however it is written; and the ways that programs write a missing one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d*)?(e[-+]?\d\d?)?")
NEVER_A_CLASS = re.compile(r"|nan|n/a|<na>|\\n|#(n/a|div/0!|value!|ref!|name\?|num!|null!|spill!|calc!)")
SELDOM_A_CLASS = {"na", "null", "none", "-", "?"}


def meaning(label: str) -> str:
    """1 and 1.0 are one class, as are Yes and yes. Single letters keep their case."""
    label = unicodedata.normalize("NFKC", label.strip())
    if len(label) <= 1:
        return label
    label = label.casefold()
    number = re.sub(r",(0|00)$", "", label)  # with a decimal comma
    if NUMBER.fullmatch(number) and float(number).is_integer():
        return str(int(float(number)))
    return re.sub(r"(?<=\w\w)\.$", "", label)


def spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each meaning, its commonest spelling."""
    chosen: dict[str, str] = {}
    for label, _ in Counter(labels).most_common():
        chosen.setdefault(meaning(label), unicodedata.normalize("NFC", label.strip()))
    return chosen


def is_never_a_class(label: str) -> bool:
    return bool(NEVER_A_CLASS.fullmatch(meaning(label)))


def missing(labels: Iterable[str], classes: Collection[str] = ()) -> set[str]:
    """Those that stand for no label. `classes` are the meanings that training has found to be classes.

    `none` and its like are classes, unless they are rare or stand among numbers. Nor is a lone word among numbers.
    """
    counts = Counter(labels)
    meanings = {label: meaning(label) for label in counts}
    numbers = {label for label in counts if NUMBER.fullmatch(meanings[label])}
    words = {label for label in counts.keys() - numbers if meanings[label] not in classes}
    least = max(counts.total() / max(len(counts), 2) / 20, 2)
    rare = {label for label in words if counts[label] < least}
    lone = {label for label in words if counts[label] == 1}
    doubtful = {label for label in words if meanings[label] in SELDOM_A_CLASS}
    absent = set(filter(is_never_a_class, words))
    if len(numbers) > 1 and counts.keys() == numbers | lone | doubtful | absent and len(lone) < counts.total() / 20:
        return absent | doubtful | lone
    return absent | (doubtful & rare)
