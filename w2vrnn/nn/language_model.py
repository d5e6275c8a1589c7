"""What every language model can do."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from w2vrnn.nn.decoding import State, Stepper
from w2vrnn.settings import UseSettings
from w2vrnn.storage.model_file import Model
from w2vrnn.text.codec import Codec
from w2vrnn.text.vocabulary import UNK


class LanguageModel(Model, Stepper):
    """A text starts as if after a line end."""

    codec: Codec
    independent_lines: bool
    """Whether it was trained to start each line afresh. It then does so in every use."""

    @property
    def has_unknown_class(self) -> bool:
        """Whether training saw `<unk>`, which then stands for many words and is far likelier than any of them."""
        return bool(self.codec.vocabulary.counts[UNK])

    def frequencies(self) -> np.ndarray:
        """A positive number for each token, in proportion to how often it occurs."""
        return self.codec.vocabulary.counts + 1.0

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.codec.vocabulary):,} tokens, {self.codec.tokenizer.name} tokeniser>"

    @abstractmethod
    def used_with(self, use: UseSettings) -> "LanguageModel":
        """The same weights, on the threads and in the precision that `use` names."""

    @abstractmethod
    def losses(
        self, ids: np.ndarray, independent_lines: bool = False, as_unknown: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """-ln p of each token, exactly, in order, a stretch at a time.

        The probability of `<unk>` includes that of the words whose ids are listed `as_unknown`.
        """

    @abstractmethod
    def start(self, count: int) -> State:
        """The state of `count` texts before their first token."""
