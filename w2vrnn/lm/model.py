"""What every language model can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from w2vrnn.text.codec import Codec

State = Any


class LanguageModel(ABC):
    """A text starts as if after a line end."""

    codec: Codec

    @abstractmethod
    def losses(self, ids: np.ndarray, independent_lines: bool = False) -> Iterator[np.ndarray]:
        """-ln p of each token, exactly, in order, a stretch at a time."""

    @abstractmethod
    def start(self, count: int) -> State:
        """The state of `count` texts before their first token."""

    @abstractmethod
    def advance(self, state: State, ids: np.ndarray) -> np.ndarray:
        """Feeds (steps, count) ids to `state`, and returns (count, vocabulary) logits of what comes next."""

    @abstractmethod
    def select(self, state: State, rows: np.ndarray) -> State:
        """A new state, of copies of these texts."""
