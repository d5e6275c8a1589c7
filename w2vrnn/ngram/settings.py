"""Settings of n-gram models."""

from dataclasses import dataclass

from w2vrnn.settings import Settings, setting

MAX_ORDER = 64


@dataclass(frozen=True)
class NgramSettings(Settings):
    order: int = setting(5, "Tokens in the longest n-grams.", at_least=1, at_most=MAX_ORDER)
