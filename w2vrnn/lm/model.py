"""What every language model can do."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from w2vrnn.nn.decoding import State, Stepper
from w2vrnn.text.codec import Codec


class LanguageModel(Stepper):
    """A text starts as if after a line end."""

    codec: Codec

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.codec.vocabulary):,} tokens, {self.codec.tokenizer.name} tokeniser>"

    @abstractmethod
    def losses(self, ids: np.ndarray, independent_lines: bool = False) -> Iterator[np.ndarray]:
        """-ln p of each token, exactly, in order, a stretch at a time."""

    @abstractmethod
    def start(self, count: int) -> State:
        """The state of `count` texts before their first token."""
