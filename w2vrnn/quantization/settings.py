"""What a user asks of `quantize`."""

import math
import re

from w2vrnn.errors import SettingsError
from w2vrnn.settings import Settings, setting

UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


class QuantizationSettings(Settings):
    max_size: str | None = setting(
        None, "The largest file to write, such as 500kB or 1MB. It costs bits or rows.", metavar="SIZE"
    )
    label_column: str | None = setting(
        None, "The column of a classifier's `valid` table that holds the label.", metavar="NAME", shown="found by name"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_size is not None:
            byte_count(self.max_size)


def byte_count(size: str) -> int:
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([kmg]i?|)b?", size.strip().lower())
    if not found:
        raise SettingsError(f"{size!r} is not a size. Write, for example, 500kB, 1MB or 1.5GiB.")
    return round(float(found[1]) * UNITS[found[2]])


def described_size(count: int, upwards: bool = False) -> str:
    """To three digits."""
    step = 10 ** max(len(str(count)) - 3, 0)
    count = (math.ceil if upwards else round)(count / step) * step
    power = min((len(str(count)) - 1) // 3, 3)
    return f"{count / 1000**power:g} {('B', 'kB', 'MB', 'GB')[power]}"
