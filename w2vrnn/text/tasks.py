"""Generated tasks for sequence-to-sequence models. No source is in two splits."""

import datetime
import random
from collections.abc import Callable

SPLITS = {"train": slice(0, 45_000), "valid": slice(45_000, 46_000), "test": slice(46_000, 51_000)}
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
DAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
DATE_FORMS = (
    "{month} {d}, {y}",
    "{month:.3} {d}, {y}",
    "{d} {month} {y}",
    "{day}, {month} {d}, {y}",
    "{m}/{d}/{y}",
    "{y}년 {m}월 {d}일",
)

Draw = Callable[[int], int]


def _addition(below: Draw) -> tuple[str, str]:
    a, b = (below(10 ** (1 + below(3))) for _ in range(2))
    return f"{a}+{b}", str(a + b)


def _dates(below: Draw) -> tuple[str, str]:
    date = datetime.date(1950, 1, 1) + datetime.timedelta(below(36_500))
    fields = {
        "y": date.year,
        "m": date.month,
        "d": date.day,
        "month": MONTHS[date.month - 1],
        "day": DAYS[date.weekday()],
    }
    text = DATE_FORMS[below(len(DATE_FORMS))].format(**fields)
    return (text, text.title(), text.upper())[below(3)], date.isoformat()


def split(task: str, role: str) -> list[tuple[str, str]]:
    rng = random.Random(task)
    make = {"addition": _addition, "dates": _dates}[task]
    pairs: dict[str, str] = {}
    while len(pairs) < SPLITS["test"].stop:
        pairs.setdefault(*make(lambda limit: int(rng.random() * limit)))
    return sorted(pairs.items(), key=lambda _: rng.random())[SPLITS[role]]  # the easy ones were found first
