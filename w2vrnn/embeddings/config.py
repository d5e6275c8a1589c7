"""The resolved settings of word vector training."""

from w2vrnn.config import Config
from w2vrnn.embeddings.settings import EmbeddingSettings, ngram_lengths


class EmbeddingConfig(Config, frozen=True):
    dim: int
    epochs: int
    lr: float
    subsample: float
    arch: str = EmbeddingSettings.arch
    loss: str = EmbeddingSettings.loss
    window: int = EmbeddingSettings.window
    negatives: int = EmbeddingSettings.negatives
    noise_power: float = EmbeddingSettings.noise_power
    subwords: str = "none"
    phrases: bool = False
    center: bool = True

    @property
    def ngram_lengths(self) -> range:
        return ngram_lengths(self.subwords)
