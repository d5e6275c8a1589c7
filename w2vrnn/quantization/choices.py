"""The forms that a model can be stored in, and the search for the best that fits a size."""

import bisect
from collections.abc import Callable, Sequence

from w2vrnn.errors import SettingsError
from w2vrnn.quantization.settings import described_size
from w2vrnn.storage import model_file
from w2vrnn.storage.model_file import Stored

Choices = Sequence[Callable[[], Stored]]
"""Each makes a smaller and less exact file than the one before. The first is the default."""

FEWEST_ROWS = 100


def falling_counts(rows: int) -> list[int]:
    """Numbers of rows to keep, each 1% below the one before. The first is all of them."""
    counts = [rows]
    while counts[-1] > FEWEST_ROWS:
        counts.append(max(counts[-1] * 99 // 100, FEWEST_ROWS))
    return counts


def best_within(limit: int, kind: str, choices: Choices) -> int:
    """The place of the first choice whose file has at most `limit` bytes."""

    def size(choice: Callable[[], Stored]) -> int:
        return model_file.size(kind, *choice())

    if size(choices[0]) <= limit:
        return 0
    place = bisect.bisect_left(choices, True, 1, key=lambda choice: size(choice) <= limit)
    if place == len(choices):
        raise SettingsError(
            f"This model cannot be made smaller than {described_size(size(choices[-1]), upwards=True)}. "
            "Raise `max_size`, or train a smaller model."
        )
    return place
