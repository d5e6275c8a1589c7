"""Settings of n-gram models."""

from w2vrnn.settings import Settings, setting

MAX_ORDER = 64


class NgramSettings(Settings):
    order: int = setting(5, "Tokens in the longest n-grams.", at_least=1, at_most=MAX_ORDER)
